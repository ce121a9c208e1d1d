"""The tests. Each takes one value a seed, and is one-sided at ALPHA."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.power import TTestPower
from statsmodels.stats.weightstats import DescrStatsW

ALPHA = 0.05
POWER = 0.8
MCNEMAR_LEVEL = 0.01
SMALLEST_EFFECT = 0.01  # in standard deviations; it would take over 60,000 seeds
ROUNDING = 1e-10


@dataclass(frozen=True)
class Finding:
    n: int
    estimate: float | None = None
    interval: tuple[float, float] | None = None
    p_for: float = 1.0
    p_against: float = 1.0
    # How far the estimate lies on each side of the claim's bound, in standard deviations.
    effect_for: float = 0.0
    effect_against: float = 0.0
    remark: str = ""


def mean_within(values: ArrayLike, lower: float = -math.inf, upper: float = math.inf) -> Finding:
    """Whether the mean lies between the bounds: a t-test at one, and TOST at two."""
    sample = np.asarray(values, float)
    n = len(sample)
    if n < 2:
        return Finding(n, float(sample[0]) if n else None, remark="a test needs two seeds")
    mean, deviation = float(sample.mean()), float(sample.std(ddof=1))
    inside = min(mean - lower, upper - mean)
    if deviation <= ROUNDING * abs(mean):  # no t-test; the sign test still applies
        if abs(inside) <= ROUNDING * abs(mean):
            return Finding(n, mean, (mean, mean), remark="equal in every seed")
        p = float(stats.binomtest(n, n, alternative="greater").pvalue)
        sides = (p, 1.0, 1.0, -1.0) if inside > 0 else (1.0, p, -1.0, 1.0)
        return Finding(n, mean, (mean, mean), *sides, remark="the same in every seed: a sign test")
    summary = DescrStatsW(sample)
    low, high = summary.tconfint_mean(alpha=2 * ALPHA)
    above, below = summary.ttest_mean(lower, "larger")[1], summary.ttest_mean(upper, "smaller")[1]
    under, over = summary.ttest_mean(lower, "smaller")[1], summary.ttest_mean(upper, "larger")[1]
    effect = inside / deviation
    return Finding(n, mean, (low, high), max(above, below), min(under, over), effect, -effect)


def spread_difference(a: ArrayLike, b: ArrayLike) -> ArrayLike:
    """Of absolute deviations from the median, which unlike an F-test withstands skew."""
    first, second = (
        abs(side - side.median()) for side in (pd.Series(np.asarray(a)), pd.Series(np.asarray(b)))
    )
    return np.asarray(second - first)


def mcnemar_favours(a: ArrayLike, b: ArrayLike) -> bool:
    """Whether one run's items are right significantly more often in `a` than in `b`."""
    first, second = np.asarray(a, bool), np.asarray(b, bool)
    only_a, only_b = int((first & ~second).sum()), int((~first & second).sum())
    return only_a > only_b and mcnemar([[0, only_a], [only_b, 0]]).pvalue < MCNEMAR_LEVEL


def mostly(outcomes: ArrayLike) -> Finding:
    """Whether more than half of all seeds would say yes."""
    sample = np.asarray(outcomes, bool)
    hits, n = int(sample.sum()), len(sample)
    if not n:
        return Finding(0, remark="a test needs two seeds")
    low, high = stats.binomtest(hits, n).proportion_ci(1 - 2 * ALPHA)
    p_for, p_against = (
        stats.binomtest(hits, n, alternative=way).pvalue for way in ("greater", "less")
    )
    effect = 2 * hits / n - 1
    return Finding(n, hits / n, (low, high), p_for, p_against, effect, -effect)


def seeds_to_settle(effect: float, n: int, alpha: float) -> int | None:
    """For POWER, if the true effect is the estimated one."""
    if effect < SMALLEST_EFFECT:
        return None
    with warnings.catch_warnings(action="ignore"):
        if not TTestPower().power(effect, n + 1, alpha, alternative="larger") < POWER:
            return n + 1
        needed = TTestPower().solve_power(effect, alpha=alpha, power=POWER, alternative="larger")
    return max(n + 1, math.ceil(float(np.ravel(needed)[0])))
