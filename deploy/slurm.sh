#!/usr/bin/env bash
# One study on a SLURM allocation. The arguments are those of `replicate run`. With the project's
# environment active, and on a disk that all nodes share:
#
#   sbatch --nodes=4 --gpus-per-node=1 deploy/slurm.sh curiosity_seeds --data scenes.parquet
#
#SBATCH --job-name=wordlearn
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=02:00:00
#SBATCH --requeue
set -euo pipefail

if ((SLURM_JOB_NUM_NODES == 1)); then
    exec replicate run "$@"
fi

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp/wl-$SLURM_JOB_ID} # SLURM's own is often too long for sockets
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port

start_node() {
    # Ray would count the node's cores, not those granted.
    srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        ray start --block --disable-usage-stats --num-cpus="$SLURM_CPUS_PER_TASK" "${@:2}" \
        >/dev/null &
}

start_node "${nodes[0]}" --head --port="$port" --include-dashboard=false
for _ in {1..120}; do
    (: <"/dev/tcp/${nodes[0]}/$port") 2>/dev/null && break || sleep 1
done
for node in "${nodes[@]:1}"; do
    start_node "$node" --address="$address"
done

python - "$address" "${#nodes[@]}" <<'PYTHON'
import sys, time, ray
ray.init(sys.argv[1], logging_level="ERROR")
deadline = time.monotonic() + 300
while len(ray.nodes()) < int(sys.argv[2]):
    if time.monotonic() > deadline:
        sys.exit(f"error: only {len(ray.nodes())} of {sys.argv[2]} nodes joined in five minutes")
    time.sleep(1)
PYTHON

# SLURM ends the nodes' Ray with the job.
exec replicate run "$@" --address "$address"
