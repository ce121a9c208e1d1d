"""One verdict for each claim and setting. docs/claims.md has the method."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal

from replicate.planning.claims import Claim
from replicate.verdicts import statistics
from replicate.verdicts.parts import Part, judge_parts
from replicate.verdicts.results import Results
from replicate.verdicts.samples import NotTestableError, Sample, Samples
from replicate.verdicts.statistics import ALPHA

Ruling = Literal["supported", "contradicted", "inconclusive", "not testable"]
MOST_SEEDS_FORESEEN = 10  # times those used; beyond that, an estimate of power is noise


@dataclass
class Verdict:
    """What the results say of one claim in one setting."""

    claim: str
    setting: str  # the values of the axes that the claim does not speak of
    published: str | None
    data_kind: str
    metric: str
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
    a_wins: int | None = None
    b_wins: int | None = None
    seeds_needed: int | None = None
    diverged: int = 0
    failed: int = 0
    notes: list[str] = field(default_factory=list)

    p_values: tuple[float, float] | None = None  # for and against, with the looks paid for
    parts: int = 1
    samples: Sequence[Sample] = ()
    unscored: Sequence[str] = ()  # the notes on runs without a score
    run_ids: frozenset[str] = frozenset()
    seeds_wanted: int | None = None  # by its next look, for the conditions of those runs


def judge(results: Results) -> list[Verdict]:
    """Judge each claim, apart for each setting of the axes that it does not name."""
    verdicts, families = [], defaultdict(list)
    for claim in results.header.study.claims:
        for setting in _settings(claim, results):
            verdicts.append(_follow_looks(claim, setting, results))
            families[setting.get("variant")].append(verdicts[-1])
    for family in families.values():
        _add_holm(family)
    return verdicts


def decide(parts: Sequence[Part], alpha: float) -> tuple[Ruling, Part, float, float]:
    """Return the ruling, the part that it rests on, and the p values for and against.

    Only all parts together support a claim. Any one can contradict it, so each pays for the others.
    """
    weakest = max(parts, key=lambda part: part.finding.p_for)
    worst = min(parts, key=lambda part: part.finding.p_against)
    p_for, p_against = weakest.finding.p_for, min(1, len(parts) * worst.finding.p_against)
    if p_against < alpha:
        return "contradicted", worst, p_for, p_against
    if p_for < alpha:  # the interval nearest its bound limits every part
        return "supported", min(parts, key=lambda part: part.finding.slack), p_for, p_against
    return "inconclusive", weakest, p_for, p_against


def _settings(claim: Claim, results: Results) -> Iterator[dict[str, Any]]:
    free = [name for name in results.varying if name == "metric" or name not in claim.named]
    variants = results.header.study.variants.values()
    if any(key in variant for key in claim.named & {"model", "data"} for variant in variants):
        free = [
            name for name in free if name != "variant"
        ]  # which the claim selects by another name
    if results.header.source and (named := [name for name in results.varying if name not in free]):
        # In a table, each method may come with its own rate, say. That makes no setting.
        values = results.runs.groupby(named)[free].nunique().max()
        free = [name for name in free if values[name] > 1 or name in results.header.by]
    for point in product(*(results.planned[name] for name in free)):
        yield dict(zip(free, point, strict=True))


def _follow_looks(claim: Claim, setting: Mapping[str, Any], results: Results) -> Verdict:
    """Judge at each declared number of seeds in turn, until one settles the claim."""
    looks = results.header.study.looks
    if len(looks) == 1:
        return _look(claim, setting, results, Samples(results, claim, setting), ALPHA)[0]
    alpha, earlier = statistics.level_per_look(looks), None
    for seeds in looks:
        samples = Samples(results, claim, setting, seeds)
        verdict, is_open = _look(claim, setting, results, samples, alpha)
        if samples.is_short and earlier:
            earlier.seeds_wanted, earlier.seeds_needed = seeds, None
            earlier.notes.append(f"its look at {seeds} seeds is still to come")
            return earlier
        if samples.is_short or not is_open:
            break
        earlier = verdict
    return verdict


def _look(
    claim: Claim, setting: Mapping[str, Any], results: Results, samples: Samples, alpha: float
) -> tuple[Verdict, bool]:
    """Return a verdict, and whether more seeds could settle it."""
    header = results.header
    label = ", ".join(
        str(value) if name == "variant" else f"{name}={value}" for name, value in setting.items()
    )
    verdict = Verdict(claim.claim, label, claim.published, header.data.kind, claim.metric)
    try:
        parts = list(judge_parts(claim, samples, alpha))
    except NotTestableError as reason:
        verdict.notes.append(str(reason))
        return verdict, False
    ruling, part, p_for, p_against = decide(parts, alpha)
    _fill_in(verdict, part, len(parts), alpha)
    verdict.diverged, verdict.failed = len(samples.diverged), len(samples.failed)
    verdict.unscored = samples.unscored()
    verdict.samples, verdict.run_ids = list(samples.taken.values()), frozenset(samples.run_ids)

    evidence = header.evidence if claim.published is not None else "original"
    if evidence == "generated":
        verdict.notes.append("the data say nothing about the paper")
        return verdict, False
    if evidence == "stand-in" and claim.value is not None:
        verdict.notes.append("the data are a stand-in, and this is an absolute value")
        return verdict, False

    verdict.verdict = ruling
    verdict.notes += _qualifications(samples, results, evidence == "stand-in")
    verdict.notes += filter(None, [part.finding.remark])
    is_unscored = (samples.diverged or samples.lacking) and claim.diverged_as is None
    if samples.failed or is_unscored:
        remedy = "run them again" if samples.failed else "give the claim a diverged_as"
        verdict.notes.append(f"the runs left out could decide it: {remedy}")
        # An interval from the survivors alone would mislead.
        verdict.verdict, verdict.low, verdict.high = "inconclusive", None, None
        return verdict, False

    # Either side of a margin can contradict `about`, so that p counts twice.
    p_against = min(1, p_against * part.finding.sides)
    verdict.p = float(min(p_for, p_against))
    verdict.p_values = min(1, p_for * ALPHA / alpha), min(1, p_against * ALPHA / alpha)
    if samples.unplanned and ruling == "supported":
        verdict.verdict, verdict.p, verdict.p_values = "inconclusive", None, None
        verdict.notes.append("it holds at the values that there are")
    elif ruling == "inconclusive":
        _foresee_seeds(verdict, parts, alpha)
    return verdict, ruling == "inconclusive"


def _qualifications(samples: Samples, results: Results, is_stand_in: bool) -> list[str]:
    has_looks = len(results.header.study.looks) > 1
    tagging_along = samples.unnamed_differences() if results.header.source else []
    notes = {
        f"its conditions also differ in {' and '.join(tagging_along)}": tagging_along,
        "judged on a stand-in": is_stand_in,
        results.header.verdict_caveat: results.header.verdict_caveat,
        "provisional: the study is unfinished": samples.is_short
        if has_looks
        else not results.is_complete,
        f"there are no runs at {' or '.join(samples.unplanned)}": samples.unplanned,
        **dict.fromkeys(samples.unscored(), True),
        "a run's best step is picked on the values that are tested, which flatters it": any(
            sample.step == "best" for sample in samples.taken.values()
        ),
    }
    return [note for note, applies in notes.items() if applies]


def _fill_in(verdict: Verdict, part: Part, n_parts: int, alpha: float) -> None:
    finding = part.finding
    verdict.measure = f"{part.measure} (weakest of {n_parts})" if n_parts > 1 else part.measure
    verdict.estimate = None if math.isnan(finding.mean.value) else finding.mean.value
    verdict.low, verdict.high = finding.interval or (None, None)
    verdict.a_wins, verdict.b_wins = part.wins or (None, None)
    verdict.test, verdict.n, verdict.bounds = part.test, finding.mean.n, finding.bounds
    verdict.confidence, verdict.parts = 1 - 2 * alpha, n_parts


def _foresee_seeds(verdict: Verdict, parts: Sequence[Part], alpha: float) -> None:
    findings = [part.finding for part in parts]
    if any(finding.p_against < alpha for finding in findings):
        verdict.notes.append(
            "one of its comparisons goes against it, as chance allows among several"
        )
    if verdict.low is None or verdict.high is None or any(one.mean.n < 2 for one in findings):
        return
    verdict.seeds_needed = statistics.seeds_to_settle(
        findings, alpha, MOST_SEEDS_FORESEEN * verdict.n
    )
    if verdict.seeds_needed is None:
        bound = min(verdict.bounds, key=lambda bound: abs(bound - (verdict.estimate or 0)))
        distance = max(abs(verdict.low - bound), abs(verdict.high - bound))
        verdict.notes.append(
            f"the effect is within {distance:.2g} of {bound:g}, too close for "
            f"{MOST_SEEDS_FORESEEN} times the seeds to settle"
        )


def _add_holm(verdicts: Sequence[Verdict]) -> None:
    """Correct over the claims, for a bound on the whole study. It decides nothing."""
    tested = [(verdict, verdict.p_values) for verdict in verdicts if verdict.p_values]
    for_, against = (statistics.holm([pair[side] for _, pair in tested]) for side in (0, 1))
    for (verdict, (p_for, p_against)), holm_for, holm_against in zip(
        tested, for_, against, strict=True
    ):
        verdict.p_holm = float(holm_against if p_against < p_for else holm_for)
