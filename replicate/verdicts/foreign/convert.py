"""Turns a table from anywhere into runs and curves. The claims say what its columns are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from replicate.verdicts import statistics
from replicate.verdicts.foreign import column_names, repeats, shapes, status
from replicate.verdicts.foreign.cells import (
    as_complete_numbers,
    as_labels,
    as_numbers,
    as_parameter,
    as_text,
    is_filled,
    refuse_summaries,
)
from replicate.verdicts.foreign.layout import Layout, list_columns, with_our_names
from replicate.verdicts.foreign.run_names import find_column, with_values_from_names
from trainables.errors import InputError, plural


@dataclass
class Converted:
    """A table in the shape of a study's."""

    runs: pd.DataFrame
    curves: pd.DataFrame
    parameters: dict[str, list[Any]]  # each with its values, in the table's order
    unit: str  # "seed", "run", or the column that stands for the seed, such as a data set
    has_seeds: bool  # or else a condition's runs are only numbered
    notes: list[str]


def convert(table: pd.DataFrame, layout: Layout, extra_metrics: Sequence[str] = ()) -> Converted:
    if set(table.index.names) - {None, "line"}:  # as after a groupby or a pivot
        table = table.reset_index()
    elif not table.index.is_unique:  # as after a concat
        table = table.reset_index(drop=True)
    if table.empty:
        raise InputError("the table has no rows.")
    table, their_names = with_our_names(shapes.from_export(table, layout), layout)
    has_column_per_method = (
        not any(name in table for name in layout.metrics) or not layout.parameters
    )
    table, notes = with_values_from_names(shapes.from_column_per_method(table, layout), layout)

    if _iterations_are_runs(table, layout, their_names):
        table, their_names = table.rename(columns={"step": "seed"}), {"seed": their_names["step"]}
        notes.append(f"each {their_names['seed']} is taken for a run, as the scores do not drift")

    rows = _Rows(table, layout, extra_metrics, their_names)
    rows.drop_retried_runs()
    rows.drop_repeated_steps()
    rows.check_for_mixed_settings(has_column_per_method)
    rows.check_for_steps()
    runs, curves = rows.runs_and_curves()
    if "step" in curves and (ends := curves.groupby("run_id")["step"].max()).nunique() > 1:
        notes.append(f"runs end at different steps, from {ends.min():g} to {ends.max():g}")
    parameters = {name: rows.ours[name].drop_duplicates().tolist() for name in rows.parameters}
    return Converted(runs, curves, parameters, rows.unit, rows.has_seeds, rows.notes + notes)


def _iterations_are_runs(table: pd.DataFrame, layout: Layout, their_names: dict[str, str]) -> bool:
    """An iteration may be a step or a repetition. Over many data sets, steps would show a drift."""
    is_open = layout.has_tasks and not layout.step and "seed" not in table
    if not (is_open and column_names.is_a(column_names.ITERATIONS, their_names.get("step", ""))):
        return False
    keys = [name for name in layout.parameters if name in table]
    metrics = [name for name in layout.metrics if name in table]
    if not (keys and metrics) or table.duplicated([*keys, "step"]).any():
        return False
    rows = table[keys].assign(step=as_numbers(table["step"]), score=as_numbers(table[metrics[0]]))
    scores = rows.pivot(index="step", columns=keys, values="score")
    trends = (
        scores.loc[:, scores.nunique() > 1]
        .rank()
        .corrwith(scores.index.to_series().rank())
        .dropna()
    )
    drift = statistics.mean_of(trends)
    return drift.n > 1 and abs(drift.value) < 4 * drift.error


