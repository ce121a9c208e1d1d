"""One verdict for each claim and setting. docs/statistics.md has the method."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from replicate.planning.claims import Claim
from replicate.planning.sampling import AXIS
from replicate.storage.looks import Look
from replicate.verdicts import notes, statistics
from replicate.verdicts.history import ClaimHistory, History
from replicate.verdicts.parts import FEWEST_FOR_A_SIGN_TEST, Part, judge_parts, mean_of_parts
from replicate.verdicts.results import Results
from replicate.verdicts.samples import Sample, Samples
from replicate.verdicts.scope import describe_scope, worst_value
from replicate.verdicts.scores import NotTestableError, Scores
from replicate.verdicts.sequential import Schedule, Size
from replicate.verdicts.statistics import ALPHA, POWER

Ruling = Literal["supported", "contradicted", "inconclusive", "pending", "not testable"]
SEEDS_FORESEEN = np.geomspace(1, 10, 48)  # times those used; beyond that, a forecast is noise


@dataclass
class Verdict:
    """What the results say of one claim in one setting."""

    claim: str
    setting: str  # the values of the axes that the claim does not speak of
    published: str | None
    data_kind: str
    metric: str
    unit: str  # what n counts
    tested: Claim
    setting_values: Mapping[str, Any]
    verdict: Ruling = "not testable"
    measure: str | None = None
    test: str | None = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    confidence: float = 1 - 2 * ALPHA
    bounds: tuple[float, float] = (-math.inf, math.inf)  # between which the claim holds
    p: float | None = None
    p_holm: float | None = None
    n: int = 0
    seeds: int = 0  # behind n, where that counts searches
    a_wins: int | None = None
    b_wins: int | None = None
    look: int | None = None
    seeds_needed: int | None = None
    diverged: int = 0
    failed: int = 0
    median_effect: float | None = None  # these three with `across`
    worst_effect: float | None = None
    closest_rival: str | None = None
    probability_of_improvement: float | None = None
    scope: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    p_values: tuple[float, float] | None = None  # for and against, corrected for repeated looks
    p_sides: int = 1  # 2 if either of two bounds could have given `p`
    level: float = ALPHA  # that of its look, a side
    parts: int = 1
    samples: Sequence[Sample] = ()
    is_paired: bool = True
    effect_name: str = ""
    effect_bounds: tuple[float, float] = (-math.inf, math.inf)
    effects: pd.DataFrame | None = None  # these two as in `Part`
    points: pd.DataFrame | None = None
    unscored: Sequence[str] = ()  # the notes on runs without a score
    run_ids: frozenset[str] = frozenset()
    wants_seeds: bool = False  # whether more could settle it
    seeds_wanted: int | None = None  # by its next look, for the conditions of those runs
    looks: Sequence[Look] = ()  # those that it rests on, with its own


@dataclass(frozen=True)
class Decision:
    """A ruling, with the comparison and the error rate whose interval gives it."""

    ruling: Ruling
    part: Part
    level: float
    p_for: float
    p_against: float


def judge(results: Results) -> list[Verdict]:
    """Judge each claim, apart for each setting of the axes that it does not name."""
    scores, history = Scores(results), History(results.looks)
    verdicts, families = [], defaultdict(list)
    for claim in results.header.study.claims:
        for setting in _settings(claim, results):
            verdicts.append(_judge_claim(claim, setting, scores, history))
            families[setting.get("variant")].append(verdicts[-1])
    for family in families.values():
        _add_holm(family)
    return verdicts


def decide(parts: Sequence[Part], their_mean: Part | None, alpha: float) -> Decision:
    """Only all parts together support a claim. One can contradict it, and so can many."""
    weakest = max(parts, key=lambda part: part.finding.p_for)
    tests = [*parts, *filter(None, [their_mean])]
    p_for = weakest.finding.p_for
    p_against, level = statistics.simes([part.finding.p_against for part in tests], alpha)
    if p_against < alpha:
        worst = min(tests, key=lambda part: part.finding.p_against)
        return Decision("contradicted", worst, level, p_for, p_against)
    if p_for < alpha:  # the interval nearest its bound limits every part
        nearest = min(parts, key=lambda part: part.finding.slack(alpha))
        return Decision("supported", nearest, alpha, p_for, p_against)
    # A part that would go against the claim if it stood alone is shown as the others widen it.
    level = level if weakest.finding.p_against < alpha else alpha
    return Decision("inconclusive", weakest, level, p_for, p_against)


def _settings(claim: Claim, results: Results) -> Iterator[dict[str, Any]]:
    free = [name for name in results.varying if name == "metric" or name not in claim.named]
    variants = results.header.study.variants.values()
    if any(key in variant for key in claim.named & {"model", "data"} for variant in variants):
        # The claim selects its variants by another name.
        free = [name for name in free if name != "variant"]
    if results.header.source and (named := [name for name in results.varying if name not in free]):
        # In a table, each method may come with its own rate, say. That makes no setting.
        values = results.runs.groupby(named)[free].nunique().max()
        free = [name for name in free if values[name] > 1 or name in results.header.by]
    for point in product(*(results.planned[name] for name in free)):
        yield dict(zip(free, point, strict=True))


def _judge_claim(
    claim: Claim, setting: Mapping[str, Any], scores: Scores, history: History
) -> Verdict:
    """Judge at each declared number of seeds in turn, until one settles the claim."""
    header = scores.results.header
    label = ", ".join(
        str(value) if name == "variant" else f"{name}={value}" for name, value in setting.items()
    )
    unit = claim.across or (AXIS if header.study.sample else header.verdict_unit)
    blank = Verdict(
        claim.claim, label, claim.published, header.data.kind, claim.metric, unit, claim, setting
    )
    adds_seeds = header.study.looks[1:] and not (scores.results.missing or claim.across)
    limits = header.study.looks if adds_seeds else [None]
    verdict, past = blank, None
    for limit in limits:
        samples = Samples(scores, claim, setting, limit)
        try:
            parts = judge_parts(claim, samples)
        except NotTestableError as reason:
            return replace(blank, notes=[str(reason)])
        if samples.is_short and past:
            verdict.seeds_wanted = limit
            return _pending(verdict, f"its look at {limit} seeds is still to come")

        seeds = limit or samples.n_seeds
        known = History([]) if header.is_pilot else history
        past = past or known.of(claim, samples, header.study.looks if limit else (seeds,))
        verdict = _look(replace(blank, notes=[]), claim, samples, parts, past, seeds)
        if scores.results.missing and verdict.verdict != "not testable":
            return _pending(verdict, "the study is unfinished, so there are only estimates")
        if not verdict.wants_seeds:
            break
    return verdict


def _pending(verdict: Verdict, reason: str) -> Verdict:
    """Keep the estimate, and nothing from which a verdict could be read: that would be a look."""
    return replace(
        verdict, verdict="pending", low=None, high=None, p=None, p_values=None, a_wins=None,
        b_wins=None, look=None, looks=(), seeds_needed=None, notes=[*verdict.unscored, reason],
    )  # fmt: skip


def _look(
    verdict: Verdict,
    claim: Claim,
    samples: Samples,
    parts: Sequence[Part],
    past: ClaimHistory,
    seeds: int,
) -> Verdict:
    """Fill in a blank verdict, from the look at these seeds."""
    header, schedule = samples.scores.results.header, past.schedule(seeds)
    alpha = verdict.level = schedule.level(seeds, past.candidates) if seeds else ALPHA
    decision = decide(parts, mean_of_parts(claim, samples, parts), alpha)
    _fill_in(verdict, decision, parts, samples)
    if reason := notes.why_data_cannot_speak(claim, header):
        verdict.notes.append(reason)
        return verdict

    verdict.verdict = "inconclusive"
    verdict.scope = describe_scope(claim, decision.part, samples, verdict.closest_rival)
    verdict.notes += notes.qualifications(claim, samples, header)
    if remedy := notes.remedy_for_unscored_runs(claim, samples, header):
        verdict.notes.append(f"the runs left out could decide it: {remedy}")
        verdict.low = verdict.high = None  # an interval from the survivors alone would mislead
        return verdict
    fewest = min(part.finding.mean.n for part in parts)
    if claim.across and fewest < FEWEST_FOR_A_SIGN_TEST:
        verdict.notes.append(notes.too_few_values(claim, fewest))
        verdict.low = verdict.high = None
        return verdict
    if not claim.across and fewest < max(2, header.study.repeats):
        verdict.notes.append(notes.too_few_seeds(samples, header))
        verdict.wants_seeds = True
        return verdict

    is_open = decision.ruling == "inconclusive"
    verdict.notes += notes.on_the_test(claim, decision.part, parts, alpha, is_open)
    if samples.unplanned and decision.ruling == "supported":
        verdict.notes.append("it holds at the values that there are")
        return verdict
    verdict.verdict = decision.ruling
    _add_p(verdict, decision)
    if not header.is_pilot:
        verdict.look, verdict.looks = past.number(seeds), past.with_present(claim, seeds, is_open)
    if schedule.added:
        verdict.notes.append(notes.on_a_further_look(past.number(seeds), schedule, header, claim))
    verdict.wants_seeds = is_open and decision.part.limit == "seeds"
    if verdict.wants_seeds and not (header.counts_searches or header.study.sample):
        sizes = [Size(int(count), past.candidates) for count in np.ceil(seeds * SEEDS_FORESEEN)]
        _guess_seeds(verdict, parts, tuple(dict.fromkeys(sizes)), schedule, header.is_pilot)
    elif is_open and not header.is_pilot:
        verdict.notes.append(notes.ADVICE[decision.part.limit])
    return verdict


def _fill_in(verdict: Verdict, decision: Decision, parts: Sequence[Part], samples: Samples) -> None:
    part, finding = decision.part, decision.part.finding
    is_one_of_many = parts[1:] and any(part is one for one in parts)
    verdict.measure = (
        f"{part.measure} (weakest of {len(parts)})" if is_one_of_many else part.measure
    )
    verdict.estimate = None if math.isnan(finding.mean.value) else finding.mean.value
    verdict.low, verdict.high = finding.interval(decision.level) or (None, None)
    verdict.a_wins, verdict.b_wins = part.wins or (None, None)
    verdict.test, verdict.n, verdict.bounds = part.test, finding.mean.n, finding.bounds
    verdict.confidence, verdict.parts = 1 - 2 * decision.level, len(parts)
    verdict.seeds = samples.n_seeds if verdict.unit == "search" else verdict.n
    verdict.diverged, verdict.failed = len(samples.diverged), len(samples.failed)
    verdict.unscored = samples.unscored()
    verdict.effects, verdict.effect_name, verdict.points = (
        part.effects,
        part.effect_name,
        part.points,
    )
    verdict.probability_of_improvement, verdict.effect_bounds = part.improvement, part.effect_bounds
    taken = list(samples.taken.values())
    verdict.is_paired = samples.group_of(taken[0], taken) is None if verdict.tested.axis else True
    if part.effects is not None and len(part.effects):
        effects = part.effects["effect"]
        verdict.median_effect = part.median_effect
        verdict.worst_effect = float(effects[worst_value(verdict.tested, effects)])
        verdict.closest_rival = part.rival if len({one.rival for one in parts}) > 1 else None
    verdict.samples, verdict.run_ids = list(samples.taken.values()), frozenset(samples.run_ids)


def _add_p(verdict: Verdict, decision: Decision) -> None:
    # Either side of a margin can contradict `about`, so that p counts twice.
    sides = decision.part.finding.sides
    p_for, p_against = decision.p_for, min(1, decision.p_against * sides)
    verdict.p, verdict.p_sides = float(min(p_for, p_against)), sides if p_against < p_for else 1
    correction = ALPHA / verdict.level
    verdict.p_values = min(1, p_for * correction), min(1, p_against * correction)


def _guess_seeds(
    verdict: Verdict,
    parts: Sequence[Part],
    sizes: tuple[Size, ...],
    schedule: Schedule,
    is_pilot: bool,
) -> None:
    """Guess which size would settle a claim, at its next look's level. The first is the present."""
    if verdict.low is None or verdict.high is None:
        return
    counts = np.array([size.seeds for size in sizes[1:]])
    levels = np.full(len(counts), ALPHA) if is_pilot else schedule.levels_of_next(sizes[1:])
    findings = [part.finding for part in parts]
    power = statistics.power_to_settle(findings, counts - sizes[0].seeds, levels)
    if len(enough := counts[power >= POWER]):
        verdict.seeds_needed = int(enough[0])
        return
    bound = min(verdict.bounds, key=lambda bound: abs(bound - (verdict.estimate or 0)))
    distance = max(abs(verdict.low - bound), abs(verdict.high - bound))
    note = f"the effect is within {distance:.2g} of {bound:g}, with no guess of the seeds needed"
    has_items = any(part.items == "counted" for part in parts)
    verdict.notes.append(f"{note}, and it may need more test items too" if has_items else note)


def _add_holm(verdicts: Sequence[Verdict]) -> None:
    """Correct over the claims, for a bound on the whole study. It decides nothing."""
    tested = [(verdict, verdict.p_values) for verdict in verdicts if verdict.p_values]
    for_, against = (statistics.holm([pair[side] for _, pair in tested]) for side in (0, 1))
    for (verdict, (p_for, p_against)), holm_for, holm_against in zip(
        tested, for_, against, strict=True
    ):
        verdict.p_holm = float(holm_against if p_against < p_for else holm_for)
