"""The level at which each look at a claim is tested. docs/statistics.md has the reasons."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import special

from replicate.verdicts.statistics import ALPHA, Floats, solve

# The error rates, a side, that all further looks share.
FOR_MORE_SEEDS = 0.006
FOR_FEWER_SEEDS = 0.002

EDGES = np.linspace(-6, 6, 301)  # of the cells in which the test statistic's distribution is kept
CENTRES = (EDGES[:-1] + EDGES[1:]) / 2


@dataclass(frozen=True)
class Schedule:
    """The numbers of seeds at which a claim has been judged and left open.

    The looks that its first command declared share ALPHA. Those added later spend FOR_MORE_SEEDS,
    as Lan and DeMets (1983) do: a share 1 - n₁/n of it by n seeds. So the chance of a false
    verdict is bounded, however many looks there are.
    """

    declared: tuple[int, ...]
    added: tuple[int, ...] = ()  # in the order in which they were taken

    def with_look(self, seeds: int) -> "Schedule":
        if seeds in (*self.declared, *self.added):
            return self
        return Schedule(self.declared, (*self.added, seeds))

    def level(self, seeds: int) -> float:
        return _follow(self.with_look(seeds)).levels[seeds]

    def levels_of_next(self, counts: tuple[int, ...]) -> Floats:
        """Give the level of the next look, for each number of seeds that it might have."""
        return _levels_of_next(self, counts)


@dataclass(frozen=True)
class _State:
    """A claim without a true effect, after the looks of a schedule."""

    levels: dict[int, float]  # by seeds
    most_seeds: int
    unsettled: Floats  # by cell: the chance that its statistic is there, and has never passed
    looks_back: int = 0  # at fewer seeds than an earlier look had

    def after(self, seeds: int, level: float) -> "_State":
        critical = -special.ndtri(level)
        below = self.chance_below(np.minimum(EDGES, critical), np.array(seeds))
        return _State(self.levels | {seeds: level}, seeds, np.diff(below), self.looks_back)

    def chance_below(self, statistics: Floats, seeds: Floats) -> Floats:
        correlation = np.sqrt(self.most_seeds / seeds)[..., None]
        shifts = (statistics[..., None] - correlation * CENTRES) / np.sqrt(1 - correlation**2)
        chance: Floats = special.ndtr(shifts) @ self.unsettled
        return chance

    def levels_of_next(self, counts: Floats, declared_seeds: int) -> Floats:
        is_more = counts > self.most_seeds
        more = np.where(is_more, counts, self.most_seeds + 1)
        spent = FOR_MORE_SEEDS * declared_seeds * (1 / self.most_seeds - 1 / more)
        left = self.unsettled.sum() - spent
        critical = solve(lambda z: self.chance_below(z, more) - left, np.ones(len(more)), EDGES[-1])
        back = FOR_FEWER_SEEDS / (self.looks_back + 1) / (self.looks_back + 2)
        return np.where(is_more, special.ndtr(-critical), back)


@cache
def _follow(schedule: Schedule) -> _State:
    if not schedule.added:
        state = _State({}, 0, np.diff(special.ndtr(EDGES)))
        for seeds in schedule.declared:
            state = state.after(seeds, _declared_level(schedule.declared))
        return state
    earlier, seeds = Schedule(schedule.declared, schedule.added[:-1]), schedule.added[-1]
    state, level = _follow(earlier), float(_levels_of_next(earlier, (seeds,))[0])
    if seeds > state.most_seeds:
        return state.after(seeds, level)
    levels = state.levels | {seeds: level}
    return _State(levels, state.most_seeds, state.unsettled, state.looks_back + 1)


@cache
def _levels_of_next(schedule: Schedule, counts: tuple[int, ...]) -> Floats:
    state = _follow(schedule)
    levels = state.levels_of_next(np.array(counts, float), schedule.declared[-1])
    return np.array([state.levels.get(*pair) for pair in zip(counts, levels, strict=True)])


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
