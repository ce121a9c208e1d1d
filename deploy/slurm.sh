#!/usr/bin/env bash
# One study on a SLURM allocation. The arguments are those of `replicate run`. With the project's
# environment active, and on a disk that all nodes share:
#
#   sbatch --nodes=4 --cpus-per-task=8 --mem=16G --gpus-per-node=1 \
#     deploy/slurm.sh curiosity_seeds --data scenes.parquet
#
# With --signal=B:USR1@90, SLURM warns the job before its time limit. The runs then save, and the
# job queues itself again, until the study is done or a job has made no progress.
#
# Cores, memory and GPUs are not set here, as SLURM refuses a second way of asking for them.
#SBATCH --job-name=wordlearn
#SBATCH --ntasks-per-node=1
#SBATCH --time=02:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
exec python -P -u -m replicate.cli.slurm "$@"
