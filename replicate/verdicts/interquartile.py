"""The interquartile mean of runs on several tasks, and its standard error.

Its luck is that of the scores clipped to the quartiles (Tukey and McLaughlin 1963), task by task.
A t-interval then allows for few seeds, which the percentile bootstrap does not.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from replicate.verdicts.statistics import Mean, mean_of, shared_luck, sum_of_independent

LEVEL_FOR_SHARED_LUCK = 0.05


def interquartile_mean(table: pd.DataFrame) -> float:
    """Average the middle half of all cells, with SciPy's rule for the ends."""
    ordered = np.sort(table.to_numpy().ravel())
    cut = len(ordered) // 4
    return float(ordered[cut : len(ordered) - cut].mean()) if len(ordered) else math.nan


def pseudo_values(table: pd.DataFrame) -> pd.DataFrame:
    """Give seeds × tasks whose mean is the interquartile mean, and whose spread is its luck."""
    if table.empty:
        return table
    ordered = np.sort(table.to_numpy().ravel())
    cut = len(ordered) // 4
    clipped = table.clip(ordered[cut], ordered[-1 - cut]) * len(ordered) / (len(ordered) - 2 * cut)
    return clipped + float(interquartile_mean(table) - clipped.to_numpy().mean())


def stratified_mean(table: pd.DataFrame) -> Mean:
    """Average seeds × tasks. Each task has its own luck, unless the seeds are seen to share it."""
    if shared_luck(table.to_numpy(float))[1] < LEVEL_FOR_SHARED_LUCK:
        return mean_of(table.mean(axis=1))
    columns = table.to_numpy().T / max(table.shape[1], 1)
    return sum_of_independent(list(map(mean_of, columns))) if len(table) else Mean(math.nan, 0)


def probability_of_improvement(tables: Sequence[pd.DataFrame], sign: int) -> float:
    """How often a run of the first side beats one of the second on a task. Ties count half."""
    first, second = (table.to_numpy() for table in tables)
    return float((np.sign(sign * (first[:, None] - second[None])).mean() + 1) / 2)