class _Rows:
    """A table with a row per run, or per run and step, whose columns have our names."""

    def __init__(
        self,
        table: pd.DataFrame,
        layout: Layout,
        extra_metrics: Sequence[str],
        their_names: dict[str, str],
    ) -> None:
        self.parameters = [name for name in layout.parameters if name in table]
        self.metrics = [
            one for one in dict.fromkeys([*layout.metrics, *extra_metrics]) if one in table
        ]
        _check_has_columns(table, layout, self.parameters, self.metrics)
        # MLflow gives a row to a run that only groups others.
        keys = [*self.parameters, *(["seed"] if "seed" in table else [])]
        table = table[table[[*keys, *self.metrics]].apply(is_filled).any(axis=1)] if keys else table

        self.notes: list[str] = []
        self.has_seeds, self.has_steps = "seed" in table, "step" in table
        self._seed_column = their_names.get("seed", "seed")
        typed = {
            name: as_parameter(table[name], layout.parameters[name]) for name in self.parameters
        }
        self.ours = pd.DataFrame(typed, table.index)
        if self.has_steps:
            self.ours["step"] = as_complete_numbers(table["step"])
        self.ours[self.metrics] = table[self.metrics].apply(as_numbers)
        self.others = table.drop(columns=[*self.ours.columns, "seed"], errors="ignore")
        self._label = find_column(self.others, (*column_names.RUN_IDS, *column_names.RUN_NAMES))
        self.ours["seed"] = as_labels(table["seed"]) if self.has_seeds else self._numbered_runs()
        if self.has_steps and not (self.has_seeds or self._label or layout.step):
            self.notes.append(
                f"each condition is taken for one run, whose steps {their_names['step']} counts: "
                "if each row is a run, give the table a column called seed"
            )

    @property
    def is_of_repeats(self) -> bool:
        return self.unit in ("seed", "run")

    @property
    def unit(self) -> str:
        if self.has_seeds and column_names.is_a(column_names.SEEDS, self._seed_column):
            return "seed"
        is_repeat = not self.has_seeds or column_names.labels_runs(self._seed_column)
        return "run" if is_repeat else self._seed_column

    def drop_retried_runs(self) -> None:
        """Of several attempts at one seed, the finished one counts."""
        runs = attempts = self._groups("seed")
        if not self.has_steps:
            attempts = pd.Series(range(len(runs)))
        elif self._label:
            attempts = runs.groupby([runs, as_text(self.others[self._label]).to_numpy()]).ngroup()
        self.ours["status"] = status.declared(self.others, attempts).to_numpy()
        self.others = self.others.drop(columns=status.COLUMNS, errors="ignore")
        has_failed = pd.Series(self.ours["status"].to_numpy() == "failed")
        is_retried = has_failed & ~has_failed.groupby(runs).transform("all")
        if not self.has_steps:  # one failure stands for several
            is_retried |= has_failed & runs.duplicated(keep="last")
        if is_retried.any():
            count = plural(attempts[is_retried].nunique(), "failed run")
            self.notes.append(f"a retry counts in place of {count}")
            self._keep(~is_retried)

    def drop_repeated_steps(self) -> None:
        """A resumed run logs some steps again, and the later values count."""
        keys = [*self.parameters, "seed", *(["step"] if self.has_steps else [])]
        is_twin = self.ours.duplicated(keys, keep=False).to_numpy()
        if self.has_steps and is_twin.any():  # a logger may give a step's metrics a row each
            has_value = self.ours[self.metrics].notna().reset_index(drop=True)
            counts = has_value.groupby(self._groups("seed", "step")).transform("sum")
            is_twin = (has_value & (counts > 1)).any(axis=1).to_numpy()
        if is_twin.any():
            named = [key for key in keys if self.has_seeds or key != "seed" or self._label]
            repeats.refuse_twins(self.ours.loc[is_twin, named], self.others[is_twin])
            count = plural(self._groups("seed")[is_twin].nunique(), "run")
            self.notes.append(f"steps come more than once in {count}, and the later values count")

    def check_for_mixed_settings(self, has_column_per_method: bool) -> None:
        """Refuse a condition whose runs may differ in a setting.

        Seeds that the conditions share were planned as repeats, so then only a known setting is
        refused. Without them, every column that differs must be known to be none.
        """
        runs, conditions = self._groups("seed"), self._groups()
        is_first = ~runs.duplicated().to_numpy()
        firsts, conditions = self.others[is_first], conditions[is_first]
        names = repeats.differing(firsts, conditions)
        if self.has_steps:  # what changes within a run was logged, and not set
            names = [one for one in names if not repeats.differing(self.others[[one]], runs)]
        for name in names if not self.has_seeds else ():
            if column_names.labels_runs(name) or column_names.is_a(column_names.BOOKKEEPING, name):
                refuse_summaries(firsts[name])
        names = [name for name in names if not repeats.cannot_be_setting(name, firsts[name])]
        unmeasured = [name for name in names if not repeats.may_be_measured(name, firsts[name])]

        is_shared = conditions.nunique() == 1 or self.ours["seed"][is_first].duplicated().any()
        if self.has_seeds and is_shared:
            names = [name for name in unmeasured if not column_names.labels_runs(name)]
            names = [name for name in names if not repeats.is_a_name(firsts[name])]
            refused = [
                one for one in names if column_names.is_parameter(one) and self.is_of_repeats
            ]
        else:
            names = unmeasured if has_column_per_method else names  # the others are methods too
            refused = names = [
                one for one in names if not repeats.labels_each(firsts[one], conditions)
            ]
        if refused:
            raise repeats.mixed_settings(refused, firsts)
        if names:
            self.notes.append(f"the runs of one condition also differ in {' and '.join(names)}")

    def check_for_steps(self) -> None:
        """Refuse rows that are the steps of a curve, though no column is known to count them."""
        is_numbered = self.ours["seed"].dtype.kind == "i"
        if self.has_steps or self.unit == "seed" or not is_numbered:
            return
        rows = self.ours.assign(_condition=self._groups().to_numpy())
        if not self.has_seeds and "file" in self.others:
            files = self.others["file"].groupby(rows["_condition"].to_numpy())
            if ((files.nunique() > 1) & (files.size() > files.nunique())).any():
                raise InputError(
                    "a condition has several files with several rows each, which may be its steps. "
                    "Name the column of steps with --step, or give one file per method."
                )
        scores = rows.pivot(index="seed", columns="_condition", values=self.metrics)
        if repeats.follow_each_other(scores) and (self.has_seeds or not repeats.is_sorted(scores)):
            order = f"along {self._seed_column}" if self.has_seeds else "from row to row"
            raise InputError(
                f"the scores drift {order}, as the steps of one run do, and independent runs do "
                "not. Name the column of steps with --step. If each row is a run of its own, give "
                "the table a column called seed."
            )

    def runs_and_curves(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        rows = self.ours.reset_index(drop=True).assign(run_id=self._groups("seed").astype(str))
        declared = rows.groupby("run_id")["status"].last()
        keys = ["run_id", *self.parameters, "seed"]
        if self.has_steps:
            rows = rows.sort_values("step", kind="stable")
        others = self.others.reset_index(drop=True).loc[rows.index]
        has_diverged = declared.index.isin(status.diverged(rows, self.metrics, others))

        steps = ["step"] if self.has_steps else []
        rows = rows.groupby([*keys, *steps], sort=False, as_index=False)[self.metrics].last()
        rows[self.metrics] = rows[self.metrics].replace([np.inf, -np.inf], np.nan)
        runs = rows.groupby(keys, sort=False, as_index=False)[self.metrics].last()
        ended = declared.mask(has_diverged & (declared == "ok"), "diverged")
        runs["status"] = runs["run_id"].map(ended)
        return runs, rows if self.has_steps else rows.iloc[:0][["run_id", "seed"]]

    def _numbered_runs(self) -> Any:
        """Number each condition's runs: its rows, or with steps its names, if it has any."""
        conditions = self._groups()
        if not self.has_steps:
            return conditions.groupby(conditions).cumcount().to_numpy()
        if not self._label:
            return 0
        labels = pd.Series(pd.factorize(as_text(self.others[self._label]))[0])
        return labels.groupby(conditions).rank("dense").to_numpy(int) - 1

    def _groups(self, *further: str) -> "pd.Series[int]":
        """Number the rows by their condition, and by these further columns."""
        if not (keys := [*self.parameters, *further]):
            return pd.Series(0, range(len(self.ours)))
        return self.ours.groupby(keys, sort=False).ngroup().reset_index(drop=True)

    def _keep(self, is_kept: "pd.Series[bool]") -> None:
        self.ours, self.others = self.ours[is_kept.to_numpy()], self.others[is_kept.to_numpy()]


def _check_has_columns(
    table: pd.DataFrame, layout: Layout, parameters: Sequence[str], metrics: Sequence[str]
) -> None:
    if not metrics:
        raise InputError(
            f"the table has none of the claims' metrics ({', '.join(layout.metrics)}). It has: "
            f"{list_columns(table)}."
        )
    absent = [name for name in layout.parameters if name not in parameters]
    keys = [name for name in (*parameters, "seed", "step") if name in table]
    if absent and ("seed" not in table or table.duplicated(keys).any()):
        message = f"the claims select by {absent[0]}, and the table has no such column."
        if column := find_column(table, column_names.RUN_NAMES):
            example = next(iter(layout.parameters[absent[0]]), "VALUE")
            message += (
                f" Nor does a name such as {table[column].iloc[0]!r} give it, as "
                f"'{absent[0]}={example}_seed0' would."
            )
        raise InputError(f"{message} It has: {list_columns(table)}.")
