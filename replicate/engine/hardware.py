"""The cores and GPUs of this machine."""

import json
import logging
import math
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass

from replicate.options import RunOptions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """What a study may run on."""

    cpus: int
    gpus: int = 0
    card_bytes: int | None = None  # to plan with; None where no card is behind the GPUs
    cpus_far_from_gpus: int = 0  # of `cpus`, those on nodes without a GPU


def local_hardware(options: RunOptions) -> Hardware:
    cards = [] if options.gpus_per_trial == 0 else _local_cards()
    cores = available_cores()
    if options.cpus and options.cpus > cores:
        log.warning(f"--cpus {options.cpus} is more than this process may use; taking {cores}.")
    return Hardware(min(cores, options.cpus or cores), len(cards), min(cards, default=None))


def available_cores() -> int:
    """Count the cores: the least of what affinity, a container's quota and SLURM allow."""
    from joblib import cpu_count

    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return int(min(cpu_count(), int(granted) if granted else math.inf))


def _local_cards() -> list[int]:
    """Ask PyTorch, whose build may lack CUDA, in a process that takes its memory along."""
    if not shutil.which("nvidia-smi"):
        return []
    command = [sys.executable, "-P", "-m", "trainables.worker.gpu"]
    probe = subprocess.run(command, capture_output=True, text=True, check=False)
    if probe.returncode:
        log.warning(f"PyTorch cannot use the GPUs; `{shlex.join(command)}` shows why.")
        return []
    cards: list[int] = json.loads(probe.stdout)
    return cards
