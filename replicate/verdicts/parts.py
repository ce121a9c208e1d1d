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
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse, special

from replicate.planning.claims import Claim, Selector
from replicate.verdicts import correlation, interquartile, statistics
from replicate.verdicts.items import with_item_luck
from replicate.verdicts.results import NONE
from replicate.verdicts.samples import Sample, Samples
from replicate.verdicts.scores import NotTestableError
from replicate.verdicts.statistics import ROUNDING, Finding, Interval, Mean
from trainables.curve_scores import describe_average, is_average

Term = tuple[float, Sample]  # a sample, and the weight with which it counts
FEWEST_FOR_A_SIGN_TEST = 6
SHARE_WORTH_MORE_SEEDS = 1 / 3  # of the variance after a search
QUANTILES = np.linspace(0, 1, 401)[1::2]  # for averaging a sign test over other test items or seeds


@dataclass(frozen=True)
class Part:
    """One comparison of a claim."""

    measure: str  # what the estimate is
    finding: Finding
    test: str
    wins: tuple[int, int] | None = None  # the seeds in which each side was the better
    terms: Sequence[Term] = ()  # if the estimate is the mean of their sum
    items: Literal["counted", "fixed", "none"] = "none"  # what it makes of the test items
    limit: Literal["seeds", "searches", "items", "values"] = "seeds"  # whose luck is most of it
    is_skewed: bool = False
    effect_name: str = ""  # with `across`, what `effects` has
    effects: pd.DataFrame | None = None  # by value: `effect`, `margin`, `n`, and whether it `holds`
    effect_bounds: Interval = (-math.inf, math.inf)
    rival: str = ""
    improvement: float | None = None  # its probability, beside an interquartile mean
    points: pd.DataFrame | None = None  # of a correlation

    @property
    def median_effect(self) -> float:
        return math.nan if self.effects is None else float(self.effects["effect"].median())


