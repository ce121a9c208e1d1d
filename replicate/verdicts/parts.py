"""Splits a claim into the comparisons that must all hold, and tests each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import pandas as pd

from replicate.planning.claims import Claim, Selector
from replicate.verdicts import statistics
from replicate.verdicts.samples import NotTestableError, Samples
from replicate.verdicts.statistics import Finding, mean_within


@dataclass(frozen=True)
class Part:
    measure: str  # what the estimate is
    finding: Finding


def judge_parts(claim: Claim, samples: Samples) -> Iterator[Part]:
    for where in samples.each(claim.where):
        suffix = f", at {_name(where)}" if where else ""
        for part in (_peak if claim.kind == "peaks" else _comparisons)(claim, samples, where):
            yield replace(part, measure=part.measure + suffix)


def _comparisons(claim: Claim, samples: Samples, where: Selector) -> Iterator[Part]:
    margin, sign = claim.margin or 0, _sign(claim)

    def gap(a: Selector, b: Selector, shared: Selector) -> "pd.Series[float]":
        return (samples.values(where | shared | a) - samples.values(where | shared | b)).dropna()

    selectors = (claim.a, claim.b, claim.here, claim.there)
    for a, b, here, there in product(*map(samples.each, selectors)):
        first, second = _name(a) or claim.metric, _name(b) or claim.metric
        if claim.kind == "about" and claim.value is not None:
            bounds = claim.value - margin, claim.value + margin
            finding = mean_within(samples.values(where | a), *bounds)
            yield Part(f"{first}, against {claim.value:g} ± {margin:g}", finding)
        elif claim.kind == "about":
            finding = mean_within(gap(a, b, {}), -margin, margin)
            yield Part(f"{first} minus {second}, against ± {margin:g}", finding)
        elif claim.kind == "varies_less":
            pairs = pd.concat([samples.values(where | side) for side in (a, b)], axis=1).dropna()
            spreads = statistics.spread_difference(*pairs.T.to_numpy())
            yield Part(f"spread of {second} minus that of {first}", mean_within(spreads, lower=0))
        elif claim.kind == "mcnemar":
            pairs = pd.concat([samples.items(where | side) for side in (a, b)], axis=1).dropna()
            seeds = [side.T.to_numpy() for _, side in pairs.groupby(level=0)]
            finding = statistics.mostly([statistics.mcnemar_favours(*side) for side in seeds])
            level = statistics.MCNEMAR_LEVEL
            yield Part(f"share of seeds where {first} beats {second} at p < {level:g}", finding)
        elif claim.kind == "gains_more":
            extra = (gap(a, b, here) - gap(a, b, there)).dropna()
            measure = f"{first} minus {second}, at {_name(here)} less at {_name(there)}"
            yield Part(measure, _better(extra, sign, 0))
        else:
            against = f", against a margin of {margin:g}" if margin else ""
            yield Part(f"{first} minus {second}{against}", _better(gap(a, b, {}), sign, margin))


def _peak(claim: Claim, samples: Samples, where: Selector) -> Iterator[Part]:
    """A point outside the window contradicts the claim only if it beats every point inside."""
    axis, sign = claim.over or "", _sign(claim)
    low, high = claim.window or (claim.at or 0, claim.at or 0)
    points = samples.planned_values(axis)
    if claim.at not in points:
        raise NotTestableError(f"the study has no runs at {axis} {claim.at}")
    inside = [point for point in points if low <= point <= high]
    if inside == points:
        raise NotTestableError(f"the study has no {axis} outside {low:g} to {high:g}")
    values = {point: samples.values(where | {axis: point}) for point in points}
    means = pd.Series({point: sign * sample.mean() for point, sample in values.items()}).dropna()
    best = f"the best mean is at {axis} {means.idxmax():g}" if len(means) else ""
    for outside in (point for point in points if point not in inside):
        findings = {
            point: _better((values[point] - values[outside]).dropna(), sign, 0) for point in inside
        }
        finding = replace(
            findings[claim.at],
            remark="; ".join(filter(None, [findings[claim.at].remark, best])),
            p_against=max(sample.p_against for sample in findings.values()),
            effect_against=min(sample.effect_against for sample in findings.values()),
        )
        yield Part(f"{axis} {claim.at:g} minus {axis} {outside:g}", finding)


def _better(differences: "pd.Series[float]", sign: int, margin: float) -> Finding:
    if sign > 0:
        return mean_within(differences, lower=-margin)
    return mean_within(differences, upper=margin)


def _sign(claim: Claim) -> int:
    return 1 if claim.better == "higher" else -1


def _name(selector: Selector) -> str:
    return " ".join(
        f"{value}" if isinstance(value, str) else f"{name} {value:g}"
        for name, value in selector.items()
    )
