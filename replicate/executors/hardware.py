"""The cores and GPUs of this machine."""

import logging
import math
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from replicate.options import RunOptions
from trainables.errors import InputError
from trainables.worker.gpu_probe import Card, probe, visible_ids, without_busy

OBJECT_STORE_SHARE = 0.3  # as Ray takes of a whole machine
MIN_OBJECT_STORE_BYTES = 80 * 2**20  # Ray refuses less

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """What a study may run on."""

    cpus: int
    gpus: int = 0
    card_bytes: int | None = None  # to plan with; None where no card is behind the GPUs
    cpus_far_from_gpus: int = 0  # of `cpus`, those on nodes without a GPU
    card_ids: Sequence[str] = ()
    shares_gpus: bool = True  # whether several processes may use one
    most_gpus_of_a_node: int = 0  # of a cluster that will not grow

    def with_cards(self, cards: Sequence[Card]) -> Self:
        return replace(
            self,
            gpus=len(cards),
            card_bytes=min((card.free_bytes for card in cards), default=None),
            card_ids=[card.id for card in cards],
            shares_gpus=not any(card.takes_one_process for card in cards),
        )


def no_usable_gpu(problems: Sequence[str]) -> InputError:
    return InputError(f"no GPU can be used: {'; '.join(problems)}. --gpus-per-trial 0 uses cores.")


def local_hardware(options: RunOptions) -> Hardware:
    is_denied = "SLURM_JOB_ID" in os.environ and not granted_gpus()
    if is_denied and options.gpus_per_trial:
        raise no_usable_gpu(
            ["this SLURM job was granted no GPU. Ask sbatch for one, with --gpus=1"]
        )
    cards = [] if options.gpus_per_trial == 0 or is_denied else without_busy(probe())
    usable = [card for card in cards if not card.problem]
    problems = [str(card) for card in cards if card.problem]
    if options.gpus_per_trial and problems and not usable:
        raise no_usable_gpu(problems)
    for problem in problems:
        log.warning(f"{problem}. {'It is left out' if usable else 'The study uses the cores'}.")
    cores = available_cores()
    if options.cpus and options.cpus > cores:
        log.warning(f"--cpus {options.cpus} is more than this process may use; taking {cores}.")
    return Hardware(min(cores, options.cpus or cores)).with_cards(usable)


def available_cores() -> int:
    """Count the cores: the least of what affinity, a container's quota and SLURM allow."""
    from joblib import cpu_count

    return int(min(cpu_count(), granted_cores() or math.inf))


def granted_cores() -> int:
    """Count the cores that SLURM has granted on this node; 0 outside a job."""
    return _granted("CPUS_PER_TASK") or _granted("CPUS_ON_NODE")


def granted_gpus() -> int:
    """Count them by what SLURM says, or else by what it, or the user, has made visible."""
    return _granted("GPUS_ON_NODE") or len(visible_ids() or ())


def object_store_bytes() -> int | None:
    """Size Ray's store from SLURM's grant, where there is one. Ray would go by the whole node."""
    mebibytes = (
        _granted("MEM_PER_NODE")
        or _granted("MEM_PER_CPU") * granted_cores()
        or _granted("MEM_PER_GPU") * granted_gpus()
    )
    if not mebibytes:
        return None
    size = min(OBJECT_STORE_SHARE * mebibytes * 2**20, shutil.disk_usage("/dev/shm").free)
    return max(int(size), MIN_OBJECT_STORE_BYTES)


def _granted(what: str) -> int:
    return int(os.environ.get(f"SLURM_{what}") or 0)
