"""Turns a table from anywhere into runs and curves. The claims say what its columns are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from replicate.planning.claims import NOT_PARAMETERS, Claim, listed
from replicate.verdicts import foreign_status
from replicate.verdicts.table_file import NO_VALUE, as_numbers, as_text, bad_cell
from trainables.errors import InputError, plural

SUMMARIES = ("mean", "average", "avg", "median", "sd", "std", "stdev", "sem", "total", "sum")
OUR_COLUMNS = ("run_id", "seed", "status", "step")


@dataclass
class Layout:
    """The columns that the claims speak of."""

    parameters: dict[str, list[Any]]  # each with the values that the claims name
    metrics: list[str]
    seed: str
    step: str

    @classmethod
    def of(cls, claims: Sequence[Claim], by: Sequence[str], seed: str, step: str) -> "Layout":
        parameters: dict[str, list[Any]] = {name: [] for name in by}
        for claim in claims:
            for selector in claim.selectors.values():
                for name, values in selector.items():
                    parameters.setdefault(name, []).extend(listed(values))
            for name in claim.mean_over:
                parameters.setdefault(name, [])
            if claim.over:
                parameters.setdefault(claim.over, []).append(claim.at)
        metrics = [name for claim in claims for name in (*claim.metrics, *claim.at_least)]
        parameters = {
            key: values for key, values in parameters.items() if key not in NOT_PARAMETERS
        }
        if taken := [
            name for name in (*parameters, *metrics) if name in (*OUR_COLUMNS, seed, step)
        ]:
            raise InputError(
                f"a claim cannot select by {taken[0]}, or measure it. Rename the column."
            )
        return cls(parameters, list(dict.fromkeys(metrics)), seed, step)

    @property
    def expected(self) -> list[str]:
        """The names that a header may hold. With one column per method, those are values."""
        values = [str(value) for values in self.parameters.values() for value in values]
        return [self.seed, self.step, *self.parameters, *self.metrics, *values]


@dataclass
class Converted:
    """A table in the shape of a study's."""

    runs: pd.DataFrame
    curves: pd.DataFrame
    parameters: dict[str, list[Any]]  # each with its values, in the table's order
    notes: list[str] = field(default_factory=list)


def convert(table: pd.DataFrame, layout: Layout, extra_metrics: Sequence[str] = ()) -> Converted:
    if set(table.index.names) - {None, "line"}:  # as after a groupby or a pivot
        table = table.reset_index()
    elif not table.index.is_unique:  # as after a concat
        table = table.reset_index(drop=True)
    if table.empty:
        raise InputError("the table has no rows.")
    table, notes = _one_row_per_run(_with_our_names(table, layout), layout)

    names = [name for name in layout.parameters if name in table]
    metrics = [name for name in dict.fromkeys([*layout.metrics, *extra_metrics]) if name in table]
    if "seed" not in table:
        raise InputError(
            f"the table has no column {layout.seed}. Name the one that tells a condition's runs "
            f"apart with --seed. It has: {_names(table)}."
        )
    if not metrics:
        raise InputError(
            f"the table has none of the claims' metrics ({', '.join(layout.metrics)}). It has: "
            f"{_names(table)}."
        )
    rows = pd.DataFrame(
        {name: _parameter(table[name], layout.parameters[name]) for name in names},
        index=table.index,
    )
    rows["seed"] = _labels(table["seed"])
    if "step" in table:
        rows["step"] = _whole_if_possible(_complete(table["step"], as_numbers(table["step"])))
    keys = list(rows.columns)
    rows[metrics] = table[metrics].apply(as_numbers)
    _refuse_twins(rows, keys, table, layout)
    rows["run_id"] = rows.groupby([*names, "seed"], sort=False).ngroup().astype(str)
    for name in foreign_status.COLUMNS:
        if name in table and name not in rows:
            rows[name] = table[name]

    parameters = {name: rows[name].drop_duplicates().tolist() for name in names}
    return Converted(*_runs_and_curves(rows, keys, metrics), parameters, notes + _on_steps(rows))


