"""Groups runs into packs, one a Tune trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainables.contract import Run

# Long enough to hide what Tune spends on a trial.
PACK_SECONDS = 8.0
MIN_PACK_SECONDS = 0.5


@dataclass(frozen=True)
class Pack:
    runs: tuple[Run[Any], ...]


def make_packs(runs: Sequence[Run[Any]], costs: Mapping[str, float], workers: int) -> list[Pack]:
    """Keep the runs' order, and shrink the last packs so that workers finish together."""
    packs = []
    remaining = sum(costs[run.id] for run in runs)
    current: list[Run[Any]] = []
    seconds = 0.0
    for run in runs:
        current.append(run)
        seconds += costs[run.id]
        if seconds >= min(PACK_SECONDS, max(MIN_PACK_SECONDS, remaining / (2 * workers))):
            packs.append(Pack(tuple(current)))
            remaining -= seconds
            current, seconds = [], 0.0
    return [*packs, Pack(tuple(current))] if current else packs
