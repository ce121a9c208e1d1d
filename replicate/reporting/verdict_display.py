"""Verdicts as a Parquet table, as a table for a paper, and as lines for a terminal."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from replicate.reporting.outputs import Outputs
from replicate.reporting.text_tables import number_format
from replicate.verdicts.judge import Verdict
from replicate.verdicts.parts import name_units
from replicate.verdicts.statistics import ALPHA, unseen_share
from trainables.contract import on_data
from trainables.parquet import encode_table

BADGES = {
    "supported": ("✓", "#7fcdb2"),
    "contradicted": ("✗", "#f0a273"),
    "inconclusive": ("?", "#f5eeb0"),
    "pending": ("…", "#dbe7f3"),
    "not testable": ("–", "#e8e8e8"),
}
TESTS = {
    "paired": "paired by {unit}",
    "Welch": "Welch's test, not paired",
    "one-sample": "a one-sample test",
    "binomial": "a binomial test",
    "stratified": "a t-test with each task's own luck",
    "jackknife": "a jackknife test",
}
MAX_LISTED = 60
MAX_TABULATED = 1000
SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("claim", "setting", "verdict")]
    + [(name, pa.float64()) for name in ("estimate", "low", "high", "confidence", "p", "p_holm")]
    + [
        (name, pa.int64())
        for name in ("n", "a_wins", "b_wins", "look", "seeds_needed", "diverged", "failed")
    ]
    + [(name, pa.string()) for name in ("measure", "test", "unit", "scope")]
    + [(name, pa.string()) for name in ("published", "data_kind", "note", "closest_rival")]
    + [
        (name, pa.float64())
        for name in ("median_effect", "worst_effect", "probability_of_improvement")
    ]
)


def add_tables(verdicts: Sequence[Verdict], outputs: Outputs) -> None:
    outputs.files["verdicts.parquet"] = bytes(encode_table(as_table(verdicts)))
    if not verdicts:
        return
    shown = verdicts[:MAX_TABULATED]
    marks, footnotes = _footnotes(shown)
    estimated = [verdict for verdict in shown if verdict.estimate is not None]
    metrics = {verdict.metric for verdict in estimated}
    styles = [_style([one for one in estimated if one.metric == metric]) for metric in metrics]
    style = max(styles, default="")  # with the decimals that the finest metric needs
    rows = [
        [
            "Claim",
            "Verdict",
            "Estimate",
            "Interval",
            name_units(verdicts[0].unit).capitalize()
            if len({one.unit for one in shown}) == 1
            else "n",
            "Wins",
        ]
    ]
    for verdict, mark in zip(shown, marks, strict=True):
        estimate = "" if verdict.estimate is None else f"{verdict.estimate:{style}}"
        numbers = [estimate, _interval(verdict, style), str(verdict.n or ""), _wins(verdict)]
        rows.append([f"{title(verdict)}{mark}", verdict.verdict, *numbers])
    caption = [f"Verdicts{on_data(verdicts[0].data_kind)}.", *method(shown), *footnotes]
    outputs.write_table("verdicts", rows, " ".join(caption))


def as_table(verdicts: Sequence[Verdict]) -> pa.Table:
    rows = [
        vars(verdict) | {"scope": "; ".join(verdict.scope), "note": "; ".join(verdict.notes)}
        for verdict in verdicts
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def title(verdict: Verdict) -> str:
    return f"{verdict.claim} ({verdict.setting})" if verdict.setting else verdict.claim


def wrapped_title(verdict: Verdict, width: int = 70) -> str:
    return textwrap.fill(title(verdict), width, max_lines=3)


def numbers(verdict: Verdict) -> str:
    if verdict.estimate is None:
        return "no estimate"
    style = _style([verdict])
    return f"{verdict.estimate:{style}} {_interval(verdict, style)}".strip()


def certainty(verdict: Verdict) -> str:
    parts = [_count(verdict), TESTS[verdict.test or "paired"].format(unit=verdict.unit)]
    if verdict.a_wins is not None:
        parts.append(f"{name_units(verdict.unit)} won {_wins(verdict)}")
    parts += _improvement(verdict)
    if verdict.p is not None:
        p = "p < 0.001" if verdict.p < 0.001 else f"p = {verdict.p:.2g}"
        sides, needed = ("one", "two")[verdict.p_sides - 1], verdict.p_sides * verdict.level
        parts.append(f"{sides}-sided {p}, where a verdict needs less than {needed:.2g}")
    if verdict.seeds_needed:
        parts.append(f"at a guess, {verdict.seeds_needed:,} seeds would settle it")
    return ", ".join(parts)


def remarks(verdict: Verdict) -> list[str]:
    """List what a verdict covers, and then what qualifies it."""
    return [*verdict.scope, *verdict.notes]


def tally(verdicts: Sequence[Verdict]) -> str:
    counts = Counter(str(verdict.verdict) for verdict in verdicts)
    return ", ".join(f"{counts[name]} {name}" for name in BADGES if name in counts)


def tested(verdicts: Sequence[Verdict]) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.verdict != "not testable"]


def shared_notes(verdicts: Sequence[Verdict]) -> list[str]:
    """List the notes that every tested claim has, which are then said once."""
    judged = tested(verdicts)
    return [
        note
        for one in judged[:1]
        for note in remarks(one)
        if all(note in remarks(other) for other in judged)
    ]


def method(verdicts: Sequence[Verdict], shows_wins: bool = True) -> list[str]:
    """Say how these claims were judged, and what holds for all of them."""
    if not (judged := tested(verdicts)):
        return []
    sentences = [sentence(note) for note in shared_notes(verdicts)]
    if not (judged := [verdict for verdict in judged if verdict.low is not None]):
        return sentences
    sentences.append(f"Each claim is judged alone, by its {1 - 2 * ALPHA:.0%} interval.")
    if any(map(_other_confidence, judged)):
        sentences.append("A wider one is corrected for repeated looks or for several comparisons.")
    units = name_units(next((one for one in judged if one.a_wins is not None), judged[0]).unit)
    fewest = min(
        (one.seeds for one in judged if one.unit != "sample" and not one.tested.across), default=0
    )
    if shows_wins and any(verdict.a_wins is not None for verdict in judged):
        sentences.append(f"Wins count the paired {units} in which each side was better.")
    if fewest:
        sentences.append(
            f"{fewest} seeds can miss what happens in {unseen_share(fewest):.0%} of runs."
        )
    return sentences


def for_terminal(verdicts: Sequence[Verdict]) -> str:
    lines = [f"Verdicts{on_data(verdicts[0].data_kind)}: {tally(verdicts)}"]
    if len(verdicts) > MAX_LISTED:
        for claim in dict.fromkeys(verdict.claim for verdict in verdicts):
            lines.append(f"  {claim}: {tally([one for one in verdicts if one.claim == claim])}")
        lines.append("Each setting's verdict is in verdicts.parquet and in the report.")
        return "\n".join([*lines, *_method_lines(verdicts)])
    marks, footnotes = _footnotes(verdicts)
    for verdict, mark in zip(verdicts, marks, strict=True):
        evidence = "" if verdict.verdict == "not testable" else f": {_briefly(verdict)}"
        lines.append(f"  {verdict.verdict:<13} {title(verdict)}{evidence}{mark}")
    return "\n".join([*lines, *footnotes, *_method_lines(verdicts)])


def _method_lines(verdicts: Sequence[Verdict]) -> list[str]:
    """Give each note on these verdicts a line, and the rest of the method one more."""
    sentences, n_notes = method(verdicts), len(shared_notes(verdicts))
    return list(filter(None, [*sentences[:n_notes], " ".join(sentences[n_notes:])]))


def _briefly(verdict: Verdict) -> str:
    parts = [numbers(verdict), _count(verdict)]
    if verdict.a_wins is not None:
        parts.append(f"wins {_wins(verdict)}")
    if verdict.effects is not None and verdict.estimate is not None:
        most = {"supported": "in most: ", "contradicted": "not in most: "}.get(verdict.verdict, "")
        count = f"{verdict.effects['holds'].sum()} of {verdict.n} {name_units(verdict.unit)}"
        parts = [f"{most}{count}", f"a share of {parts[0]}"]
    parts += _improvement(verdict)
    if verdict.test == "Welch":
        parts.append("Welch's test")
    if verdict.seeds_needed:
        parts.append(f"at a guess needs {verdict.seeds_needed} seeds")
    return ", ".join(parts)


def _improvement(verdict: Verdict) -> list[str]:
    chance = verdict.probability_of_improvement
    return [] if chance is None else [f"probability of improvement {chance:.2f}"]


def _footnotes(verdicts: Sequence[Verdict]) -> tuple[list[str], list[str]]:
    """Number the notes that not all claims have. Return each claim's marks, and the list."""
    shared = shared_notes(verdicts)
    notes = dict.fromkeys(
        note for verdict in verdicts for note in remarks(verdict) if note not in shared
    )
    labels = {note: f"({number})" for number, note in enumerate(notes, start=1)}
    marks = [
        "".join(f" {labels[note]}" for note in remarks(one) if note in labels) for one in verdicts
    ]
    return marks, [f"{label} {sentence(note)}" for note, label in labels.items()]


