"""Groups runs into packs, one a Tune trial, and chooses what a trial asks for."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from replicate.resources import Hardware
from trainables.contract import Footprint, Run
from trainables.errors import InputError
from trainables.gpu import CONTEXT_BYTES

# Long enough to hide what Tune spends on a trial.
PACK_SECONDS = 8.0
MIN_PACK_SECONDS = 0.5

# These are reasoned, not measured on a card. Several processes overlap each other's kernel
# launches, but each pays for a CUDA context and a copy of the data.
MAX_TRIALS_PER_CARD = 4
MIN_USEFUL_STACK = 4
MAX_STACK = 64
USABLE_MEMORY = 0.9  # the allocator fragments
LOGICAL_CARD_BYTES = 8 * 2**30

Pack = Sequence[Run[Any]]


@dataclass(frozen=True)
class Estimate:
    seconds: float
    footprint: Footprint


@dataclass(frozen=True)
class Schedule:
    packs: Sequence[Pack]
    workers: int
    gpu_share: float = 0
    cpu_share: float = 1
    remark: str = ""

    def __str__(self) -> str:
        packs = f"{len(self.packs)} pack{'s' * (len(self.packs) != 1)}"
        if not self.gpu_share:
            return f"{packs} on {self.workers} core{'s' * (self.workers != 1)}{self.remark}"
        return (
            f"{packs} of up to {max(map(len, self.packs))} stacked runs, {self.workers} at once, "
            f"each on {self.gpu_share:g} of a GPU"
        )


def make_schedule(
    runs: Sequence[Run[Any]],
    estimates: Mapping[str, Estimate],
    hardware: Hardware,
    gpu_share: float | None,
) -> Schedule:
    """A share of None is chosen here: from the cards present, or 0 without any."""
    if gpu_share == 0 or (gpu_share is None and not hardware.card_bytes):
        return Schedule(_pack_by_time(runs, estimates, hardware.cpus), hardware.cpus)
    if not hardware.gpus:
        raise InputError(
            f"--gpus-per-trial asks for a GPU, and there are {hardware.cpus} cores and no GPU that "
            "PyTorch can use. Leave it out to use the cores."
        )

    groups = defaultdict(list)
    for run in runs:
        groups[estimates[run.id].footprint.stack_key].append(run)
    cores = hardware.cpus - hardware.cpus_far_from_gpus
    footprints = [estimates[group[0].id].footprint for group in groups.values()]
    share = gpu_share or _choose_share(
        footprints, min(cores, len(runs) // MIN_USEFUL_STACK), hardware
    )
    workers = hardware.gpus * int(1 / share + 1e-9)
    packs = []
    for group, footprint in zip(groups.values(), footprints, strict=True):
        capacity = _capacity(footprint, share, hardware)
        if capacity < 1 and gpu_share is None:
            on_cores = make_schedule(runs, estimates, hardware, gpu_share=0)
            return replace(on_cores, remark=", as a run does not fit the GPU's free memory")
        if capacity < 1:
            needed = CONTEXT_BYTES + (footprint.shared_bytes + footprint.run_bytes) / USABLE_MEMORY
            raise InputError(
                f"a run needs about {needed / 2**30:.1f} GiB, more than {share:g} of a card. Set "
                f"--gpus-per-trial {'higher, or ' if share < 1 else ''}to 0 for the CPUs."
            )
        # Whole rounds of equal packs, so that the workers finish together.
        own_workers = math.ceil(workers * len(group) / len(runs))
        rounds = math.ceil(len(group) / (own_workers * min(capacity, MAX_STACK)))
        size = math.ceil(len(group) / (own_workers * rounds))
        packs += [group[first : first + size] for first in range(0, len(group), size)]
    position = {run.id: index for index, run in enumerate(runs)}
    packs.sort(key=lambda pack: position[pack[0].id])
    # A trial on a GPU mostly waits, so a lack of cores must not leave shares idle.
    return Schedule(packs, workers, share, min(1, _round_down(cores / workers)))


def _choose_share(footprints: Sequence[Footprint], most_trials: int, hardware: Hardware) -> float:
    most = min(MAX_TRIALS_PER_CARD, most_trials // hardware.gpus)
    for trials in range(most, 1, -1):
        share = _round_down(1 / trials)
        if all(_capacity(own, share, hardware) >= MIN_USEFUL_STACK for own in footprints):
            return share
    return 1


def _capacity(footprint: Footprint, share: float, hardware: Hardware) -> int:
    allowed = share * (hardware.card_bytes or LOGICAL_CARD_BYTES) - CONTEXT_BYTES
    return int((USABLE_MEMORY * allowed - footprint.shared_bytes) // footprint.run_bytes)


def _round_down(share: float) -> float:
    return math.floor(share * 1000) / 1000  # Ray counts in fixed point


def _pack_by_time(
    runs: Sequence[Run[Any]], estimates: Mapping[str, Estimate], workers: int
) -> list[Pack]:
    """Keep the runs' order, and shrink the last packs so that workers finish together."""
    packs: list[Pack] = []
    remaining = sum(estimates[run.id].seconds for run in runs)
    current: list[Run[Any]] = []
    seconds = 0.0
    for run in runs:
        current.append(run)
        seconds += estimates[run.id].seconds
        if seconds >= min(PACK_SECONDS, max(MIN_PACK_SECONDS, remaining / (2 * workers))):
            packs.append(current)
            remaining -= seconds
            current, seconds = [], 0.0
    return [*packs, current] if current else packs
