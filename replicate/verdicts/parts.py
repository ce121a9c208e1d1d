"""Splits a claim into the comparisons that must all hold, and tests each.

To add a kind of claim, name its keys in planning/claims.py, and add its function to KINDS here.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import add

import numpy as np
import pandas as pd

from replicate.planning.claims import Claim, Selector
from replicate.verdicts import statistics
from replicate.verdicts.results import NONE
from replicate.verdicts.samples import NotTestableError, Sample, Samples
from replicate.verdicts.statistics import ROUNDING, Finding, Mean

Term = tuple[int, Sample]  # a sample, and the sign with which it counts


@dataclass(frozen=True)
class Part:
    """One comparison of a claim."""

    measure: str  # what the estimate is
    finding: Finding
    test: str
    wins: tuple[int, int] | None = None  # the seeds in which each side was the better


@dataclass(frozen=True)
class Case:
    """A claim at one of the values in its `where`, with all that is needed to test it."""

    claim: Claim
    samples: Samples
    where: Selector
    alpha: float

    def take(self, *selectors: Selector) -> Sample:
        return self.samples.take(reduce(dict.__or__, selectors, self.where))

    def sides(self) -> Iterator[tuple[Selector, Selector]]:
        return product(self.samples.each(self.claim.a), self.samples.each(self.claim.b))

    def name(self, selector: Selector) -> str:
        return describe(selector) or self.claim.metric

    def better_by(self, margin: float) -> tuple[float, float]:
        """Return the bounds of a difference in the first side's favour by more than the margin."""
        return (margin, math.inf) if self.claim.better == "higher" else (-math.inf, -margin)

    def test(self, measure: str, terms: Sequence[Term], bounds: tuple[float, float]) -> Part:
        """Test a sum of samples: seed by seed where they are paired, and else by Welch's test."""
        samples = [sample for _, sample in terms]
        if self.claim.kind != "varies_less":  # whose samples are deviations by now
            _check_seed_has_effect(samples)
        is_paired = self.samples.are_paired(samples)
        groups = defaultdict(list)
        for sign, sample in terms:
            groups[None if is_paired else frozenset(sample.condition.items())].append(
                sign * sample.values
            )
        sums = [reduce(add, group).dropna() for group in groups.values()]
        scale = max(np.abs(sample.values.to_numpy()).max(initial=0) for sample in samples)
        mean = (
            _mean(sums[0])
            if len(sums) == 1
            else statistics.sum_of_independent(list(map(_mean, sums)))
        )
        finding = statistics.within(mean, bounds, self.alpha, scale)
        if len(terms) == 1 or len(sums) > 1:
            return Part(measure, finding, "one-sample" if len(terms) == 1 else "Welch")
        by_seed = sums[0].groupby(level=0).mean() if sums[0].index.nlevels > 1 else sums[0]
        above, below = (int((sign * by_seed > ROUNDING * scale).sum()) for sign in (1, -1))
        is_higher = self.claim.better == "higher" or self.claim.kind == "varies_less"
        return Part(measure, finding, "paired", (above, below) if is_higher else (below, above))


def judge_parts(claim: Claim, samples: Samples, alpha: float) -> Iterator[Part]:
    for where in samples.each(claim.where):
        suffix = f", at {describe(where)}" if where else ""
        for part in KINDS[claim.kind](Case(claim, samples, where, alpha)):
            yield replace(part, measure=part.measure + suffix)


def _difference(case: Case) -> Iterator[Part]:
    kind, margin = case.claim.kind, case.claim.margin or 0
    bounds = case.better_by(-margin if kind == "no_worse" else margin)
    against = f", against a margin of {margin:g}" if margin else ""
    for a, b in case.sides():
        measure = f"{case.name(a)} minus {case.name(b)}{against}"
        yield case.test(measure, [(1, case.take(a)), (-1, case.take(b))], bounds)


def _about(case: Case) -> Iterator[Part]:
    value, margin = case.claim.value, case.claim.margin or 0
    for a, b in case.sides():
        if value is None:
            measure = f"{case.name(a)} minus {case.name(b)}, against ± {margin:g}"
            yield case.test(measure, [(1, case.take(a)), (-1, case.take(b))], (-margin, margin))
        else:
            measure = f"{case.name(a)}, against {value:g} ± {margin:g}"
            yield case.test(measure, [(1, case.take(a))], (value - margin, value + margin))


