"""Says in words what a verdict covers: what it generalises over, holds fixed and averages."""

from functools import reduce
from operator import add
from typing import Any

import pandas as pd

from replicate.planning.claims import Claim
from replicate.planning.header import Header
from replicate.verdicts.choosing import SEEDS_THAT_ONLY_CHOOSE
from replicate.verdicts.parts import Part, describe, name_units
from replicate.verdicts.samples import Sample, Samples


def describe_scope(claim: Claim, part: Part, samples: Samples, rival: str | None) -> list[str]:
    """`part` is the comparison that the verdict shows."""
    header = samples.scores.results.header
    phrases = [_luck(part, header), _average(claim, part, samples), _choice(claim, part, samples)]
    if part.effects is not None and len(effects := part.effects["effect"]):
        units, worst = name_units(claim.across or ""), worst_value(claim, effects)
        closest = f"against the closest rival, {rival}, " if rival else ""
        phrases[:2] = [
            f"it says what holds in most {units} like these, whatever the size of the effect",
            f"{closest}the median effect is {effects.median():.3g}, and the worst is "
            f"{effects[worst]:.3g}, at {claim.across} {worst}",
        ]
    if header.study.search and not header.counts_searches:
        phrases.append("it is about the settings that one search found, and not about the methods")
    if header.overrides:
        phrases.append(f"the study was changed by {header.overrides}")
    return list(filter(None, phrases))


def worst_value(claim: Claim, effects: "pd.Series[float]") -> Any:
    """Find the value of `across` whose effect goes furthest against the claim."""
    badness = (
        (effects - (claim.value or 0)).abs() if claim.kind == "about" else -claim.sign * effects
    )
    return badness.idxmax()


def _luck(part: Part, header: Header) -> str:
    units, fixed = name_units(header.unit), "the settings"
    if header.study.sample:
        return "it generalises over the settings of its space, and their seeds"
    if header.counts_searches:
        units, fixed = "searches and their seeds", "the spaces and the budget"
    if part.items == "counted":
        return f"it generalises over {units} and test items, with {fixed} held fixed"
    if part.items == "fixed":
        return f"it generalises over {units}, with these test items and {fixed} held fixed"
    return f"it generalises over {units}, with all that they share held fixed, such as a test set"


def _average(claim: Claim, part: Part, samples: Samples) -> str:
    if not claim.mean_over:
        return ""
    counts = (f"{len(samples.planned_values(name))} values of {name}" for name in claim.mean_over)
    mean = "an interquartile mean" if claim.average else "a mean"
    phrase = f"it is {mean} over these {' and '.join(counts)}"
    weighted = [weight * one.by_value for weight, one in part.terms if one.by_value is not None]
    if not weighted:
        return phrase
    holding = int(reduce(add, weighted).between(*part.finding.bounds, inclusive="neither").sum())
    if claim.kind == "beats" and not claim.margin and len(part.terms) == 2:
        return f"{phrase}, and {_side(claim, part.terms[0][1])} leads on {holding}"
    return f"{phrase}, and the estimate is on the claim's side at {holding}"


def _choice(claim: Claim, part: Part, samples: Samples) -> str:
    choosing = [one for one in samples.taken.values() if one.choice is not None]
    if not choosing:
        return ""
    has_best_step = any(one.step == "best" for one in choosing)
    what = " and ".join([*claim.best_over, *(["step"] if has_best_step else [])])
    within = " in its search" if samples.scores.results.header.counts_searches else ""
    phrase = (
        f"each seed is read at the best {what} of the seeds before it{within}, and the first "
        f"{SEEDS_THAT_ONLY_CHOOSE} only choose"
    )
    if part.items == "counted" and not claim.chosen_by:
        phrase += ", by the half of the test items that is not tested"
    shown = [one for _, one in part.terms] or choosing
    last = [f"{describe(one.choice)} for {_side(claim, one)}" for one in shown if one.choice]
    return f"{phrase} (at the last seed: {', '.join(last)})" if 0 < len(last) <= 2 else phrase


def _side(claim: Claim, sample: Sample) -> str:
    compared = {name: value for name, value in sample.condition.items() if name in claim.compared}
    return describe(compared) or sample.metric
