"""The notes beside a verdict: what qualifies it, why there is none, and what would help."""

from collections.abc import Sequence

from replicate.planning.claims import Claim
from replicate.planning.header import Header
from replicate.verdicts.choosing import SEEDS_THAT_ONLY_CHOOSE
from replicate.verdicts.contests import contests_behind
from replicate.verdicts.parts import FEWEST_FOR_A_SIGN_TEST, Part, name_units
from replicate.verdicts.samples import Samples
from replicate.verdicts.sequential import Schedule
from trainables.errors import plural

ADVICE = {
    "items": "most of its interval is the luck of the test items: add items, not seeds",
    "searches": "more searches would help it more than more seeds: raise repeats, up to the seeds",
    "seeds": "more seeds would help it, as well as more searches or settings",
    "values": "more values of its axis would help it more than more seeds",
}
LOST = ("failed", "timed out", "diverged")  # the states of candidates that have no score


def why_data_cannot_speak(claim: Claim, header: Header) -> str | None:
    if claim.published is not None and header.evidence == "generated":
        return "the data say nothing about the paper"
    if claim.published is not None and header.evidence == "stand-in" and claim.value is not None:
        return "the data are a stand-in, and this is an absolute value"
    return None


def qualifications(claim: Claim, samples: Samples, header: Header) -> list[str]:
    differences = samples.unnamed_differences() if header.source else []
    lost = _count_lost_candidates(samples)
    mixed = _mixed_changes(samples)
    notes = {
        "this is a pilot, whose verdicts are no findings and count as no look": header.is_pilot,
        f"its conditions also differ in {' and '.join(differences)}": differences,
        "judged on a stand-in": claim.published is not None and header.evidence == "stand-in",
        header.verdict_caveat: header.verdict_caveat,
        f"there are no runs at {' or '.join(samples.unplanned)}": samples.unplanned,
        f"candidates that failed, timed out or diverged: {lost}": lost,
        f"it mixes runs from before and after a change to {mixed}": mixed,
        **dict.fromkeys(samples.unscored(), True),
    }
    return [note for note, applies in notes.items() if applies]


def _mixed_changes(samples: Samples) -> str:
    """Name the accepted changes that only some of a claim's runs were made before."""
    results = samples.scores.results
    if not results.accepted_changes:
        return ""
    versions = results.runs["accepted_changes"][results.runs["run_id"].isin(samples.run_ids)]
    return "; ".join(versions.dropna().unique()) if versions.nunique(dropna=False) > 1 else ""


def _count_lost_candidates(samples: Samples) -> str:
    """Count them for each side, if any has some: its search then had less of its budget."""
    results = samples.scores.results
    if not (search := results.header.study.search):
        return ""
    runs = results.runs[results.runs["run_id"].isin(samples.run_ids)]
    contests = contests_behind(runs, results, search)
    counts = {one.label: one.candidates["candidate_state"].isin(LOST) for one in contests}
    if not any(is_lost.any() for is_lost in counts.values()):
        return ""
    return ", ".join(f"{name} {one.sum()} of {len(one)}".strip() for name, one in counts.items())


def remedy_for_unscored_runs(claim: Claim, samples: Samples, header: Header) -> str | None:
    if samples.failed:
        return "run them again"
    if samples.lacks_winner:
        return "one of its searches found no winner, so narrow the space or add candidates"
    if claim.diverged_as is not None or not (samples.diverged or samples.lacking):
        return None
    if samples.lacking and header.source:
        return "give the claim a diverged_as, or give one file per method if they were never run"
    return "give the claim a diverged_as"


def too_few_seeds(samples: Samples, header: Header) -> str:
    choosing = [one for one in samples.taken.values() if one.choice is not None]
    if not choosing:
        return f"a test needs two {'runs' if header.source else 'seeds'} of each condition"
    remedy = "add seeds, or name the value that you expect to be best"
    if any(one.step == "best" for one in choosing):
        remedy = 'add seeds, name a step, or use step = "chosen" with a chosen_by'
    needed = max(SEEDS_THAT_ONLY_CHOOSE + 2, (SEEDS_THAT_ONLY_CHOOSE + 1) * header.study.repeats)
    return f"an honest choice of the best needs {needed} seeds or more: {remedy}"


def too_few_values(claim: Claim, count: int) -> str:
    return (
        f"there is no verdict across {count} {name_units(claim.across or '')}, as even all of "
        f"{FEWEST_FOR_A_SIGN_TEST - 1} could be luck: add some, or speak of these alone with "
        "mean_over"
    )


def on_the_test(
    claim: Claim, shown: Part, parts: Sequence[Part], alpha: float, is_open: bool
) -> list[str]:
    remarks = [shown.finding.remark]
    if parts[1:] and (against := sum(part.finding.p_against < alpha for part in parts)):
        count = f"{against} of its {len(parts)} comparisons {'goes' if against == 1 else 'go'}"
        excuse = ", as chance allows among so many" if is_open else ""
        remarks.append(f"{count} against it{excuse}")
    if shown.is_skewed:
        remark = "its scores are badly skewed, so this test errs more often than it says"
        if claim.kind in ("beats", "no_worse", "peaks"):
            remark += ', and kind = "usually_beats" asks a question that withstands that'
        remarks.append(remark)
    return list(filter(None, remarks))


def on_a_further_look(number: int, schedule: Schedule, header: Header, claim: Claim) -> str:
    searches = f" after {plural(schedule.candidates, 'candidate')}" if header.study.search else ""
    return (
        f"it is look {number} at a claim that was left open at {schedule.declared[-1]} "
        f"{name_units(claim.across or 'seed')}{searches}, so its interval is wider"
    )
