"""What the user asked to run on, and what this machine has."""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass

from replicate.console import warn
from wordlearn_io.errors import InputError

DEFAULT_WAIT_SECONDS = 900  # a cloud node must boot, and then install PyTorch


@dataclass(frozen=True)
class Request:
    cpus: int | None = None
    gpus_per_trial: float | None = None
    address: str | None = None
    wait_for_nodes: float | None = None  # if given, the cluster is taken to be able to grow

    @property
    def patience_seconds(self) -> float:
        return DEFAULT_WAIT_SECONDS if self.wait_for_nodes is None else self.wait_for_nodes

    def __post_init__(self) -> None:
        if not self.patience_seconds >= 0:
            raise InputError(f"--wait-for-nodes must be 0 or more; got {self.wait_for_nodes}.")
        if self.cpus is not None and self.cpus < 1:
            raise InputError(f"--cpus must be at least 1; got {self.cpus}.")
        if self.gpus_per_trial and not 0.01 <= self.gpus_per_trial <= 1:
            raise InputError(
                f"--gpus-per-trial is 0 or a share from 0.01 to 1; got {self.gpus_per_trial:g}."
            )


@dataclass(frozen=True)
class Hardware:
    cpus: int
    gpus: int = 0
    card_bytes: int | None = None  # to plan with; None where no card is behind the GPUs
    cpus_far_from_gpus: int = 0  # of `cpus`, those on nodes without a GPU


def local_hardware(request: Request) -> Hardware:
    cards = [] if request.gpus_per_trial == 0 else _local_cards()
    cores = available_cores()
    if request.cpus and request.cpus > cores:
        warn(f"--cpus {request.cpus} is more than this process may use; taking {cores}.")
    return Hardware(min(cores, request.cpus or cores), len(cards), min(cards, default=None))


def available_cores() -> int:
    """The least of what affinity, a container's quota and SLURM allow."""
    from joblib import cpu_count

    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return int(min(cpu_count(), int(granted) if granted else math.inf))


def _local_cards() -> list[int]:
    """Ask PyTorch, whose build may lack CUDA, in a process that takes its memory along."""
    if not shutil.which("nvidia-smi"):
        return []
    command = [sys.executable, "-P", "-m", "trainables.gpu"]
    probe = subprocess.run(command, capture_output=True, text=True, check=False)
    if probe.returncode:
        warn(f"PyTorch cannot use the GPUs; `{shlex.join(command)}` shows why.")
        return []
    cards: list[int] = json.loads(probe.stdout)
    return cards
