"""Reads one metric from runs: at their end, at a step of their curves, or from their items."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replicate.verdicts.items import ItemScores, read_items
from replicate.verdicts.results import NONE, Results
from replicate.verdicts.statistics import Floats
from trainables.curve_scores import average, count_column, is_average
from trainables.errors import suggest

Rows = NDArray[np.intp]
NO_ROWS = np.array([], np.intp)


class NotTestableError(Exception):
    """The results lack what the claim needs."""


class AbsentError(NotTestableError):
    """No finished run has a value."""


class Criterion(NamedTuple):
    """What a step or a parameter value is chosen by: the mean of these metrics, times the sign."""

    metrics: Sequence[str]
    sign: int


class Scores:
    """A study's tables, indexed for the many reads that its claims make.

    Runs are given as `rows`, which are their positions in the table of runs.
    """

    def __init__(self, results: Results) -> None:
        self.results, runs = results, results.runs
        self.run_ids, self.seeds = runs["run_id"].to_numpy(), runs["seed"].to_numpy()
        self.status = runs["status"].to_numpy()
        self._items: dict[str, ItemScores | None] = {}
        self._status: dict[str, NDArray[Any]] = {}
        self._numbers: dict[tuple[str, str], Floats] = {}
        self._conditions: dict[tuple[str, ...], dict[Any, Rows]] = {}

    def rows_at(self, condition: Mapping[str, Any]) -> Rows:
        runs, names = self.results.runs, tuple(condition)
        if runs.empty or not names:
            return np.arange(len(runs))
        if names not in self._conditions:
            groups = runs.groupby(list(names)).indices.items()
            self._conditions[names] = {
                values if isinstance(values, tuple) else (values,): np.asarray(rows)
                for values, rows in groups
            }
        return self._conditions[names].get(tuple(condition.values()), NO_ROWS)

    def split(self, rows: Rows, axes: Sequence[str]) -> dict[tuple[Any, ...], Rows]:
        """Group runs by their values on these axes, and keep their order."""
        if not (axes and len(rows)):
            return {(): rows}
        groups, table = defaultdict(list), self.results.runs.iloc[rows].reindex(columns=[*axes])
        for row, values in zip(rows, table.fillna(NONE).itertuples(False, None), strict=True):
            groups[values].append(row)
        return {values: np.array(own) for values, own in groups.items()}

    def items(self, metric: str) -> ItemScores | None:
        """Return the scores per test item of which the metric is the mean."""
        column = self.results.header.item_columns.get(metric, metric)
        if column not in self._items:
            self._items[column] = read_items(self.results.items, column)
        return self._items[column]

    def read(
        self, rows: Rows, metric: str, step: Any = None, by: Criterion | None = None
    ) -> Floats:
        """Give each run's value, or NaN. `by` says which step is the chosen one."""
        if step is not None:
            found = [self._at_step(run_id, metric, step, by) for run_id in self.run_ids[rows]]
            values = np.array(found, float)
        elif metric not in self.results.runs and (items := self.items(metric)):
            values = items.means_of(self.run_ids[rows])
        else:
            values = self._column("runs", metric)[rows]
        return np.where(self.status_for(metric)[rows] == "ok", values, np.nan)

    def status_for(self, metric: str) -> NDArray[Any]:
        """A run that came to its end with this metric finite has not diverged for it."""
        if self.results.header.source:
            return self.status
        if metric not in self._status:
            is_sound = (self.status == "diverged") & np.isfinite(self._column("runs", metric))
            self._status[metric] = np.where(is_sound, "ok", self.status)
        return self._status[metric]

    def steps(self, rows: Rows, metric: str) -> Floats:
        """List the steps of the longest of these curves, or one if they are all empty."""
        steps = (self._curve(run_id, metric)[0] for run_id in self.run_ids[rows])
        return max([*steps, np.zeros(1)], key=len)

    def read_curves(self, rows: Rows, metric: str, steps: Floats) -> Floats:
        """Give runs × steps. A run that lacks a step stands at the last one that it has before."""
        table = np.full((len(rows), len(steps)), np.nan)
        for position, row in enumerate(rows):
            own_steps, values = self._curve(self.run_ids[row], metric)
            if self.status_for(metric)[row] == "ok" and len(values):
                table[position] = values[np.maximum(own_steps.searchsorted(steps, "right") - 1, 0)]
        return table

    def absence(self, metric: str, step: Any) -> AbsentError:
        """Explain why no finished run has the value."""
        known = [*self.results.runs, *self.results.curves, *self.results.items]
        if metric not in known:
            return AbsentError(f"there is no metric {metric}{suggest(metric, known)}")
        where = (
            "as a final metric"
            if step is None
            else "step by step"
            if is_average(step)
            else f"at step {step}"
        )
        return AbsentError(f"these runs have no {metric} {where}")

    def _at_step(self, run_id: str, metric: str, step: Any, by: Criterion | None) -> float:
        if step == "chosen":
            assert by
            rows = self._curve_rows.get(run_id, NO_ROWS)
            curves = [self._column("curves", name)[rows] for name in by.metrics]
            if np.isnan(merit := by.sign * np.mean(curves, axis=0)).all():
                return np.nan
            step = self._column("curves", "step")[rows][np.nanargmax(merit)]
        steps, values = self._curve(run_id, metric)
        if is_average(step) and len(values):
            counts = np.nan_to_num(self._curve(run_id, metric, count_column(metric))[1], nan=1)
            return average(step, values.tolist(), counts.tolist())
        found = values[-1:] if step == "last" else values[steps == step]
        return float(found[0]) if len(found) else np.nan

    def _curve(self, run_id: str, metric: str, column: str = "") -> tuple[Floats, Floats]:
        """Give the steps at which a run has the metric, with its values or another column's."""
        rows, values = self._curve_rows.get(run_id, NO_ROWS), self._column("curves", metric)
        rows = rows[~np.isnan(values[rows])]
        return self._column("curves", "step")[rows], self._column("curves", column or metric)[rows]

    def _column(self, table: str, name: str) -> Floats:
        if (table, name) not in self._numbers:
            column = getattr(self.results, table).reindex(columns=[name])[name]
            numbers = pd.to_numeric(column, errors="coerce")
            self._numbers[table, name] = numbers.to_numpy(float, na_value=np.nan)
        return self._numbers[table, name]

    @cached_property
    def _curve_rows(self) -> dict[Any, Rows]:
        """The rows of each run's curve, which are in the order of its steps."""
        groups = self.results.curves.groupby("run_id", sort=False, observed=True)
        return {run_id: np.asarray(rows) for run_id, rows in groups.indices.items()}
