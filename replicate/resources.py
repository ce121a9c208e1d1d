"""Where a study runs, and on how much."""

import math
import os
from dataclasses import dataclass

from trainables.errors import InputError


@dataclass(frozen=True)
class Resources:
    cpus: int | None  # None only on a cluster: all that it has
    address: str | None = None

    @property
    def workers(self) -> int:
        """The trials expected at once. A cluster's size is not known before Ray starts."""
        return self.cpus or 16

    def __str__(self) -> str:
        cores = "all cores" if self.cpus is None else f"{self.cpus} core{'s' * (self.cpus != 1)}"
        return f"{cores} of {f'the cluster at {self.address}' if self.address else 'this machine'}"


def choose_resources(
    cpus: int | None, gpus_per_trial: float | None, address: str | None
) -> Resources:
    if cpus is not None and cpus < 1:
        raise InputError(f"--cpus must be at least 1; got {cpus}.")
    if gpus_per_trial:
        raise InputError("no model here runs on a GPU; leave out --gpus-per-trial.")
    return Resources(cpus if address else cpus or available_cores(), address)


def available_cores() -> int:
    """The least of what affinity, a container's quota and SLURM allow."""
    from joblib import cpu_count

    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return int(min(cpu_count(), int(granted) if granted else math.inf))
