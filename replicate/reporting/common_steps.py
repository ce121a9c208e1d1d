"""Puts curves whose seeds report at different steps on the same ones, so that a mean has all."""

import numpy as np
import pandas as pd

MAX_STEPS = 200
RESAMPLED = (
    "Seeds report at different steps, so each is averaged within equal intervals, interpolated "
    "where it has no value, and drawn only as far as all seeds reach."
)
SHORTENED = "Some seeds end before others, and a curve is drawn as far as all of them reach."
APART = "Some seeds share no range of steps, and a point may come from a single one."


def on_common_steps(curves: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Take the columns `run`, `step` and `y`. Return the same, and a note if they were changed."""
    runs = curves.groupby("run", observed=True, sort=False)
    is_shared = curves.groupby("step")["y"].transform("size") >= runs.ngroups
    if is_shared.all():
        return curves, ""
    first, last = runs["step"].min().max(), runs["step"].max().min()
    if first > last:
        return curves, APART
    is_within = curves["step"].between(first, last)
    if is_shared[is_within].all():
        return curves[is_within], SHORTENED

    count = int(np.clip(is_within.sum() // runs.ngroups, 2, MAX_STEPS))
    common = np.linspace(first, last, count)
    pieces = []
    for _, run in runs:
        nearest = np.rint((run["step"] - first) / (common[1] - common[0] or 1))
        means = run[["step", "y"]].groupby(nearest).mean()
        values = np.interp(common, means["step"], means["y"])
        pieces.append(run.iloc[[0] * count].assign(step=common, y=values))
    return pd.concat(pieces), RESAMPLED
