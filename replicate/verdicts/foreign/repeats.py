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


def looks_like_setting(name: str, column: "pd.Series[Any]") -> bool:
    """Tell a setting from a score, a time or a run's label, by its name and else by its values."""
    if column_names.labels_runs(name) or column_names.counts_steps(name):
        return False
    values = as_text(column)[is_filled(column).to_numpy()]
    numbers = loosely_as_numbers(values)
    is_numeric, is_repeated = numbers.notna().all(), values.duplicated().any()
    if column_names.is_bookkeeping(name) and not is_numeric:
        return False
    if column_names.is_parameter(name):  # though a path or the like may be each run's own
        return bool(is_numeric or is_repeated or name.lower() in column_names.USUAL_SETTINGS)
    if not is_numeric:
        return bool(is_repeated)
    if column_names.is_bookkeeping(name) or column_names.is_score(name):
        return False
    if (numbers % 1 == 0).all():
        return 3 * numbers.nunique() <= 2 * len(numbers)
    once = numbers[~numbers.index.duplicated()]  # a column per method has repeated every line
    return 3 * once.nunique() <= len(once)


def differing(others: pd.DataFrame, groups: "pd.Series[int]") -> list[str]:
    """Name the columns that have several values within any group of rows."""
    counts = others.apply(as_text).groupby(groups.to_numpy()).nunique().max()
    return [str(name) for name in others.columns if counts[name] > 1]


def mixed_settings(names: Sequence[str], table: pd.DataFrame) -> InputError:
    def shown(name: str) -> str:
        values = as_text(table[name]).unique()
        return f"{name} ({', '.join(values[:3])}{', …' if len(values) > 3 else ''})"

    listed = ", ".join(f'"{name}"' for name in names)
    return InputError(
        f"the runs of one condition differ in {' and '.join(map(shown, names))}, so they are no "
        f"repeats of it. Judge each value apart with by = [{listed}] above the claims, or name it "
        f"in their where, mean_over or best_over. If it is no setting, write ignore = [{listed}]."
    )


def refuse_twins(twins: pd.DataFrame, others: pd.DataFrame) -> None:
    """Refuse rows with equal keys, unless they can be the steps of a run that was resumed.

    `twins` has the keys of those rows, and `others` their further columns.
    """
    group = twins.groupby(list(twins.columns), sort=False).ngroup()
    names = differing(others, group)
    if settings := [name for name in names if looks_like_setting(name, others[name])]:
        raise mixed_settings(settings, others)
    steps = [name for name in names if column_names.counts_steps(name)]
    labels = [name for name in names if column_names.labels_runs(name)]
    if "step" in twins and not labels:
        return
    first, second = twins.index[(group == 0).to_numpy()][:2]
    keys = ", ".join(twins.columns)
    same = f"{twins.index.name or 'row'}s {first} and {second} have the same {keys}"
    if "seed" not in twins:
        raise InputError(f"{same}. If {labels[0]} tells the runs apart, use --seed {labels[0]}.")
    if steps and "step" not in twins:
        raise InputError(f"{same}. If {steps[0]} counts their steps, use --step {steps[0]}.")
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
