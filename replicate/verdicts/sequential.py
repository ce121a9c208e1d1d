"""The level at which each look at a claim is tested. docs/statistics.md has the reasons."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from replicate.verdicts.statistics import ALPHA, Floats, solve

# The error rates, a side, that all further looks share.
FOR_MORE_SEEDS = 0.006
FOR_FEWER_SEEDS = 0.002

EDGES = np.linspace(-6, 6, 301)  # of the cells in which the test statistic's distribution is kept
CENTRES = (EDGES[:-1] + EDGES[1:]) / 2


class Size(NamedTuple):
    """What a look rests on."""

    seeds: int
    candidates: int = 1  # of a study's search, in all its repeats

    @property
    def amount(self) -> int:
        return self.seeds * self.candidates


@dataclass(frozen=True)
class Schedule:
    """The sizes at which a claim has been judged and left open.

    The looks that its first command declared share ALPHA. Those added later spend FOR_MORE_SEEDS,
    as Lan and DeMets (1983) do: a share 1 - n₁/n of it by n seeds. So the chance of a false
    verdict is bounded, however many looks there are.
    """

    declared: tuple[int, ...]  # numbers of seeds
    candidates: int = 1  # in the declared looks
    added: tuple[Size, ...] = ()  # in the order in which they were taken

    def with_look(self, seeds: int, candidates: int = 1) -> "Schedule":
        size = Size(seeds, candidates)
        return self if size in _follow(self).levels else replace(self, added=(*self.added, size))

    def level(self, seeds: int, candidates: int = 1) -> float:
        return _follow(self.with_look(seeds, candidates)).levels[Size(seeds, candidates)]

    def levels_of_next(self, sizes: tuple[Size, ...]) -> Floats:
        """Give the level of the next look, for each size that it might have."""
        return _levels_of_next(self, sizes)


@dataclass(frozen=True)
class _State:
    """A claim without a true effect, after the looks of a schedule."""

    levels: dict[Size, float]
    largest: Size
    unsettled: Floats  # by cell: the chance that its statistic is there, and has never passed
    looks_back: int = 0  # at no more than an earlier look had

    def after(self, size: Size, level: float) -> "_State":
        levels = self.levels | {size: level}
        if size.amount <= self.largest.amount:
            return replace(self, levels=levels, looks_back=self.looks_back + 1)
        statistics = np.minimum(EDGES, -special.ndtri(level))
        below = self._chance_below(statistics, np.array(self._correlation(size)))
        return _State(levels, size, np.diff(below), self.looks_back)

    def levels_of_next(self, sizes: tuple[Size, ...], declared: Size) -> Floats:
        amounts = np.array([size.amount for size in sizes])
        spent = FOR_MORE_SEEDS * declared.amount * (1 / self.largest.amount - 1 / amounts)
        left, correlations = (
            self.unsettled.sum() - spent,
            np.array([*map(self._correlation, sizes)]),
        )
        critical = solve(lambda z: self._chance_below(z, correlations) - left, 0 * left, EDGES[-1])
        back = FOR_FEWER_SEEDS / (self.looks_back + 1) / (self.looks_back + 2)
        return np.where(spent > 0, special.ndtr(-critical), back)

    def _correlation(self, size: Size) -> float:
        """With another search the seeds go to other winners, so the looks may share no run."""
        is_extension = (
            size.candidates == self.largest.candidates and size.seeds > self.largest.seeds
        )
        return float(np.sqrt(self.largest.seeds / size.seeds)) if is_extension else 0

    def _chance_below(self, statistics: Floats, correlations: Floats) -> Floats:
        kept = correlations[..., None]
        shifts = (statistics[..., None] - kept * CENTRES) / np.sqrt(1 - kept**2)
        chance: Floats = special.ndtr(shifts) @ self.unsettled
        return chance


@cache
def _follow(schedule: Schedule) -> _State:
    if schedule.added:
        earlier, size = replace(schedule, added=schedule.added[:-1]), schedule.added[-1]
        return _follow(earlier).after(size, float(_levels_of_next(earlier, (size,))[0]))
    state = _State({}, Size(0), np.diff(special.ndtr(EDGES)))
    for seeds in schedule.declared:
        state = state.after(Size(seeds, schedule.candidates), _declared_level(schedule.declared))
    return state


@cache
def _levels_of_next(schedule: Schedule, sizes: tuple[Size, ...]) -> Floats:
    state = _follow(schedule)
    levels = state.levels_of_next(sizes, Size(schedule.declared[-1], schedule.candidates))
    return np.array([state.levels.get(*pair) for pair in zip(sizes, levels, strict=True)])


def _declared_level(looks: tuple[int, ...]) -> float:
    """Find the one level at which looks at these numbers of seeds err at most ALPHA of the time.

    A false verdict comes at the first look, or at a later one whose predecessor gave none. Owen's
    T function gives the chance of the latter for two correlated normal statistics.
    """
    if len(looks) == 1:
        return ALPHA
    correlations = np.sqrt([earlier / later for earlier, later in pairwise(looks)])
    slopes = np.sqrt((1 - correlations) / (1 + correlations))
    critical = solve(
        lambda z: ALPHA - special.ndtr(-z) - 2 * special.owens_t(z, slopes).sum(), 1, 6
    )
    return float(special.ndtr(-critical))
