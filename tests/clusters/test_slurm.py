"""deploy/slurm.sh under a real SLURM, on two machines with two pretend GPUs each."""

import os
import re
import sys
from pathlib import Path

import pytest

import replicate as api
from tests import fake_gpus, needs
from tests.clusters.machines import network
from tests.models.own import test_long_runs as long_runs
from tests.processes import wait_until

SCRIPT = Path(api.__file__).parents[1] / "deploy/slurm.sh"
CONFIGURATION = """
ClusterName=test
SlurmctldHost=one
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation=/run/controller
SlurmdSpoolDir=/run/spool
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
DefMemPerCPU=1000
MailProg=/bin/true
GresTypes=gpu
NodeName=one,two CPUs=8 RealMemory=16000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""
# Ray's usual ports, as another user's would hold them.
SQUATTER = """import socket, time
held = [socket.create_server(('', port)) for port in (6379, 10001, 10002, 52365)]
time.sleep(1e4)"""


class Slurm:
    def __init__(self, machines):
        self.machines, self.run = machines, machines[0].run

    def submit(self, request, arguments):
        command = f"sbatch --parsable --output=job.log {request} {SCRIPT} {arguments}"
        Path("job.log").touch()
        # A user's shell may name a GPU, which grants the job nothing.
        return self.run(
            command, Path.cwd(), CONTROL=os.environ.get("CONTROL", ""), CUDA_VISIBLE_DEVICES="0"
        ).strip()

    def is_running(self, job):
        return bool(self.run(f"squeue --noheader --jobs={job}"))

    def finish(self, job):
        """Wait for the job's end, and return its state and its log."""
        wait_until(lambda: not self.is_running(job), seconds=300)
        state = re.search(r"JobState=(\w+)", self.run(f"scontrol show job {job}"))[1]
        wait_until(lambda: not self.rays(), seconds=20)
        return state, Path("job.log").read_text()

    def rays(self):
        found = (machine.run("pgrep -ax raylet", check=False) for machine in self.machines)
        return [line for text in found for line in text.splitlines() if "defunct" not in line]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    for program in ("slurmctld", "slurmd", "sbatch", "munged"):
        needs.program(program, "your system's packages for SLURM")
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/run/gpu[0-1]\n")
    environment = {name: value for name, value in os.environ.items() if name[:4] != "RAY_"}
    environment |= fake_gpus.install(folder / "gpus", "ok,ok")
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    environment["PYTHONPATH"] += ":/run/python"
    environment["SLURM_CONF"] = str(folder / "slurm.conf")
    with network(folder, environment, one="192.0.2.1", two="192.0.2.2") as machines:
        machines[0].run(
            "mungekey --create --keyfile=/run/key; mkdir /run/controller\n"
            f"munged --force --key-file=/run/key --socket={folder}/munge.socket "
            "--log-file=/run/log --pid-file=/run/pid --seed-file=/run/seed; slurmctld"
        )
        for machine in machines:
            machine.run(
                "cd /run; mkdir spool python; mknod gpu0 c 1 3; mknod gpu1 c 1 5; slurmd\n"
                f'python -c "{SQUATTER}" &>/dev/null &'
            )
        wait_until(lambda: machines[0].run("sinfo -h -t idle -o %D", check=False).strip() == "2")
        yield Slurm(machines)


def test_a_job_on_two_nodes_uses_what_it_was_granted_and_no_more(slurm, replicate, tmp_path):
    meeting = fake_gpus.write_study(tmp_path, seeds=6, places=4)
    request = "--nodes=2 --gpus=3 --cpus-per-gpu=1 --mem-per-gpu=1G"
    job = slurm.submit(request, "where.toml --gpus-per-trial 1")
    wait_until(lambda: len(list(meeting.iterdir())) == 3 or not slurm.is_running(job), 300)
    stores = [int(size) for size in re.findall(r"object_store_memory=(\d+)", str(slurm.rays()))]
    (meeting / "go").touch()
    state, log = slurm.finish(job)

    assert state == "COMPLETED", log
    assert set(api.load("results/where").runs.place) == {"one:0", "one:1", "two:0"}
    assert len(stores) == 3
    assert max(stores) < 0.31 * 2 * 2**30


