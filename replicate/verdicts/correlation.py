"""Pearson's correlation over runs, with the jackknife's interval on Fisher's scale."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from replicate.verdicts import statistics
from replicate.verdicts.statistics import ROUNDING, Finding, Floats, Interval, Mean

NEARLY_ONE = 1 - 1e-12
FEWEST_UNITS = 5


def correlates(points: pd.DataFrame, least: float, sign: int) -> Finding:
    """Test the columns `a` and `b`. Rows with one `unit` share their luck, and leave together."""
    positions, units = pd.factorize(points["unit"])
    bounds, n = ((least, math.inf) if sign > 0 else (-math.inf, -least)), len(units)
    a, b = (_standardised(points[name].to_numpy(float)) for name in "ab")
    sums = np.array([np.bincount(positions, one) for one in (a * 0 + 1, a, b, a * a, b * b, a * b)])
    whole = float(_fishers_z(sums.sum(axis=1)))
    left_out = _fishers_z(sums.sum(axis=1, keepdims=True) - sums)
    # On this scale, a correlation has three degrees of freedom fewer than it has points.
    error = math.sqrt((n - 1) * left_out.var() * (n - 1) / (n - 3))
    low, high = (math.atanh(end) if math.isfinite(end) else end for end in bounds)
    on_z = statistics.within(Mean(whole, n, error, n - 3), (low, high), scale=1)

    def interval(alpha: float) -> Interval | None:
        ends = on_z.interval(alpha)
        return ends and (math.tanh(ends[0]), math.tanh(ends[1]))

    r = math.tanh(whole)
    remark = on_z.remark if a.any() and b.any() else "one side is constant, which counts as 0"
    mean = Mean(r, n, error * (1 - r**2), n - 3)
    return replace(on_z, mean=mean, bounds=bounds, interval=interval, remark=remark)


def _standardised(values: Floats) -> Floats:
    is_constant = np.ptp(values) <= ROUNDING * np.abs(values).max()
    return values * 0 if is_constant else (values - values.mean()) / values.std()


def _fishers_z(sums: Floats) -> Floats:
    count, a, b, aa, bb, ab = sums
    spreads = np.maximum((aa - a**2 / count) * (bb - b**2 / count), 0) ** 0.5
    r = np.where(spreads > 1e-6, (ab - a * b / count) / np.maximum(spreads, 1e-6), 0)
    z: Floats = np.arctanh(np.clip(r, -NEARLY_ONE, NEARLY_ONE))
    return z