@dataclass(frozen=True)
class Case:
    """A claim at one of the values in its `where`, with all that is needed to test it."""

    claim: Claim
    samples: Samples
    where: Selector

    @property
    def units(self) -> str:
        return name_units(self.samples.scores.results.header.verdict_unit)

    def take(self, *selectors: Selector) -> Sample:
        return self.samples.take(reduce(dict.__or__, selectors, self.where))

    def sides(self) -> Iterator[tuple[Selector, Selector]]:
        return product(self.samples.each(self.claim.a), self.samples.each(self.claim.b))

    def name(self, selector: Selector) -> str:
        return describe(selector) or self.claim.metric

    def better_by(self, margin: float) -> Interval:
        """Return the bounds of a difference in the first side's favour by more than the margin."""
        return (margin, math.inf) if self.claim.better == "higher" else (-math.inf, -margin)

    def test(self, measure: str, terms: Sequence[Term], bounds: Interval) -> Part:
        """Test a sum of samples: seed by seed where they are paired, and else by Welch's test."""
        samples, groups = [sample for _, sample in terms], self.independent_groups(terms)
        by_seed = [_sum(group) for group in groups]
        sums = list(map(self.by_unit, by_seed))
        mean = statistics.sum_of_independent([statistics.mean_of(one) for one in sums])
        limit = self._limit(by_seed, mean)
        with_items = [sample.items for sample in samples if sample.items]
        holds_items_fixed = any(sample.holds_items_fixed for sample in samples)
        if with_items and not holds_items_fixed:
            influences = [self._influence(*pair) for pair in zip(groups, by_seed, strict=True)]
            mean = with_item_luck(mean, [one for one in influences if one is not None], with_items)
        elif self.claim.over_items and mean.n:
            raise NotTestableError(f"these runs have no {self.claim.metric} per test item")

        scale = _scale(samples)
        part = Part(
            measure,
            statistics.within(mean, bounds, scale),
            test="one-sample" if len(terms) == 1 else "Welch" if sums[1:] else "paired",
            terms=terms,
            items="fixed" if holds_items_fixed else "counted" if with_items else "none",
            limit="items" if mean.is_dominated_by_items else limit,
            is_skewed=any(map(statistics.is_badly_skewed, sums)),
        )
        if part.test != "paired":
            return part
        sign = 1 if self.claim.kind == "varies_less" else self.claim.sign
        won, lost = (int((side * sums[0] > ROUNDING * scale).sum()) for side in (sign, -sign))
        return replace(part, wins=(won, lost))

    def by_unit(self, by_seed: "pd.Series[float]") -> "pd.Series[float]":
        units = self.samples.units(by_seed.index)
        return by_seed if units is by_seed.index else by_seed.groupby(units, sort=False).mean()

    def _limit(
        self, sums: Sequence["pd.Series[float]"], mean: Mean
    ) -> Literal["seeds", "searches"]:
        """Compare the spread of each search's own seeds with that between the searches."""
        if not self.samples.scores.results.header.counts_searches:
            return "seeds"
        searches = [one.groupby(self.samples.units(one.index)) for one in sums]
        from_seeds = sum((one.var() / one.size()).mean() / max(one.ngroups, 1) for one in searches)
        # With one seed per search the two cannot be told apart, and more seeds will tell.
        return "searches" if from_seeds < SHARE_WORTH_MORE_SEEDS * mean.error**2 else "seeds"

    def _influence(
        self, terms: Sequence[Term], by_seed: "pd.Series[float]"
    ) -> sparse.csr_array | None:
        """Sum and average the terms' items as their values are. Return None if none has items."""
        matrices = [
            weight * sample.items.influence[sample.values.index.get_indexer(by_seed.index)]
            for weight, sample in terms
            if sample.items
        ]
        if not (matrices and len(by_seed)):
            return None
        units = pd.factorize(self.samples.units(by_seed.index))[0]
        averaging = sparse.csr_array((1 / np.bincount(units)[units], (units, range(len(units)))))
        return averaging @ reduce(add, matrices)

    def independent_groups(self, terms: Sequence[Term]) -> list[list[Term]]:
        groups, samples = defaultdict(list), [sample for _, sample in terms]
        for weight, sample in terms:
            groups[self.samples.group_of(sample, samples)].append((weight, sample))
        return list(groups.values())

    def compare(self, measure: str, terms: Sequence[Term], bounds: Interval) -> Part:
        """Test a sum of samples in the claim's way, unless the seed changes none of them."""
        if self.claim.across:
            return self._count_values(measure, terms, bounds)
        _check_seed_has_effect([sample for _, sample in terms])
        test = self._test_interquartile_means if self.claim.average else self.test
        return test(measure, terms, bounds)

    def _count_values(self, measure: str, terms: Sequence[Term], bounds: Interval) -> Part:
        """Apply the sign test to the values of `across`. One at a bound is not for the claim."""
        effect, axis = _sum(terms), self.claim.across or ""
        sizes = terms[0][1].values.abs()[effect.index]
        low, high = bounds[0] + ROUNDING * sizes, bounds[1] - ROUNDING * sizes
        holds = (effect > low) & (effect < high)
        tables = [self._sum_of_runs(group) for group in self.independent_groups(terms)]
        variances = [table.var() / table.count() for table in tables]
        total, n = (
            reduce(add, variances),
            pd.concat([one.count() for one in tables], axis=1).min(axis=1),
        )
        margin = special.stdtrit(n - 1, 1 - statistics.ALPHA) * np.sqrt(total.astype(float))
        exact = effect.mask(effect.abs() <= ROUNDING * sizes, 0)
        effects = pd.DataFrame({"effect": exact, "holds": holds}).assign(margin=margin, n=n)
        possible_hits = None
        if not (tables[1:] or self.samples.scores.results.header.study.sample):
            # The test is averaged over the luck that the seeds may have brought to all values.
            shared, _ = statistics.shared_luck(tables[0].to_numpy(float))
            errors = np.sqrt(shared * total[effect.index].to_numpy(float, na_value=0))
            luck = special.stdtrit(max(len(tables[0]) - 1, 1), QUANTILES)
            moved = effect.to_numpy() + np.outer(luck, errors)
            possible_hits = ((moved > low.to_numpy()) & (moved < high.to_numpy())).sum(axis=1)
        return Part(
            f"share of {name_units(axis)} on the claim's side in {measure}",
            statistics.mostly(holds.sum(), len(holds), possible_hits),
            "binomial",
            effect_name=measure.partition(", against")[0],
            effects=effects,
            effect_bounds=bounds,
        )

    def _test_interquartile_means(
        self, measure: str, terms: Sequence[Term], bounds: Interval
    ) -> Part:
        samples, groups = [sample for _, sample in terms], self.independent_groups(terms)
        tables = [self._sum_of_runs(group, interquartile.pseudo_values) for group in groups]
        mean = statistics.sum_of_independent(
            [interquartile.stratified_mean(one.dropna()) for one in tables]
        )
        improvement = None
        if len(samples) == 2 and mean.n:
            pair = samples[0].runs.align(samples[1].runs, axis=1)
            improvement = interquartile.probability_of_improvement(pair, self.claim.sign)
        return Part(
            f"interquartile mean of {measure}",
            statistics.within(mean, bounds, _scale(samples)),
            "stratified",
            items="fixed" if any(sample.holds_items_fixed for sample in samples) else "none",
            improvement=improvement,
        )

    def _sum_of_runs(
        self, terms: Sequence[Term], scored: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame
    ) -> pd.DataFrame:
        table: pd.DataFrame = reduce(add, (weight * scored(one.runs) for weight, one in terms))
        return table.groupby(self.samples.units(table.index)).mean()