def sentence(note: str) -> str:
    return f"{note[0].upper()}{note[1:]}" if note.endswith("?") else f"{note[0].upper()}{note[1:]}."


def _style(verdicts: Sequence[Verdict]) -> str:
    margins = [
        (one.high - one.low) / 2 for one in verdicts if one.high is not None and one.low is not None
    ]
    sizes = [max(abs(one.estimate or 0), abs(one.low or 0), abs(one.high or 0)) for one in verdicts]
    return number_format(sizes, margins)


def _interval(verdict: Verdict, style: str) -> str:
    if verdict.low is None:
        return ""
    return f"[{verdict.low:{style}}, {verdict.high:{style}}]{_other_confidence(verdict)}"


def _other_confidence(verdict: Verdict) -> str:
    """Name a level that is not the usual one, with a digit to tell it from 100%."""
    if math.isclose(verdict.confidence, 1 - 2 * ALPHA):
        return ""
    decimals = max(1, -math.floor(math.log10(100 * (1 - verdict.confidence))))
    return f" at {verdict.confidence:.{decimals}%}"


def _count(verdict: Verdict) -> str:
    return f"n = {verdict.n}" + ("" if verdict.unit == "seed" else f" {name_units(verdict.unit)}")


def _wins(verdict: Verdict) -> str:
    return "" if verdict.a_wins is None else f"{verdict.a_wins}:{verdict.b_wins}"
