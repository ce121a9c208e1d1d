"""Estimates from one value per seed, and their tests. Each test is one-sided."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special  # scipy.stats and scipy.optimize would take a second to import

ALPHA = 0.025  # per side, so that a test agrees with a 95% interval
POWER = 0.8
MCNEMAR_LEVEL = 0.01
ROUNDING = 1e-10  # relative to the values compared
BADLY_SKEWED = 1.5  # which normal scores pass in under 1% of samples
BISECTIONS = 40

Floats = NDArray[np.float64]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Mean:
    """A mean over seeds, with its standard error and that error's degrees of freedom."""

    value: float
    n: int
    error: float = math.nan  # with fewer than two seeds
    df: float = 0
    error_from_items: float = 0  # the part that more seeds would not shrink
    over_seeds: "Mean | None" = None  # the same without that part

    @property
    def is_dominated_by_items(self) -> bool:
        return self.error_from_items**2 > self.error**2 / 2


@dataclass(frozen=True)
class Finding:
    """An estimate, and the evidence that the truth lies between two bounds or outside them."""

    mean: Mean
    bounds: Interval
    p_for: float = 1.0
    p_against: float = 1.0
    # Takes the error rate on each side. The interval excludes a bound when a p is below that rate.
    interval: Callable[[float], Interval | None] = lambda _alpha: None
    remark: str = ""

    def slack(self, alpha: float) -> float:
        """Measure how far inside the bounds the interval lies."""
        low, high = self.interval(alpha) or (self.mean.value, self.mean.value)
        return min(low - self.bounds[0], self.bounds[1] - high)

    @property
    def sides(self) -> int:
        """The number of bounds, each of which the truth could lie beyond."""
        return sum(map(math.isfinite, self.bounds))


def mean_of(values: ArrayLike) -> Mean:
    sample = np.asarray(values, float)
    n = len(sample)
    if n < 2:
        return Mean(float(sample[0]) if n else math.nan, n)
    return Mean(float(sample.mean()), n, float(sample.std(ddof=1) / math.sqrt(n)), n - 1)


def sum_of_independent(means: Sequence[Mean]) -> Mean:
    """Add means from different runs, with Welch's degrees of freedom."""
    value, n = sum(mean.value for mean in means), min(mean.n for mean in means)
    if n < 2:
        return Mean(value, n)
    error = math.hypot(*(mean.error for mean in means))
    df = 1 / sum((mean.error / error) ** 4 / mean.df for mean in means) if error else n - 1
    return Mean(value, n, error, df)


def within(mean: Mean, bounds: Interval, scale: float = 0) -> Finding:
    """Test whether a mean lies between the bounds. `scale` is the size of the values compared."""
    lower, upper = bounds
    if mean.n < 2:
        return Finding(mean, bounds)
    inside, rounding = min(mean.value - lower, upper - mean.value), ROUNDING * scale
    if mean.error > rounding:
        # With few seeds, the items' degrees of freedom could make their interval the narrower.
        means = [one for one in (mean, mean.over_seeds) if one and one.error > rounding]
        errors, df = np.array([(one.error, one.df) for one in means]).T

        def t_interval(alpha: float) -> Interval:
            margin = float((special.stdtrit(df, 1 - alpha) * errors).max())
            return mean.value - margin, mean.value + margin

        t = inside / errors
        p_for, p_against = special.stdtr(df, [-t, t]).max(axis=1)
        return Finding(mean, bounds, p_for, p_against, t_interval)
    if abs(inside) <= rounding:
        return Finding(mean, bounds, remark="at the bound in every seed")

    # Without a spread there is no t-test, but the sign test applies.
    p = 0.5**mean.n
    p_for, p_against = (p, 1.0) if inside > 0 else (1.0, p)

    def point(alpha: float) -> Interval | None:
        return (mean.value, mean.value) if p < alpha else None

    return Finding(mean, bounds, p_for, p_against, point, "the same in every seed, so a sign test")


def mostly(hits: float, n: int, possible_hits: ArrayLike | None = None) -> Finding:
    """Test whether a share is above a half, with the interval of Clopper and Pearson.

    `possible_hits` are equally likely counts on other test items, over which the test is averaged.
    """
    share, bounds = (
        Mean(hits / n if n else math.nan, n, 0.5 / math.sqrt(n or 1), n),
        (0.5, math.inf),
    )
    if n < 2:
        return Finding(share, bounds)
    possible = np.asarray([hits] if possible_hits is None else possible_hits, float)
    counts, weights = np.unique(possible, return_counts=True)

    def chance_of_as_many(successes: Floats, rate: Floats) -> Floats:
        tails = special.betainc(np.maximum(successes, ROUNDING), n - successes + 1, rate)
        chance: Floats = np.where(successes > 0, tails, 1) @ weights / len(possible)
        return chance

    def interval(alpha: float) -> Interval:
        low = solve(lambda rate: chance_of_as_many(counts, rate) - alpha, 0, 1)
        high = 1 - solve(lambda rate: chance_of_as_many(n - counts, rate) - alpha, 0, 1)
        return round(float(low), 10), round(float(high), 10)

    p_for, p_against = (
        float(chance_of_as_many(one, np.array(0.5))) for one in (counts, n - counts)
    )
    return Finding(share, bounds, p_for, p_against, interval)


