"""Means over seeds, with their intervals."""

from collections.abc import Sequence

import pandas as pd
from scipy import special

from replicate.reporting.text_tables import number_format
from replicate.verdicts.parts import name_units
from replicate.verdicts.statistics import ALPHA

CONFIDENCE = 1 - 2 * ALPHA
REPEAT = "search_repeat"
MIN_SEEDS = 3  # from two, an interval is 13 standard errors wide each way


def mean_over_seeds(table: pd.DataFrame, by: Sequence[str], metric: str) -> pd.DataFrame:
    """Give each group's `mean`, `n`, and t-interval's `margin`, which is NaN for too few.

    After several searches, `n` counts those, and each stands for the mean of its winner's seeds.
    """
    if counts_searches := REPEAT in table and table[REPEAT].nunique() > 1:
        table = table.groupby([*by, REPEAT])[[metric]].mean().reset_index()
    summary = table.groupby(list(by))[metric].agg(mean="mean", sem="sem", n="count")
    summary["margin"] = special.stdtrit(summary["n"] - 1, (1 + CONFIDENCE) / 2) * summary["sem"]
    summary["margin"] = summary["margin"].where(summary["n"] >= MIN_SEEDS)
    return summary.reset_index().assign(counts_searches=counts_searches)


def describe_seeds(summary: pd.DataFrame, unit: str = "seed") -> str:
    """`unit` is what a table from elsewhere has in place of seeds."""
    fewest, most = summary["n"].min(), summary["n"].max()
    units = name_units("search" if summary["counts_searches"].any() else unit)
    if most < MIN_SEEDS:
        return f"{units.capitalize()}: {most}, too few for intervals."
    count = f"{most}" if fewest == most else f"{fewest} to {most}"
    return f"Means of {count} {units} with {CONFIDENCE:.0%} t-intervals over {units}."


def format_mean(summary: pd.DataFrame, style: str = "") -> list[str]:
    style = style or number_format(summary["mean"], summary["margin"])
    cells = []
    for mean, margin in zip(summary["mean"], summary["margin"], strict=True):
        interval = "" if pd.isna(margin) else f" ±{margin:{style}}"
        cells.append("-" if pd.isna(mean) else f"{mean:{style}}{interval}")
    return cells