def judge_parts(claim: Claim, samples: Samples) -> list[Part]:
    parts, counts_searches = [], samples.scores.results.header.counts_searches
    for where in samples.each(claim.where):
        suffix = f", at {describe(where)}" if where else ""
        for part in KINDS[claim.kind](Case(claim, samples, where)):
            is_too_few = part.finding.mean.n < FEWEST_FOR_A_SIGN_TEST
            if part.effects is not None:
                part = replace(part, limit="values", effect_name=part.effect_name + suffix)
            elif part.test == "binomial" and (is_too_few or part.limit == "seeds"):
                part = replace(part, limit="searches" if counts_searches else "seeds")
            parts.append(replace(part, measure=part.measure + suffix))
    if claim.across:  # of equal counts, the verdict then shows the smallest effect
        parts.sort(key=lambda part: claim.sign * np.nan_to_num(part.median_effect))
    return parts


def mean_of_parts(claim: Claim, samples: Samples, parts: Sequence[Part]) -> Part | None:
    """Test the mean of several comparisons. If the claim holds in each, it holds in that."""
    if len(parts) < 2 or not all(part.terms for part in parts):
        return None
    weights: dict[Sample, float] = defaultdict(float)
    for part in parts:
        for weight, sample in part.terms:
            weights[sample] += weight / len(parts)
    terms = [(weight, sample) for sample, weight in weights.items()]
    measure = f"the mean of its {len(parts)} comparisons"
    return Case(claim, samples, {}).test(measure, terms, parts[0].finding.bounds)


def _difference(case: Case) -> Iterator[Part]:
    kind, margin = case.claim.kind, case.claim.margin or 0
    bounds = case.better_by(-margin if kind == "no_worse" else margin)
    against = f", against a margin of {margin:g}" if margin else ""
    for a, b in case.sides():
        measure = f"{case.name(a)} minus {case.name(b)}{against}"
        part = case.compare(measure, [(1, case.take(a)), (-1, case.take(b))], bounds)
        yield replace(part, rival=case.name(b))


def _usually_beats(case: Case) -> Iterator[Part]:
    """Apply the sign test, which no collapse can mislead. A tie is no win."""
    margin = case.claim.margin or 0
    for a, b in case.sides():
        first, second = case.take(a), case.take(b)
        of_means = case.compare("", [(1, first), (-1, second)], case.better_by(margin))
        if of_means.test == "paired":
            gains = case.by_unit((first.values - second.values).dropna()).to_numpy()
        else:  # a share of all pairs varies less than that of any one way to pair them
            gains = np.subtract.outer(
                *(case.by_unit(one.values).to_numpy() for one in (first, second))
            ).ravel()
        gains = np.sort(case.claim.sign * gains - margin - ROUNDING * _scale([first, second]))
        mean = of_means.finding.mean
        shifts = np.append(0, mean.error_from_items * special.ndtri(QUANTILES))
        won = len(gains) - gains.searchsorted(shifts, "right")
        hits, *possible_hits = mean.n * won / max(len(gains), 1)
        by = f" by over {margin:g}" if margin else ""
        yield replace(
            of_means,
            measure=f"share of {case.units} where {case.name(a)} beats {case.name(b)}{by}",
            finding=statistics.mostly(hits, mean.n, possible_hits),
            test="binomial",
            terms=(),
            is_skewed=False,
        )


def _about(case: Case) -> Iterator[Part]:
    value, margin = case.claim.value, case.claim.margin or 0
    for a, b in case.sides():
        if value is None:
            measure = f"{case.name(a)} minus {case.name(b)}, against ± {margin:g}"
            yield case.compare(measure, [(1, case.take(a)), (-1, case.take(b))], (-margin, margin))
        else:
            measure = f"{case.name(a)}, against {value:g} ± {margin:g}"
            yield case.compare(measure, [(1, case.take(a))], (value - margin, value + margin))


def _varies_less(case: Case) -> Iterator[Part]:
    """Compare absolute deviations from the median, which withstands more skew than an F-test."""

    def deviations(sample: Sample, n: int) -> Sample:
        values = sample.values.iloc[:n]
        return replace(
            sample,
            values=(values - values.median()).abs(),
            by_value=None,
            items=None,
            holds_items_fixed=sample.holds_items_fixed or bool(sample.items),
        )

    for a, b in case.sides():
        first, second = case.take(a), case.take(b)
        _check_seed_has_effect([first, second])
        # Fewer values lie nearer their own median, so both sides count as many.
        n = min(len(first.values), len(second.values))
        terms = [(1, deviations(second, n)), (-1, deviations(first, n))]
        measure = f"spread of {case.name(b)} minus that of {case.name(a)}"
        is_skewed = any(statistics.is_badly_skewed(one.values) for one in (first, second))
        yield replace(case.test(measure, terms, (0, math.inf)), is_skewed=is_skewed)