def shared_luck(table: Floats) -> tuple[float, float]:
    """Estimate the mean correlation between the columns of seeds × tasks, and its p against none.

    A seed that is lucky on one data set can be so on all, as through a net's initial weights.
    """
    whole = table[:, ~np.isnan(table).any(axis=0)]
    varying = (
        whole[:, np.ptp(whole, axis=0) > ROUNDING * np.abs(whole).max(axis=0)]
        if whole.size
        else whole
    )
    n, count = varying.shape
    if n < 2 or count < 2:
        return 0.0, 1.0
    inflation = count * (varying / varying.std(axis=0)).mean(axis=1).var()
    return max((inflation - 1) / (count - 1), 0), special.chdtrc(n - 1, (n - 1) * inflation)


def mcnemar_favours(a: ArrayLike, b: ArrayLike) -> bool:
    """Whether one run's items are right significantly more often in `a` than in `b`."""
    first, second = np.asarray(a, bool), np.asarray(b, bool)
    only_a, only_b = int((first & ~second).sum()), int((~first & second).sum())
    return only_a > only_b and 2 * special.bdtr(only_b, only_a + only_b, 0.5) < MCNEMAR_LEVEL


def simes(p_values: Sequence[float], alpha: float) -> tuple[float, float]:
    """Test whether any of several effects is real, by the method of Simes (1986).

    Return its p, and the level that the smallest p had to pass: alpha times the share of the
    effects that pass together.
    """
    shares = np.arange(1, len(p_values) + 1) / len(p_values)
    adjusted = np.sort(p_values) / shares
    return float(adjusted.min()), alpha * float(shares[adjusted < alpha].max(initial=shares[0]))


def holm(p_values: Sequence[float]) -> Floats:
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    adjusted: Floats = np.minimum(stepped, 1)[np.argsort(order)]
    return adjusted


def is_badly_skewed(values: ArrayLike) -> bool:
    sample = np.asarray(values, float)
    if len(sample) < 5 or sample.std() <= ROUNDING * np.abs(sample).max():
        return False
    return bool(abs((((sample - sample.mean()) / sample.std()) ** 3).mean()) > BADLY_SKEWED)


def power_to_settle(findings: Sequence[Finding], more_seeds: Floats, alphas: Floats) -> Floats:
    """Estimate the chance of a verdict after adding each number of seeds, at its own level.

    It takes each estimate for the truth.
    """
    supported, against = np.ones(len(more_seeds)), []
    for finding in findings:
        mean, (lower, upper) = finding.mean, finding.bounds
        counts = mean.n + more_seeds
        shrinking = (mean.error**2 - mean.error_from_items**2) * mean.n / counts
        errors = np.maximum(np.sqrt(shrinking + mean.error_from_items**2), np.finfo(float).tiny)
        df = mean.df * (counts - 1) / (mean.n - 1)
        distances = [gap for gap in (mean.value - lower, upper - mean.value) if math.isfinite(gap)]
        misses = sum(1 - _power(gap, errors, df, alphas) for gap in distances)
        supported *= np.maximum(1 - misses, 0)
        against.append(_power(-min(distances), errors, df, alphas / len(findings)))
    power: Floats = np.max([supported, *against], axis=0)
    return power


def _power(distance: float, errors: Floats, df: Floats, alphas: Floats) -> Floats:
    """Approximate a t-test's power, to within about .01."""
    critical = special.stdtrit(df, 1 - alphas)
    shift = np.clip(distance, -50 * errors, 50 * errors) / errors
    power: Floats = special.ndtr(
        (shift - critical * (1 - 1 / (4 * df))) / np.sqrt(1 + critical**2 / (2 * df))
    )
    return power


def unseen_share(n: int) -> float:
    """Find the share of runs in which an event could happen, and n seeds miss it 5% of the time."""
    return float(1 - 0.05 ** (1 / n))


def solve(rising: Callable[[Floats], Floats], low: ArrayLike, high: ArrayLike) -> Floats:
    """Find where a rising function is zero, by bisection, for each element at once."""
    below, above = np.asarray(low, float), np.asarray(high, float)
    for _ in range(BISECTIONS):
        middle = (below + above) / 2
        is_past = rising(middle) > 0
        below, above = np.where(is_past, below, middle), np.where(is_past, middle, above)
    return np.asarray((below + above) / 2)
