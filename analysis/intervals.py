"""Means over seeds, with their intervals."""

from collections.abc import Sequence

import pandas as pd
from scipy import stats

CONFIDENCE = 0.95


def mean_over_seeds(table: pd.DataFrame, by: Sequence[str], metric: str) -> pd.DataFrame:
    """One row a group: `mean`, `n`, and the t-interval's `margin`, which is NaN for one seed."""
    summary = table.groupby(list(by))[metric].agg(mean="mean", sem="sem", n="count")
    summary["margin"] = stats.t.ppf((1 + CONFIDENCE) / 2, summary["n"] - 1) * summary["sem"]
    return summary.reset_index()


def describe_seeds(summary: pd.DataFrame) -> str:
    fewest, most = summary["n"].min(), summary["n"].max()
    if most == 1:
        return "One seed, so no intervals."
    count = f"{most}" if fewest == most else f"{fewest} to {most}"
    return f"Means of {count} seeds with {CONFIDENCE:.0%} t-intervals over seeds."
