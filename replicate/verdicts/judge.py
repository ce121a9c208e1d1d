"""One verdict for each claim and setting, with Holm's correction over the claims."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal

from statsmodels.stats.multitest import multipletests

from replicate.planning.claims import Claim
from replicate.verdicts.parts import Part, judge_parts
from replicate.verdicts.results import Results
from replicate.verdicts.samples import NotTestableError, Samples
from replicate.verdicts.statistics import ALPHA, seeds_to_settle


@dataclass
class Verdict:
    claim: str
    setting: str  # the values of the axes that the claim does not speak of
    published: str | None
    data_kind: str
    verdict: Literal["supported", "contradicted", "inconclusive", "not testable"] = "not testable"
    measure: str | None = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    n: int = 0
    seeds_needed: int | None = None
    diverged: int = 0
    failed: int = 0
    is_partial: bool = False  # the study has only some of the values that the claim names
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Case:
    verdict: Verdict
    parts: Sequence[Part]
    remedy: str  # if runs without a score block it, as their absence could decide it

    @property
    def p_for(self) -> float:
        return max(part.finding.p_for for part in self.parts)

    @property
    def p_against(self) -> float:
        """Any one part can contradict the claim, so each pays for the others."""
        return min(1, len(self.parts) * min(part.finding.p_against for part in self.parts))


def judge(results: Results) -> list[Verdict]:
    verdicts, families = [], defaultdict(list)
    for claim in results.header.study.claims:
        for setting in _settings(claim, results):
            label = ", ".join(
                value if name == "variant" else f"{name}={value}" for name, value in setting.items()
            )
            verdict = Verdict(claim.claim, label, claim.published, results.header.data.kind)
            verdicts.append(verdict)
            if case := _examine(claim, setting, results, verdict):
                families[setting.get("variant")].append(case)
    for cases in families.values():
        _decide(cases)
    return verdicts


def _settings(claim: Claim, results: Results) -> Iterator[dict[str, Any]]:
    free = [name for name in results.varying if name == "metric" or name not in claim.named]
    for point in product(*(results.planned[name] for name in free)):
        yield dict(zip(free, point, strict=True))


def _examine(
    claim: Claim, setting: Mapping[str, Any], results: Results, verdict: Verdict
) -> _Case | None:
    """Fill in what needs no other claim; None if the claim is not testable."""
    samples, header = Samples(results, claim, setting), results.header
    try:
        parts = list(judge_parts(claim, samples))
    except NotTestableError as reason:
        verdict.notes.append(str(reason))
        return None
    _show(verdict, max(parts, key=lambda part: part.finding.p_for))
    verdict.diverged, verdict.failed = len(samples.diverged), len(samples.failed)

    evidence = header.evidence if claim.published is not None else "original"
    if evidence == "generated" or (evidence == "stand-in" and claim.value is not None):
        what = (
            "say nothing about the paper"
            if evidence == "generated"
            else "are a stand-in, and this is an absolute value"
        )
        verdict.notes.append(f"the data {what}")
        return None
    counted = "left out" if claim.diverged_as is None else f"counted as {claim.diverged_as:g}"
    notes = {
        "judged on a stand-in": evidence == "stand-in",
        header.verdict_caveat: header.verdict_caveat,
        "provisional: the study is unfinished": not header.is_complete,
        f"without {' and '.join(samples.unplanned)}, which the study lacks": samples.unplanned,
        f"diverged runs {counted}: {verdict.diverged}": verdict.diverged,
        f"runs without this value {counted}: {len(samples.lacking)}": samples.lacking,
        f"failed runs left out: {verdict.failed}": verdict.failed,
    }
    verdict.notes += [note for note, applies in notes.items() if applies]
    verdict.is_partial = bool(samples.unplanned)
    is_unscored = (samples.diverged or samples.lacking) and claim.diverged_as is None
    remedy = (
        "retry them" if verdict.failed else "give the claim a diverged_as" if is_unscored else ""
    )
    return _Case(verdict, parts, remedy)


def _decide(cases: Sequence[_Case]) -> None:
    for_, against = (
        multipletests([getattr(case, side) for case in cases], method="holm")[1]
        for side in ("p_for", "p_against")
    )
    n_open = sum(min(pair) >= ALPHA for pair in zip(for_, against, strict=True))
    for case, holm_for, holm_against in zip(cases, for_, against, strict=True):
        verdict, leans_against = case.verdict, case.p_against < case.p_for
        key = (
            (lambda part: -part.finding.p_against)
            if leans_against
            else (lambda part: part.finding.p_for)
        )
        shown = max(case.parts, key=key)
        _show(verdict, shown)
        verdict.p = float(case.p_against if leans_against else case.p_for)
        verdict.p_holm = float(holm_against if leans_against else holm_for)
        if len(case.parts) > 1:
            verdict.measure = f"{shown.measure} (weakest of {len(case.parts)})"
        verdict.notes += filter(None, [shown.finding.remark])
        if case.remedy:
            verdict.verdict = "inconclusive"
            verdict.notes.append(f"their absence could decide it: {case.remedy}")
        elif verdict.p_holm < ALPHA:
            verdict.verdict = "contradicted" if leans_against else "supported"
        else:
            verdict.verdict = "inconclusive"
            _estimate_seeds(case, ALPHA / max(n_open, 1))


def _estimate_seeds(case: _Case, alpha: float) -> None:
    findings, verdict = [part.finding for part in case.parts], case.verdict
    if verdict.n < 2:
        return
    options = [
        seeds_to_settle(min(finding.effect_for for finding in findings), verdict.n, alpha),
        seeds_to_settle(
            max(finding.effect_against for finding in findings), verdict.n, alpha / len(findings)
        ),
    ]
    verdict.seeds_needed = min(filter(None, options), default=None)
    if verdict.seeds_needed is None:
        verdict.notes.append("at this estimate, no number of seeds would settle it")


def _show(verdict: Verdict, part: Part) -> None:
    verdict.measure, verdict.estimate, verdict.n = (
        part.measure,
        part.finding.estimate,
        part.finding.n,
    )
    verdict.low, verdict.high = part.finding.interval or (None, None)