def _runs_and_curves(
    rows: pd.DataFrame, keys: list[str], metrics: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if "step" in keys:
        rows = rows.sort_values("step", kind="stable")
    status = foreign_status.declared(rows.drop(columns=[*keys, *metrics]), rows["run_id"])
    # A logger may give a step's metrics a row each.
    rows = rows.groupby(["run_id", *keys], sort=False, as_index=False)[metrics].last()
    has_diverged = status.index.isin(foreign_status.diverged(rows, metrics))
    rows[metrics] = rows[metrics].replace([np.inf, -np.inf], np.nan)
    runs = rows.groupby("run_id", sort=False, as_index=False).last()
    runs["status"] = runs["run_id"].map(status.mask(has_diverged & (status == "ok"), "diverged"))
    if "step" in keys:
        return runs.drop(columns="step"), rows
    return runs, rows.iloc[:0][["run_id", "seed"]]


def _on_steps(rows: pd.DataFrame) -> list[str]:
    if "step" in rows and (ends := rows.groupby("run_id")["step"].max()).nunique() > 1:
        return [f"runs end at different steps, from {ends.min():g} to {ends.max():g}"]
    return []


def _with_our_names(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Spell the columns as the claims do, whatever their letter case."""
    wanted = {name: name for name in (*foreign_status.COLUMNS, *layout.parameters, *layout.metrics)}
    wanted |= {layout.seed: "seed", layout.step: "step"}
    columns = [str(name).strip() for name in table.columns]
    renamed = [f"{name} (unused)" if name in ("seed", "step") else name for name in columns]
    for name, ours in wanted.items():
        matches = [n for n, column in enumerate(columns) if column == name] or [
            n for n, column in enumerate(columns) if column.lower() == name.lower()
        ]
        if len(matches) > 1:
            raise InputError(f"the table has the column {name} twice.")
        if matches:
            renamed[matches[0]] = ours
        elif name != ours:
            raise InputError(f"the table has no column {name}. It has: {', '.join(columns)}.")
    return table.set_axis(renamed, axis=1)


def _one_row_per_run(table: pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, list[str]]:
    """Reshape a table that has one column per method, where the claims select among them."""
    columns = {name.lower(): name for name in table.columns}
    for name, values in layout.parameters.items():
        methods = {
            columns[key]: value for value in values if (key := str(value).lower()) in columns
        }
        if name in table or not methods:
            continue
        if len(layout.metrics) > 1:
            raise InputError(
                f"the table has one column per {name}, and so holds one metric, but the claims "
                f"name {' and '.join(layout.metrics)}."
            )
        shared = table.drop(columns=list(methods))
        if "seed" not in shared:
            shared["seed"] = _rows_as_seeds(shared, layout)
        parts = [
            shared.assign(**{name: value, layout.metrics[0]: table[column]})[
                ~as_text(table[column]).str.lower().isin(NO_VALUE)
            ]
            for column, value in methods.items()
        ]
        long = pd.concat(parts)
        empty = len(table) * len(methods) - len(long)
        return long, [f"{plural(empty, 'empty cell')} taken for no run"] if empty else []
    if "seed" not in table and not table.columns.intersection([*layout.parameters, "step"]).size:
        table = table.assign(seed=_rows_as_seeds(table, layout))  # columns are compared as metrics
    return table, []


def _rows_as_seeds(table: pd.DataFrame, layout: Layout) -> "pd.Series[int]":
    """Number each condition's rows, unless a column shows that they may be other than seeds."""
    if "step" in table:
        return pd.Series(0, table.index)
    named = [name for name in layout.parameters if name in table]
    for name, column in table.drop(columns=[*named, *layout.metrics], errors="ignore").items():
        text = as_text(column)
        is_score = text.str.fullmatch(r"[-+]?\d*[.,]\d*[1-9].*").any()
        is_index = name in ("", "Unnamed: 0")
        if text.nunique() > 1 and not (is_score or is_index or name in foreign_status.COLUMNS):
            raise InputError(
                f"the table has no column {layout.seed}, and its rows differ in "
                + _with_advice(str(name))
            )
    if named:
        return table.groupby(named, dropna=False).cumcount()
    return pd.Series(range(len(table)), table.index)


def _parameter(column: "pd.Series[Any]", named: Sequence[Any]) -> "pd.Series[Any]":
    """Give a column the type of the values that the claims name in it."""
    if named and all(isinstance(value, bool) for value in named):
        return _complete(column, as_numbers(column)).astype(bool)
    if named and not any(isinstance(value, str) for value in named):
        return _whole_if_possible(_complete(column, as_numbers(column)))
    text = as_text(column)
    if any(not isinstance(value, str) for value in named):
        raise InputError(
            f"the claims name both text and numbers for {column.name}. Quote them all."
        )
    spellings = text.drop_duplicates()
    if (is_twin := spellings.str.lower().duplicated()).any():
        raise bad_cell(spellings, is_twin, "but has other capitals above")
    return text


def _labels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    text = as_text(column)
    _complete(column, text.mask(text == ""))
    if (is_summary := text.str.lower().isin(SUMMARIES)).any():
        raise bad_cell(column, is_summary, "which looks like a summary of runs. Remove that row")
    numbers = pd.to_numeric(text, errors="coerce")
    is_whole = numbers.notna().all() and (numbers % 1 == 0).all() and numbers.abs().max() < 2**53
    return numbers.astype(int) if is_whole else text


def _complete(column: "pd.Series[Any]", values: "pd.Series[Any]") -> "pd.Series[Any]":
    if values.isna().any():
        raise bad_cell(column, values.isna(), "but every row needs a value there")
    return values


def _whole_if_possible(numbers: "pd.Series[float]") -> "pd.Series[Any]":
    return numbers.astype(int) if ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all() else numbers


def _refuse_twins(rows: pd.DataFrame, keys: list[str], table: pd.DataFrame, layout: Layout) -> None:
    """Refuse rows that the claims cannot tell apart, and name a column that can."""
    is_twin = rows.duplicated(keys, keep=False)
    if "step" in keys and is_twin.any():  # unless they hold different metrics
        is_twin = rows.groupby(keys).transform("count").max(axis=1) > 1
    if not is_twin.any():
        return
    if absent := [name for name in layout.parameters if name not in table]:
        raise InputError(
            f"the claims select by {absent[0]}, and the table has no such column. It has: "
            f"{_names(table)}."
        )
    twins, others = rows.loc[is_twin, keys], table[is_twin].drop(columns=list(rows)).astype(str)
    group = twins.groupby(keys, sort=False).ngroup().to_numpy()
    differing = [
        (column.nunique(), str(name))
        for name, column in others.items()
        if column.groupby(group).nunique().max() > 1
    ]
    first = twins[group == 0]
    place = f"{table.index.name or 'row'}s {first.index[0]} and {first.index[1]}"
    same = f"{place} have the same {_names(twins)}"
    if not differing:
        raise InputError(f"{same}, and no other column tells them apart. Remove one of them.")
    raise InputError(f"{same}, and differ in {_with_advice(min(differing)[1])}")


def _with_advice(name: str) -> str:
    return (
        f"{name}. If that is a step, use --step {name}, and if it labels a condition's runs, "
        f'--seed {name}. Otherwise judge each value apart with by = ["{name}"] above the claims, '
        "or name it in their mean_over."
    )


def _names(table: pd.DataFrame) -> str:
    return ", ".join(map(str, table.columns))
