"""Tells which runs of a table from elsewhere have failed or diverged."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from replicate.verdicts.table_file import as_text

COLUMNS = ["status", "state"]
FINISHED = ("", "ok", "finished", "complete", "completed", "done", "success", "terminated")
UNFINISHED = ("failed", "fail", "error", "crashed", "killed", "running", "pruned", "timeout")


def declared(table: pd.DataFrame, run_ids: "pd.Series[str]") -> "pd.Series[str]":
    """Return each run's status as its last row gives it. A word that is not known means failed."""
    status = pd.Series("ok", run_ids.unique())
    for name in table.columns.intersection(COLUMNS):
        words = as_text(table[name]).str.lower().groupby(run_ids.to_numpy()).last()
        if words[words != ""].isin([*FINISHED, *UNFINISHED, "diverged"]).any():
            status = status.mask(~words.isin(FINISHED), "failed")
            status = status.mask(words == "diverged", "diverged")
    return status


def diverged(rows: pd.DataFrame, metrics: Sequence[str]) -> set[str]:
    """Find the runs in which a metric ends infinite, or stops. The rows are in order of steps."""
    found = set()
    for name in metrics:
        last = rows[name].groupby(rows["run_id"]).last()
        found.update(last.index[np.isinf(last)])
        if "step" in rows:
            found.update(_stopped(rows, np.isfinite(rows[name])))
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