def _varies_less(case: Case) -> Iterator[Part]:
    """Compare absolute deviations from the median, which unlike an F-test withstands skew."""

    def deviations(sample: Sample, n: int) -> Sample:
        values = sample.values.iloc[:n]
        return replace(sample, values=(values - values.median()).abs())

    for a, b in case.sides():
        first, second = case.take(a), case.take(b)
        _check_seed_has_effect([first, second])
        # Fewer values lie nearer their own median, so both sides count as many.
        n = min(len(first.values), len(second.values))
        terms = [(1, deviations(second, n)), (-1, deviations(first, n))]
        measure = f"spread of {case.name(b)} minus that of {case.name(a)}"
        yield case.test(measure, terms, (0, math.inf))


def _gains_more(case: Case) -> Iterator[Part]:
    places = product(case.samples.each(case.claim.here), case.samples.each(case.claim.there))
    for (a, b), (here, there) in product(case.sides(), places):
        terms = [(1, case.take(here, a)), (-1, case.take(here, b))]
        terms += [(-1, case.take(there, a)), (1, case.take(there, b))]
        measure = (
            f"{case.name(a)} minus {case.name(b)}, at {describe(here)} less at {describe(there)}"
        )
        yield case.test(measure, terms, case.better_by(0))


def _peaks(case: Case) -> Iterator[Part]:
    axis, at = case.claim.over or "", case.claim.at or 0
    low, high = case.claim.window or (at, at)
    points = case.samples.planned_values(axis)
    if at not in points:
        raise NotTestableError(f"there are no runs at {axis} {at:g}")
    outside = [point for point in points if not isinstance(point, str) and not low <= point <= high]
    if not outside:
        raise NotTestableError(f"there is no {axis} outside {low:g} to {high:g}")
    for point in outside:
        terms = [(1, case.take({axis: at})), (-1, case.take({axis: point}))]
        yield case.test(f"{axis} {at:g} minus {axis} {point:g}", terms, case.better_by(0))


def _mcnemar(case: Case) -> Iterator[Part]:
    for a, b in case.sides():
        samples = case.take(a), case.take(b)
        _check_seed_has_effect(samples)
        pairs = pd.concat([sample.values for sample in samples], axis=1).dropna()
        seeds = [items.T.to_numpy() for _, items in pairs.groupby(level=0)]
        outcomes = [statistics.mcnemar_favours(*items) for items in seeds]
        measure = (
            f"share of seeds where {case.name(a)} beats {case.name(b)} at "
            f"p < {statistics.MCNEMAR_LEVEL:g}"
        )
        yield Part(measure, statistics.mostly(outcomes, case.alpha), "binomial")


KINDS: dict[str, Callable[[Case], Iterator[Part]]] = {
    "beats": _difference,
    "no_worse": _difference,
    "about": _about,
    "varies_less": _varies_less,
    "gains_more": _gains_more,
    "peaks": _peaks,
    "mcnemar": _mcnemar,
}


def describe(selector: Selector) -> str:
    """Name what a selector picks, as in "adam lr 0.1" or "best step"."""
    words = []
    for name, value in selector.items():
        if value == NONE or str(value).startswith("["):
            words.append(f"{name} {value}")
        elif isinstance(value, str):
            words.append(f"{value} step" if name == "step" else value)
        else:
            words.append(
                f"{name} {str(value).lower() if isinstance(value, bool) else f'{value:g}'}"
            )
    return " ".join(words)


def _mean(values: "pd.Series[float]") -> Mean:
    if values.index.nlevels == 1 or values.empty:
        return statistics.mean_of(values)
    return statistics.mean_over_items(values.unstack().dropna(axis=1).to_numpy())


def _check_seed_has_effect(samples: Sequence[Sample]) -> None:
    """Twenty copies of one draw are one observation."""
    for sample in samples:
        by_seed = sample.values.unstack() if sample.values.index.nlevels > 1 else sample.values
        values = by_seed.to_numpy()
        if len(values) < 2 or np.ptp(values, axis=0).max() > ROUNDING * np.abs(values).max():
            return
    raise NotTestableError("the seed has no effect, as every seed gives the same value")
