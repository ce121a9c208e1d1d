"""A model that costs nothing, and misbehaves on request."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from trainables.contract import DataInfo, Footprint, Model, Result, parameter


@dataclass(frozen=True)
class ToyParameters:
    x: float = parameter(0.0, "The score is x + seed")
    sleep: float = parameter(0.0, "Seconds that a run takes")
    trouble: str = parameter("none", "raise, diverge, exit, die, or die_once")
    flag: str = parameter("", "A file whose presence ends the trouble")
    meet: int = parameter(0, "Processes to wait for, in the folder `flag`")


class ToyModel(Model):
    name = "toy"
    version = 1
    parameters = ToyParameters
    metrics = ("score", "pid", "cards", "home", "threads")

    def load_data(self, path):
        return None, DataInfo("0" * 16, "no data", None)

    def describe(self, parameters, data):
        return "nothing"

    def estimate_seconds(self, run, data):
        return 0.25

    def footprint(self, run, data):
        return Footprint(stack_key=run.parameters.x, run_bytes=2**20, shared_bytes=0)

    def train(self, runs, data, context):
        for run in runs:
            yield self._train_one(run.parameters, run.seed, run.wants_curve)

    def _train_one(self, p, seed, wants_curve):
        time.sleep(p.sleep)
        if p.meet:  # every process waits until as many are running at once
            Path(p.flag, str(os.getpid())).touch()
            deadline = time.monotonic() + 90
            while len(list(Path(p.flag).iterdir())) < p.meet:
                assert time.monotonic() < deadline, "gave up waiting"
                time.sleep(0.1)
        trouble = "none" if p.flag and Path(p.flag).exists() else p.trouble
        if trouble == "raise":
            raise ZeroDivisionError("the toy [bold]broke[/bold]")
        if trouble == "diverge":
            return Result("diverged", error="score is not finite at step 1")
        if trouble == "exit":
            raise SystemExit(3)
        if trouble == "die_once":
            Path(p.flag).touch()
        if trouble.startswith("die"):
            os.kill(os.getpid(), signal.SIGKILL)
        return Result(
            metrics={"score": p.x + seed},
            curve={"step": [1, 2], "score": [0.0, p.x + seed]} if wants_curve else None,
            items={
                "pid": [os.getpid()],
                "cards": [os.environ.get("CUDA_VISIBLE_DEVICES")],
                "home": [os.environ["HOME"]],
                "threads": [int(os.environ.get("OMP_NUM_THREADS", 0))],
            },
        )