def _gains_more(case: Case) -> Iterator[Part]:
    places = product(case.samples.each(case.claim.here), case.samples.each(case.claim.there))
    for (a, b), (here, there) in product(case.sides(), places):
        terms = [(1, case.take(here, a)), (-1, case.take(here, b))]
        terms += [(-1, case.take(there, a)), (1, case.take(there, b))]
        measure = (
            f"{case.name(a)} minus {case.name(b)}, at {describe(here)} less at {describe(there)}"
        )
        yield case.compare(measure, terms, case.better_by(0))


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
        yield case.compare(f"{axis} {at:g} minus {axis} {point:g}", terms, case.better_by(0))


def _mcnemar(case: Case) -> Iterator[Part]:
    def answers(sample: Sample) -> "dict[int, pd.Series[float]]":
        items = case.samples.scores.items(sample.metric)
        if not (items and items.covers(list(sample.run_ids.values()))):
            raise NotTestableError(f"these runs have no {sample.metric} per test item")
        return {seed: items.of_run(run_id) for seed, run_id in sample.run_ids.items()}

    for a, b in case.sides():
        samples = case.take(a), case.take(b)
        _check_seed_has_effect(samples)
        first, second = map(answers, samples)
        pairs = {
            seed: first[seed].align(second[seed], join="inner") for seed in first if seed in second
        }
        passes = {seed: statistics.mcnemar_favours(*pair) for seed, pair in pairs.items()}
        shares = case.by_unit(pd.Series(passes, dtype=float))
        measure = (
            f"share of {case.units} where {case.name(a)} beats {case.name(b)} at "
            f"p < {statistics.MCNEMAR_LEVEL:g}"
        )
        finding = statistics.mostly((shares > 0.5).sum(), len(shares))
        yield Part(measure, finding, "binomial", items="fixed")


def _correlates(case: Case) -> Iterator[Part]:
    points, margin = case.samples.points(case.where), case.claim.margin or 0
    against = f", against {case.claim.sign * margin:g}" if margin else ""
    measure = f"correlation of {' and '.join(case.claim.correlated)}{against}"
    if (n := points["unit"].nunique()) < correlation.FEWEST_UNITS:
        raise NotTestableError(f"it needs {correlation.FEWEST_UNITS} seeds or more, and has {n}")
    yield Part(
        measure,
        correlation.correlates(points, margin, case.claim.sign),
        "jackknife",
        points=points,
        is_skewed=any(statistics.is_badly_skewed(points[key]) for key in "ab"),
    )


KINDS: dict[str, Callable[[Case], Iterator[Part]]] = {
    "beats": _difference,
    "usually_beats": _usually_beats,
    "no_worse": _difference,
    "about": _about,
    "varies_less": _varies_less,
    "gains_more": _gains_more,
    "peaks": _peaks,
    "mcnemar": _mcnemar,
    "correlates": _correlates,
}


def name_units(unit: str) -> str:
    plurals = {"seed": "seeds", "run": "runs", "search": "searches", "sample": "settings"}
    return plurals.get(unit, f"values of {unit}")


def describe(selector: Selector) -> str:
    """Name what a selector picks, as in "adam lr 0.1" or "best step"."""
    words = []
    for name, value in selector.items():
        if value == NONE or str(value).startswith("["):
            words.append(f"{name} {value}")
        elif name == "step" and is_average(value):
            words.append(describe_average(value))
        elif isinstance(value, str):
            words.append(f"{value} step" if name == "step" else value)
        else:
            is_switch = isinstance(value, bool | np.bool_)
            words.append(f"{name} {str(value).lower() if is_switch else f'{value:g}'}")
    return " ".join(words)


def _sum(terms: Sequence[Term]) -> "pd.Series[float]":
    return reduce(add, (weight * sample.values for weight, sample in terms)).dropna()


def _scale(samples: Sequence[Sample]) -> float:
    return max(float(np.abs(sample.values.to_numpy()).max(initial=0)) for sample in samples)


def _check_seed_has_effect(samples: Sequence[Sample]) -> None:
    """Twenty copies of one draw are one observation."""
    for sample in samples:
        values = sample.values.to_numpy()
        if len(values) < 2 or np.ptp(values) > ROUNDING * np.abs(values).max():
            return
        if sample.items and (sample.items.influence[1:] != sample.items.influence[:-1]).nnz:
            return
    raise NotTestableError("the seed has no effect, as every seed gives the same value")