def test_a_job_that_runs_out_of_time_is_finished_by_the_next(slurm, study):
    study.open_below(3)
    job = slurm.submit("--nodes=2 --cpus-per-task=1 --mem=2G", "own.toml")
    wait_until(lambda: len(study.stored("results")) == 6 or not slurm.is_running(job), 300)
    slurm.run(f"scontrol update JobId={job} EndTime=now+1")
    state, log = slurm.finish(job)
    assert (state, "DUE TO TIME LIMIT" in log, "on 2 cores" in log) == ("TIMEOUT", True, True), log

    study.open_below(99)
    state, both = slurm.finish(slurm.submit("--cpus-per-task=2 --mem-per-cpu=1G", "own.toml"))
    assert (state, both.startswith(log), "6 stored, 10 to do" in both) == ("COMPLETED", True, True)
    study.assert_whole("results")


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_that_was_granted_no_gpu_takes_none(slurm, replicate, tmp_path, nodes):
    fake_gpus.write_study(tmp_path, seeds=1, places=1)
    state, log = slurm.finish(slurm.submit(f"--nodes={nodes}", "where.toml --gpus-per-trial 0.5"))
    cause = "granted no GPU" if nodes == 1 else "2 cores and 0 GPUs"
    assert (state, cause in log) == ("FAILED", True), log


def test_a_job_on_one_node_takes_its_own_gpu_beside_another_jobs(slurm, replicate, tmp_path):
    other = slurm.run("sbatch --parsable -o /dev/null -w one --gpus=1 --wrap 'sleep 600'").strip()
    fake_gpus.write_study(tmp_path, seeds=2, places=1)
    for request in ("--gres=gpu:1", "--gpus-per-node=1 --mem=2G"):
        options = "--gpus-per-trial 0.5 --recompute"
        state, log = slurm.finish(slurm.submit(f"-w one {request}", f"where.toml {options}"))
        assert state == "COMPLETED", log
        assert set(api.load("results/where").runs.place) == {"one:1"}
    slurm.run(f"scancel {other}")


def test_when_ray_does_not_start_on_a_node_the_log_says_where_and_why(slurm, study):
    slurm.machines[1].run("echo 'raise OSError(\"libstdc++ is too old\")' >/run/python/ray.py")
    try:
        state, log = slurm.finish(slurm.submit("--nodes=2", "own.toml"))
    finally:
        slurm.machines[1].run("rm -r /run/python/*")
    assert state == "FAILED"
    assert re.search(r"Ray did not start on two:.*libstdc\+\+ is too old", log, re.S), log


def test_a_run_longer_than_the_time_limit_is_warned_saves_and_ends_in_the_requeued_job(
    slurm, replicate
):
    long_runs.write(preamble=long_runs.ON_SIGTERM, save="")
    Path("gate").write_text("3")
    job = slurm.submit("--time=30 --signal=B:USR1@60", "s.toml")
    wait_until(Path("gate.reached").exists)
    slurm.run(f"scontrol update JobId={job} EndTime=now+59")
    wait_until(lambda: "PENDING" in slurm.run(f"squeue --noheader --jobs={job} --format=%T"))
    Path("gate").write_text("99")
    slurm.run(f"scontrol update JobId={job} TimeLimit=30")
    state, log = slurm.finish(job)
    assert (state, "queued again" in log) == ("COMPLETED", True), log
    assert api.load("results/s").curves.start.tolist() == [0] * 3 + [3] * 5


def test_a_job_that_has_made_no_progress_is_not_queued_again(slurm, replicate):
    long_runs.write(save="")
    Path("gate").write_text("3")
    job = slurm.submit("", "s.toml")
    wait_until(Path("gate.reached").exists)
    slurm.run(f"scancel --batch --signal=USR1 {job}")
    state, log = slurm.finish(job)
    assert (state, "not queued again" in log) == ("FAILED", True), log
