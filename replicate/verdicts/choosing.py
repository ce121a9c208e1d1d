"""Chooses a best step or parameter value for each seed, from the seeds before it.

A choice never sees the value that then tests it. Nor do two seeds choose for each other, as they
would if each were left out in turn: their errors would be dependent, and the interval too narrow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replicate.planning.claims import Claim, Selector
from replicate.verdicts.items import ItemScores
from replicate.verdicts.scores import Criterion, Scores
from replicate.verdicts.statistics import Floats

SEEDS_THAT_ONLY_CHOOSE = 3
VALUE = " value"  # the column in which runs carry their value; no parameter has such a name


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

    def read(self, runs: pd.DataFrame) -> tuple[pd.DataFrame, Selector]:
        """Return the run and value that is chosen for each seed, and the last seed's choice.

        The runs are in the order of their seeds. Each value of `mean_over` chooses for itself.
        """
        read, last_choice = [], {}
        for _, cell in _groups(runs, self.claim.mean_over):
            options = self._options(cell.reset_index(drop=True))
            best = choose_by_earlier_seeds(options.merits, ~np.isnan(options.rows))
            tested = SEEDS_THAT_ONLY_CHOOSE + np.arange(len(best)), best
            chosen = cell.iloc[options.rows[tested].astype(int)]
            read.append(chosen.assign(**{VALUE: options.values[tested]}))
            if len(best) and not self.claim.mean_over:
                last_choice = options.names[best[-1]]
        return pd.concat(read), last_choice

    def _options(self, runs: pd.DataFrame) -> _Options:
        seeds, names, blocks = pd.Index(runs["seed"].unique()), [], []
        for point, own in _groups(runs, self.claim.best_over):
            steps, values, merits = self._rate(own)
            names += [point if step is None else point | {"step": step} for step in steps]
            rows = np.broadcast_to(own.index.to_numpy()[:, None], values.shape)
            block = np.full((3, len(seeds), len(steps)), np.nan)
            block[:, seeds.get_indexer(pd.Index(own["seed"]))] = rows, values, merits
            blocks.append(block)
        return _Options(names, *np.concatenate(blocks, axis=2))

    def _rate(self, runs: pd.DataFrame) -> tuple[Sequence[float | None], Floats, Floats]:
        """Give the steps on offer, and for runs × steps the values and the merits."""
        scores, by, steps = self.scores, self.by, [None]
        if self.step == "best":
            offered = scores.steps(runs, self.metric)
            steps, values = offered.tolist(), scores.read_curves(runs, self.metric, offered)
            choosing = [
                values if name == self.metric else scores.read_curves(runs, name, offered)
                for name in by.metrics
            ]
        elif self.halves:
            choosing = [self.halves[0].means_of(runs["run_id"])[:, None]]
            values = self.halves[1].means_of(runs["run_id"])[:, None]
        else:
            choosing = [scores.read(runs, name, self.step, by)[:, None] for name in by.metrics]
            values = runs[VALUE].to_numpy()[:, None]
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


def _groups(runs: pd.DataFrame, axes: list[str]) -> Iterator[tuple[Selector, pd.DataFrame]]:
    if not axes:
        yield {}, runs
        return
    for values, group in runs.groupby(axes, sort=False):
        yield dict(zip(axes, values, strict=True)), group
