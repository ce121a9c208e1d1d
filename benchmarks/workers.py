"""How many workers one driver can feed: sleeping runs on many logical CPUs.

python -m benchmarks.workers [WORKERS [SECONDS_A_RUN]]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import REPLICATE, drivers, measure
from replicate.executors.cleanup import clean_up
from replicate.executors.environment import engine_environment

HEAD = """
import ray, sys
context = ray.init("local", num_cpus=int(sys.argv[1]), include_dashboard=False)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""
SLEEPER = """
import os, time
def train(seed, pause):
    began = time.time()
    time.sleep(pause)
    return {"began": began, "pid": os.getppid()}
"""
SECONDS_OF_WORK = 43  # and one more for each worker, whose start takes that long


def run_sleepers(workers, seconds, folder):
    """Return the runs, and samples of the time and of the CPU seconds of driver and engine."""
    environment = engine_environment(os.environ, folder, is_private=True)
    (folder / "sleeper.py").write_text(SLEEPER)
    (folder / "sleep.toml").write_text(f'model = "sleeper.py:train"\n[fixed]\npause = {seconds}')
    samples = []

    def watch(process):
        if len(both := drivers(process)) == 2:
            samples.append([time.time(), *(sum(own.cpu_times()[:2]) for own in both)])

    command = [sys.executable, "-c", HEAD, str(workers)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as head:
        try:
            options = [
                "--address",
                head.stdout.readline().strip(),
                "--seeds",
                int((SECONDS_OF_WORK + workers) * workers / seconds),
            ]
            measure(
                REPLICATE, "run", "sleep.toml", *options, cwd=folder, env=environment, watch=watch
            )
            return pd.read_parquet(folder / "results/sleep/runs.parquet"), np.array(samples)
        finally:
            clean_up(head.pid, folder)


def main(workers=32, seconds=0.25):
    runs, samples = run_sleepers(workers, seconds, Path(tempfile.mkdtemp(dir="/tmp")))
    # From when the last worker has started, which on few cores takes long, to near the end.
    first = runs.groupby("pid").began.min().nsmallest(workers).max() + 5
    last = runs.began.max() - 15
    steady = runs[runs.began.between(first, last)]
    busy = steady.seconds.sum() / (workers * (last - first))
    driver, engine = (
        np.diff(np.interp([first, last], samples[:, 0], samples[:, own]))[0] / (last - first)
        for own in (1, 2)
    )
    print(
        f"{workers} workers in {runs.pid.nunique()} processes, {len(runs):,} runs of {seconds} s\n"
        f"  over a steady {last - first:.0f} s:\n"
        f"  workers busy {busy:.1%}, {len(steady) / (last - first):.0f} runs a second\n"
        f"  share of one core: driver {driver:.1%}, Tune {engine:.1%}"
    )


if __name__ == "__main__":
    main(*(kind(text) for kind, text in zip((int, float), sys.argv[1:], strict=False)))
