"""Tells which runs of a table from elsewhere have failed or diverged."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replicate.verdicts.foreign.cells import as_text, is_filled

COLUMNS = ["status", "state"]
FINISHED = ("", "ok", "finished", "complete", "completed", "done", "success", "terminated")
UNFINISHED = ("failed", "fail", "error", "crashed", "killed", "running", "pruned", "timeout")


def declared(table: pd.DataFrame, run_ids: "pd.Series[int]") -> "pd.Series[str]":
    """Give each row its run's status, as the run's last row has it. Unknown words mean failed."""
    status = pd.Series("ok", table.index)
    for name in table.columns.intersection(COLUMNS):
        words = as_text(table[name]).str.lower().groupby(run_ids.to_numpy()).transform("last")
        if words[words != ""].isin([*FINISHED, *UNFINISHED, "diverged"]).any():
            status = status.mask(~words.isin(FINISHED).to_numpy(), "failed")
            status = status.mask((words == "diverged").to_numpy(), "diverged")
    return status


def rows_of_other_metrics(values: "pd.Series[float]", others: pd.DataFrame) -> NDArray[np.bool_]:
    """Mark the rows that a logger wrote for metrics that never share a row with these values."""
    has_value, is_others = values.notna().to_numpy(), np.zeros(len(values), bool)
    for _, column in others.items() if not has_value.all() else ():
        filled = is_filled(column).to_numpy()
        if not (filled & has_value).any():
            is_others |= filled
    return is_others


def diverged(rows: pd.DataFrame, metrics: Sequence[str], others: pd.DataFrame) -> set[str]:
    """Find the runs in which a metric ends infinite, or stops. The rows are in order of steps.

    `others` has the further columns of the same rows.
    """
    found = set()
    for name in metrics:
        last = rows[name].groupby(rows["run_id"]).last()
        found.update(last.index[np.isinf(last)])
        if "step" in rows and not np.isfinite(rows[name]).all():
            beside = pd.concat([others, rows[list(metrics)]], axis=1)
            own = rows[~rows_of_other_metrics(rows[name], beside)]
            steps = own.groupby(["run_id", "step"], sort=False, as_index=False)[[name]].last()
            found.update(_stopped(steps, np.isfinite(steps[name])))
    return found


def _stopped(rows: pd.DataFrame, has_value: "pd.Series[bool]") -> list[str]:
    """A gap is no stop if the run has come back from one as long, or if every run has it."""
    run_ids = rows["run_id"]
    seen = has_value.groupby(run_ids).cumsum()
    is_trailing = ~has_value & (seen > 0) & (seen == seen.groupby(run_ids).transform("max"))
    gaps = (~has_value & ~is_trailing & (seen > 0)).groupby([run_ids, seen]).sum()
    is_longest = is_trailing.groupby(run_ids).sum() > gaps.groupby(level=0).max()
    others_go_on = is_trailing & rows["step"].isin(rows["step"][has_value])
    has_stopped = is_longest & others_go_on.groupby(run_ids).any()
    return list(has_stopped.index[has_stopped])
