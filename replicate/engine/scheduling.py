"""Chooses what a trial asks for, and on a GPU which runs share a stack."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from replicate.packing import Pack, Packer
from replicate.resources import Hardware
from trainables.contract import Footprint, Run
from trainables.gpu import CONTEXT_BYTES
from wordlearn_io.errors import InputError

# These are reasoned, not measured on a card. Several processes overlap each other's kernel
# launches, but each pays for a CUDA context and a copy of the data.
MAX_TRIALS_PER_CARD = 4
MIN_USEFUL_STACK = 4
MAX_STACK = 64
USABLE_MEMORY = 0.9  # the allocator fragments
LOGICAL_CARD_BYTES = 8 * 2**30


@dataclass(frozen=True, slots=True)
class Estimate:
    seconds: float | None
    footprint: Footprint | None


@dataclass(frozen=True)
class Schedule:
    runs: Sequence[Run[Any]]
    estimates: Mapping[str, Estimate]
    workers: int
    gpu_share: float = 0
    cpu_share: float = 1
    stacks: Sequence[Pack] = ()  # without them, runs are packed by time
    remark: str = ""

    def packer(self) -> Packer:
        seconds = {run_id: estimate.seconds for run_id, estimate in self.estimates.items()}
        return Packer(() if self.stacks else self.runs, seconds, self.workers, self.stacks)

    @property
    def packs(self) -> list[Pack]:
        """As they would be if the estimates were right."""
        return list(iter(self.packer().take, []))

    def __str__(self) -> str:
        packs = "packs sized by the first runs' times,"
        if self.stacks or self.estimates[self.runs[0].id].seconds is not None:
            count = len(self.packs)
            packs = f"{count} pack{'s' * (count != 1)}"
        if not self.gpu_share:
            return f"{packs} on {self.workers} core{'s' * (self.workers != 1)}{self.remark}"
        if self.stacks:
            packs += f" of up to {max(map(len, self.stacks))} stacked runs"
        return f"{packs.rstrip(',')}, {self.workers} at once, each on {self.gpu_share:g} of a GPU"


def make_schedule(
    runs: Sequence[Run[Any]],
    estimates: Mapping[str, Estimate],
    hardware: Hardware,
    gpu_share: float | None,
) -> Schedule:
    """A share of None is chosen here: from the cards present, or 0 without any."""
    if gpu_share == 0 or (gpu_share is None and not hardware.card_bytes):
        return Schedule(runs, estimates, hardware.cpus)
    if not hardware.gpus:
        raise InputError(
            f"--gpus-per-trial asks for a GPU, and there are {hardware.cpus} cores and no GPU that "
            "PyTorch can use. Leave it out to use the cores."
        )

    groups = defaultdict(list)
    footprints: dict[Hashable, Footprint] = {}
    for run in runs:
        if footprint := estimates[run.id].footprint:
            groups[footprint.stack_key].append(run)
            footprints.setdefault(footprint.stack_key, footprint)
    cores = hardware.cpus - hardware.cpus_far_from_gpus
    most_trials = min(cores, len(runs) // MIN_USEFUL_STACK) if groups else 0
    share = gpu_share or _choose_share(list(footprints.values()), most_trials, hardware)
    workers = hardware.gpus * int(1 / share + 1e-9)
    packs = []
    for group, footprint in zip(groups.values(), footprints.values(), strict=True):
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
    return Schedule(runs, estimates, workers, share, min(1, _round_down(cores / workers)), packs)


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
