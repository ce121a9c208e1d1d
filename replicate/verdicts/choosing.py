"""Chooses a best step or parameter value for each seed, from the seeds before it.

A choice never sees the value that then tests it. Nor do two seeds choose for each other, as they
would if each were left out in turn: their errors would be dependent, and the interval too narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replicate.planning.claims import Claim, Selector
from replicate.verdicts.items import ItemScores
from replicate.verdicts.scores import Criterion, Rows, Scores
from replicate.verdicts.statistics import Floats

SEEDS_THAT_ONLY_CHOOSE = 3


class _Options(NamedTuple):
    """What a seed can be read at. Each table has a row per seed and a column per option."""

    names: list[Selector]
    rows: Floats  # of the run that has the value; NaN where there is none
    values: Floats
    merits: Floats  # by which later seeds choose


@dataclass(frozen=True)
class Chooser:
    """Reads one side of a claim at its best step, and at its best values of `best_over`."""

    scores: Scores
    claim: Claim
    metric: str
    step: Any
    by: Criterion
    halves: tuple[ItemScores, ItemScores] | None  # the test items that choose, and those read

    def read(self, rows: Rows) -> tuple[Rows, Floats, Selector]:
        """Return the run and the value that is chosen for each seed, and the last seed's choice.

        The runs are in the order of their seeds. Each value of `mean_over` chooses for itself, and
        so does each repeat of a search, which keeps the repeats independent.
        """
        chosen, values, last_choice = [], [], {}
        apart = (
            self.claim.mean_over + ["search_repeat"] * self.scores.results.header.counts_searches
        )
        for cell in self.scores.split(rows, apart).values():
            options = self._options(cell)
            best = choose_by_earlier_seeds(options.merits, ~np.isnan(options.rows))
            tested = SEEDS_THAT_ONLY_CHOOSE + np.arange(len(best)), best
            chosen.append(options.rows[tested].astype(np.intp))
            values.append(options.values[tested])
            if len(best) and not apart:
                last_choice = options.names[best[-1]]
        return np.concatenate(chosen), np.concatenate(values), last_choice

    def _options(self, rows: Rows) -> _Options:
        scores, axes, names, blocks = self.scores, self.claim.best_over, [], []
        positions = {seed: n for n, seed in enumerate(dict.fromkeys(scores.seeds[rows]))}
        for point, own in scores.split(rows, axes).items():
            steps, values, merits = self._rate(own)
            name = dict(zip(axes, point, strict=True))
            names += [name if step is None else name | {"step": step} for step in steps]
            block = np.full((3, len(positions), len(steps)), np.nan)
            tables = np.broadcast_to(own[:, None], values.shape), values, merits
            block[:, [positions[seed] for seed in scores.seeds[own]]] = tables
            blocks.append(block)
        return _Options(names, *np.concatenate(blocks, axis=2))

    def _rate(self, rows: Rows) -> tuple[Sequence[float | None], Floats, Floats]:
        """Give the steps on offer, and for runs × steps the values and the merits."""
        scores, by, steps = self.scores, self.by, [None]
        if self.step == "best":
            offered = scores.steps(rows, self.metric)
            steps, values = offered.tolist(), scores.read_curves(rows, self.metric, offered)
            choosing = [
                values if name == self.metric else scores.read_curves(rows, name, offered)
                for name in by.metrics
            ]
        elif self.halves:
            choosing = [self.halves[0].means_of(scores.run_ids[rows])[:, None]]
            values = self.halves[1].means_of(scores.run_ids[rows])[:, None]
        else:
            choosing = [scores.read(rows, name, self.step, by)[:, None] for name in by.metrics]
            values = scores.read(rows, self.metric, self.step, by)[:, None]
        merits = np.mean(choosing, axis=0)
        if self.claim.diverged_as is not None and list(by.metrics) == [self.metric]:
            merits = np.nan_to_num(merits, nan=self.claim.diverged_as)
        return steps, values, by.sign * merits


def choose_by_earlier_seeds(merits: Floats, has_run: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return a column for each row of seeds × options, from the fourth row on.

    A higher merit is better, and NaN is a run without a score. The option with the fewest of
    those wins, and among such options the one with the best mean.
    """
    is_scored = ~np.isnan(merits)
    scored, totals = is_scored.cumsum(axis=0)[:-1], np.nancumsum(merits, axis=0)[:-1]
    unscored = (has_run & ~is_scored).cumsum(axis=0)[:-1]
    means = np.where(scored > 0, totals / np.maximum(scored, 1), -np.inf)

    is_open = has_run[1:]
    for merit in (scored > 0, -unscored, means):
        best = np.where(is_open, merit, -np.inf).max(axis=1, keepdims=True, initial=-np.inf)
        is_open = is_open & (merit == best)
    return np.asarray(is_open.argmax(axis=1)[SEEDS_THAT_ONLY_CHOOSE - 1 :])
