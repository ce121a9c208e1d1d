"""Checks that a condition's rows are repeated runs, and not its steps or other settings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from replicate.verdicts.foreign import column_names
from replicate.verdicts.foreign.cells import as_text, is_filled, loosely_as_numbers
from trainables.errors import InputError

# In standard deviations. Independent runs pass it in one table of 2,000.
SERIAL_DEPENDENCE = 3.3


def cannot_be_setting(name: str, column: "pd.Series[Any]") -> bool:
    """Whether the name shows a score, a step, a time or the like."""
    if column_names.PARAMETER_PREFIX.match(name.lower()):
        return False
    if column_names.is_a(column_names.SCORES, name):
        return bool(_numbers(column).notna().all())  # and not the name of a loss
    is_metric = column_names.METRIC_PREFIX.match(name.lower()) or column_names.counts_steps(name)
    return bool(is_metric) or column_names.is_a(column_names.BOOKKEEPING, name)


def may_be_measured(name: str, column: "pd.Series[Any]") -> bool:
    """Whether it has fractions as a score does, under a name that is not known as a setting's."""
    numbers = _numbers(column)
    return bool(numbers.notna().all() and (numbers % 1).any()) and not column_names.is_parameter(
        name
    )


def is_a_name(column: "pd.Series[Any]") -> bool:
    """Whether each run has a text of its own there, such as a folder."""
    return as_text(column).is_unique and bool(loosely_as_numbers(column).isna().all())


def labels_each(column: "pd.Series[Any]", conditions: "pd.Series[int]") -> bool:
    """Whether it is a label, and no two runs of one condition have the same."""
    pairs = pd.DataFrame({"label": as_text(column).to_numpy(), "condition": conditions.to_numpy()})
    return column_names.labels_runs(str(column.name)) and not pairs.duplicated().any()


def _numbers(column: "pd.Series[Any]") -> "pd.Series[float]":
    return loosely_as_numbers(column[is_filled(column).to_numpy()])


def differing(others: pd.DataFrame, groups: "pd.Series[int]") -> list[str]:
    """Name the columns that have several values within any group of rows."""
    counts = others.apply(as_text).groupby(groups.to_numpy()).nunique().max()
    return [str(name) for name in others.columns if counts[name] > 1]


def mixed_settings(names: Sequence[str], table: pd.DataFrame) -> InputError:
    def shown(name: str) -> str:
        values = as_text(table[name]).unique()
        return f"{name} ({', '.join(values[:3])}{', …' if len(values) > 3 else ''})"

    listed = ", ".join(f'"{name}"' for name in names)
    advice = (
        "A setting is no repeat: judge its values apart with by = [...] above the claims, or name "
        "it in their where, mean_over or best_over. Name a column of steps with --step. If there "
        f"is no setting among these, write ignore = [{listed}]."
    )
    if len(names) == 1 and column_names.is_a(column_names.FOLDS, names[0]):
        advice = f"To pair the conditions by it, use --seed {names[0]}."
    columns = " and ".join(map(shown, names[:6])) + (" and more" if names[6:] else "")
    return InputError(f"the runs of one condition differ in {columns}. {advice}")


def refuse_twins(twins: pd.DataFrame, others: pd.DataFrame) -> None:
    """Refuse rows with equal keys, unless they can be the steps of a run that was resumed.

    `twins` has the keys of those rows, and `others` their further columns.
    """
    group = twins.groupby(list(twins.columns), sort=False).ngroup()
    names = differing(others, group)
    labels = [name for name in names if column_names.labels_runs(name)]
    if settings := [
        name
        for name in names
        if name not in labels
        and not (cannot_be_setting(name, others[name]) or may_be_measured(name, others[name]))
    ]:
        raise mixed_settings(settings, others)
    if {"step", "seed"} <= set(twins.columns) and not labels:
        return
    first, second = twins.index[(group == 0).to_numpy()][:2]
    keys = ", ".join(twins.columns)
    same = f"{twins.index.name or 'row'}s {first} and {second} have the same {keys}"
    if "seed" not in twins and labels:
        raise InputError(f"{same}. If {labels[0]} tells the runs apart, use --seed {labels[0]}.")
    if "seed" not in twins:
        raise InputError(
            f"{same}. If they are different runs, give the table a column called seed."
        )
    if not names:
        raise InputError(f"{same}, and no other column tells them apart. Remove one of them.")
    raise InputError(
        f"{same}, and differ in {', '.join(names[:5])}. If one is a rerun, remove the other. "
        "Otherwise name the column of steps with --step, or a setting with by = [...] above the "
        "claims."
    )


def follow_each_other(scores: pd.DataFrame) -> bool:
    """Whether each row's scores are like those of the row before, as a curve's are.

    This is the rank version of von Neumann's test (Bartels 1982), on the columns' mean rank.
    """
    ranks = scores.rank(pct=True).mean(axis=1).dropna().rank().to_numpy()
    if (n := len(ranks)) < 3 or not np.ptp(ranks):
        return False
    ratio = (np.diff(ranks) ** 2).sum() / (n * ranks.var())
    return bool((2 - ratio) / math.sqrt(20 / (5 * n + 7)) > SERIAL_DEPENDENCE)


def is_sorted(scores: pd.DataFrame) -> bool:
    columns = [column.dropna() for _, column in scores.items() if column.nunique() > 1]
    return any(one.is_monotonic_increasing or one.is_monotonic_decreasing for one in columns)
