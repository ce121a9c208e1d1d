"""Estimates from one value per seed, and their tests. Each test is one-sided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special  # scipy.stats would take a second to import

ALPHA = 0.025  # per side, so that a test agrees with a 95% interval
POWER = 0.8
MCNEMAR_LEVEL = 0.01
ROUNDING = 1e-10  # relative to the values compared

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Mean:
    """A mean over seeds, with its standard error and that error's degrees of freedom."""

    value: float
    n: int
    error: float = math.nan  # with fewer than two seeds
    df: float = 0
    error_from_items: float = 0  # the part that more seeds would not shrink


@dataclass(frozen=True)
class Finding:
    """An estimate, and the evidence that the truth lies between two bounds or outside them."""

    mean: Mean
    bounds: tuple[float, float]
    interval: tuple[float, float] | None = None
    p_for: float = 1.0
    p_against: float = 1.0
    remark: str = ""

    @property
    def slack(self) -> float:
        """How far inside the bounds the interval lies."""
        low, high = self.interval or (self.mean.value, self.mean.value)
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


def mean_over_items(table: Floats) -> Mean:
    """Average seeds × items, where both were drawn at random: a two-way analysis of variance."""
    by_seed, by_item = mean_of(table.mean(axis=1)), mean_of(table.mean(axis=0))
    if min(table.shape) < 2:
        return by_seed
    residuals = table - table.mean(axis=1, keepdims=True) - table.mean(axis=0) + table.mean()
    noise = (residuals**2).sum() / (by_seed.df * by_item.df) / table.size  # which both errors hold
    from_items = max(by_item.error**2 - noise, 0)
    if not from_items:
        return by_seed
    variance = by_seed.error**2 + from_items
    df = variance**2 / (by_seed.error**4 / by_seed.df + by_item.error**4 / by_item.df)
    return Mean(by_seed.value, by_seed.n, math.sqrt(variance), df, math.sqrt(from_items))


def sum_of_independent(means: Sequence[Mean]) -> Mean:
    """Add means from different runs, with Welch's degrees of freedom."""
    value, n = sum(mean.value for mean in means), min(mean.n for mean in means)
    if n < 2:
        return Mean(value, n)
    error = math.hypot(*(mean.error for mean in means))
    df = 1 / sum((mean.error / error) ** 4 / mean.df for mean in means) if error else n - 1
    return Mean(value, n, error, df)


def within(mean: Mean, bounds: tuple[float, float], alpha: float, scale: float = 0) -> Finding:
    """Test whether a mean lies between the bounds. `scale` is the size of the values compared."""
    lower, upper = bounds
    if mean.n < 2:
        return Finding(mean, bounds, remark="a test needs two seeds")
    inside, rounding = min(mean.value - lower, upper - mean.value), ROUNDING * scale
    if mean.error > rounding:
        margin = float(special.stdtrit(mean.df, 1 - alpha)) * mean.error
        p_for, p_against = special.stdtr(mean.df, [-inside / mean.error, inside / mean.error])
        return Finding(mean, bounds, (mean.value - margin, mean.value + margin), p_for, p_against)
    if abs(inside) <= rounding:
        return Finding(mean, bounds, remark="at the bound in every seed")
    # Without a spread there is no t-test, but the sign test applies.
    p = 0.5**mean.n
    interval = (mean.value, mean.value) if p < alpha else None
    sides = (p, 1.0) if inside > 0 else (1.0, p)
    return Finding(mean, bounds, interval, *sides, "the same in every seed, so a sign test")


def mcnemar_favours(a: ArrayLike, b: ArrayLike) -> bool:
    """Whether one run's items are right significantly more often in `a` than in `b`."""
    first, second = np.asarray(a, bool), np.asarray(b, bool)
    only_a, only_b = int((first & ~second).sum()), int((~first & second).sum())
    return only_a > only_b and 2 * special.bdtr(only_b, only_a + only_b, 0.5) < MCNEMAR_LEVEL


def mostly(outcomes: Sequence[bool], alpha: float) -> Finding:
    """Test whether more than half of all seeds would say yes."""
    hits, n, bounds = sum(outcomes), len(outcomes), (0.5, math.inf)
    if not n:
        return Finding(Mean(math.nan, 0), bounds, remark="a test needs two seeds")
    # Clopper and Pearson's interval.
    low = special.betaincinv(hits, n - hits + 1, alpha) if hits else 0.0
    high = special.betaincinv(hits + 1, n - hits, 1 - alpha) if hits < n else 1.0
    p_for, p_against = special.bdtr([n - hits, hits], n, 0.5)
    return Finding(Mean(hits / n, n, 0.5 / math.sqrt(n), n), bounds, (low, high), p_for, p_against)


def holm(p_values: Sequence[float]) -> Floats:
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    adjusted: Floats = np.minimum(stepped, 1)[np.argsort(order)]
    return adjusted


@cache
def level_per_look(looks: tuple[int, ...]) -> float:
    """Find the level at which looks at these numbers of seeds err at most ALPHA of the time.

    A false verdict comes at the first look, or at a later one whose predecessor gave none. Owen's
    T function gives the chance of the latter for two correlated normal statistics.
    """
    if len(looks) == 1:
        return ALPHA
    from scipy import optimize

    correlations = np.sqrt([earlier / later for earlier, later in pairwise(looks)])
    slopes = np.sqrt((1 - correlations) / (1 + correlations))

    def excess(z: float) -> float:
        return float(special.ndtr(-z) + 2 * special.owens_t(z, slopes).sum() - ALPHA)

    return float(special.ndtr(-optimize.brentq(excess, 1, 6)))


def seeds_to_settle(findings: Sequence[Finding], alpha: float, most: int) -> int | None:
    """Count the seeds that give POWER to settle a claim, if each estimate is the truth."""
    counts = np.arange(max(finding.mean.n for finding in findings) + 1, most + 1)
    supported, contradicted = np.ones(len(counts)), np.zeros(len(counts))
    for finding in findings:
        mean, (lower, upper) = finding.mean, finding.bounds
        shrinking = (mean.error**2 - mean.error_from_items**2) * mean.n / counts
        errors = np.maximum(np.sqrt(shrinking + mean.error_from_items**2), np.finfo(float).tiny)
        df = mean.df * (counts - 1) / (mean.n - 1)
        distances = [gap for gap in (mean.value - lower, upper - mean.value) if math.isfinite(gap)]
        misses = sum(1 - _power(gap, errors, df, alpha) for gap in distances)
        supported *= np.maximum(1 - misses, 0)
        against = _power(-min(distances), errors, df, alpha / len(findings))
        contradicted = np.maximum(contradicted, against)
    enough = counts[np.maximum(supported, contradicted) >= POWER]
    return int(enough[0]) if len(enough) else None


def _power(distance: float, errors: Floats, df: Floats, alpha: float) -> Floats:
    """Approximate a t-test's power, to within about .01."""
    critical = special.stdtrit(df, 1 - alpha)
    shift = np.clip(distance, -50 * errors, 50 * errors) / errors
    power: Floats = special.ndtr(
        (shift - critical * (1 - 1 / (4 * df))) / np.sqrt(1 + critical**2 / (2 * df))
    )
    return power


def unseen_share(n: int) -> float:
    """Find the share of runs in which an event could happen, and n seeds miss it 5% of the time."""
    return float(1 - 0.05 ** (1 / n))
