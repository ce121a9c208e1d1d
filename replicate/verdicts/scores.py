"""Reads one metric from runs: at their end, at a step of their curves, or from their items."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replicate.verdicts.items import ItemScores, read_items
from replicate.verdicts.results import Results
from replicate.verdicts.statistics import Floats
from trainables.errors import suggest


class NotTestableError(Exception):
    """The results lack what the claim needs."""


class Criterion(NamedTuple):
    """What a step or a parameter value is chosen by: the mean of these metrics, times the sign."""

    metrics: Sequence[str]
    sign: int


class Scores:
    """A study's tables, indexed for the many reads that its claims make."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._items: dict[str, ItemScores | None] = {}
        self._columns: dict[str, Floats] = {}

    def items(self, metric: str) -> ItemScores | None:
        """Return the scores per test item of which the metric is the mean."""
        column = self.results.header.item_columns.get(metric, metric)
        if column not in self._items:
            self._items[column] = read_items(self.results.items, column)
        return self._items[column]

    def read(self, runs: pd.DataFrame, metric: str, step: Any, by: Criterion | None) -> Floats:
        """Give each run's value, or NaN. `by` says which step is the chosen one."""
        if step is not None:
            found = [self._at_step(run_id, metric, step, by) for run_id in runs["run_id"]]
            values = np.array(found, float)
        elif metric in runs:
            values = pd.to_numeric(runs[metric], errors="coerce").to_numpy(float, na_value=np.nan)
        elif items := self.items(metric):
            values = items.means_of(runs["run_id"])
        else:
            values = np.full(len(runs), np.nan)
        return np.where(runs["status"] == "ok", values, np.nan)

    def steps(self, runs: pd.DataFrame, metric: str) -> Floats:
        """List the steps of the longest of these curves, or one if they are all empty."""
        steps = (self._curve(run_id, metric)[0] for run_id in runs["run_id"])
        return max([*steps, np.zeros(1)], key=len)

    def read_curves(self, runs: pd.DataFrame, metric: str, steps: Floats) -> Floats:
        """Give runs × steps. A run that lacks a step stands at the last one that it has before."""
        table = np.full((len(runs), len(steps)), np.nan)
        for row, (run_id, status) in enumerate(zip(runs["run_id"], runs["status"], strict=True)):
            own_steps, values = self._curve(run_id, metric)
            if status == "ok" and len(values):
                table[row] = values[np.maximum(own_steps.searchsorted(steps, "right") - 1, 0)]
        return table

    def absence(self, metric: str, step: Any) -> NotTestableError:
        """Explain why no finished run has the value."""
        known = [*self.results.runs, *self.results.curves, *self.results.items]
        if metric not in known:
            return NotTestableError(f"there is no metric {metric}{suggest(metric, known)}")
        where = "as a final metric" if step is None else f"at step {step}"
        return NotTestableError(f"these runs have no {metric} {where}")

    def _at_step(self, run_id: str, metric: str, step: Any, by: Criterion | None) -> float:
        if step == "chosen":
            assert by
            rows = self._rows.get(run_id, NO_ROWS)
            merit = by.sign * np.mean([self._column(name)[rows] for name in by.metrics], axis=0)
            if np.isnan(merit).all():
                return np.nan
            step = self._column("step")[rows][np.nanargmax(merit)]
        steps, values = self._curve(run_id, metric)
        found = values[-1:] if step == "last" else values[steps == step]
        return float(found[0]) if len(found) else np.nan

    def _curve(self, run_id: str, metric: str) -> tuple[Floats, Floats]:
        rows = self._rows.get(run_id, NO_ROWS)
        rows = rows[~np.isnan(self._column(metric)[rows])]
        return self._column("step")[rows], self._column(metric)[rows]

    def _column(self, name: str) -> Floats:
        if name not in self._columns:
            column = self.results.curves.reindex(columns=[name])[name]
            numbers = pd.to_numeric(column, errors="coerce")
            self._columns[name] = numbers.to_numpy(float, na_value=np.nan)
        return self._columns[name]

    @cached_property
    def _rows(self) -> dict[Any, NDArray[np.intp]]:
        """The rows of each run's curve, which are in the order of its steps."""
        return self.results.curves.groupby("run_id", sort=False, observed=True).indices  # type: ignore[return-value]


NO_ROWS = np.array([], np.intp)
