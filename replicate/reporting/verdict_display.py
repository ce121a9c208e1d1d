"""Verdicts as a Parquet table, as lines for a terminal, and across settings as one figure."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from replicate.reporting import plotting
from replicate.reporting.outputs import Outputs
from replicate.verdicts.judge import Verdict
from trainables.parquet import encode_table

TESTS = "Tests are one-sided at .05 over paired seeds, with Holm's correction over the claims."
METHOD = f"{TESTS} Intervals are 90% and unadjusted."
LOOKS = {
    "supported": ("✓", "#7fcdb2"),
    "contradicted": ("✗", "#f0a273"),
    "inconclusive": ("?", "#f5eeb0"),
    "not testable": ("–", "#e8e8e8"),
}
MAX_SETTINGS_DRAWN = 40
MAX_LISTED = 60
SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("claim", "setting", "verdict")]
    + [(name, pa.float64()) for name in ("estimate", "low", "high", "p", "p_holm")]
    + [(name, pa.int64()) for name in ("n", "seeds_needed", "diverged", "failed")]
    + [(name, pa.string()) for name in ("measure", "published", "data_kind", "note")]
)


def add_files(verdicts: Sequence[Verdict], outputs: Outputs) -> None:
    outputs.files["verdicts.parquet"] = bytes(encode_table(as_table(verdicts)))
    if figure := draw_settings(verdicts):
        tested = [verdict for verdict in verdicts if verdict.verdict != "not testable"]
        notes = [f"Seeds: {max(verdict.n for verdict in verdicts)}.", TESTS]
        if any(verdict.is_partial for verdict in verdicts):
            notes.append("* Judged on those of its values that this study has.")
        notes += [f"{note[0].upper()}{note[1:]}." for note in shared_notes(tested)]
        plotting.save(figure, outputs, "claims", notes)


def as_table(verdicts: Sequence[Verdict]) -> pa.Table:
    rows = [asdict(verdict) | {"note": "; ".join(verdict.notes)} for verdict in verdicts]
    return pa.Table.from_pylist(rows, SCHEMA)


def ours(verdict: Verdict) -> str:
    if verdict.estimate is None:
        return f"{verdict.measure}: no estimate"
    interval = "" if verdict.low is None else f" [{verdict.low:.3g}, {verdict.high:.3g}]"
    return f"{verdict.measure}: {verdict.estimate:.3g}{interval}"


def certainty(verdict: Verdict) -> str:
    parts = [f"n = {verdict.n}"]
    if verdict.p_holm is not None:
        parts.append("p < 0.001" if verdict.p_holm < 0.001 else f"p = {verdict.p_holm:.2g}")
    if verdict.seeds_needed:
        parts.append(f"about {verdict.seeds_needed:,} seeds would settle it")
    return ", ".join(parts)


def tally(verdicts: Sequence[Verdict]) -> str:
    counts = Counter(verdict.verdict for verdict in verdicts)
    return ", ".join(f"{counts[name]} {name}" for name in LOOKS if name in counts)  # type: ignore[index]


def shared_notes(verdicts: Sequence[Verdict]) -> list[str]:
    return [
        note for note in verdicts[0].notes if all(note in verdict.notes for verdict in verdicts)
    ]


def for_terminal(verdicts: Sequence[Verdict]) -> str:
    lines = [f"Verdicts on {verdicts[0].data_kind}: {tally(verdicts)}"]
    if len(verdicts) > MAX_LISTED:
        for claim in dict.fromkeys(verdict.claim for verdict in verdicts):
            same = [verdict for verdict in verdicts if verdict.claim == claim]
            lines += [f"  {claim}", f"      {'; '.join([tally(same), *shared_notes(same)])}"]
        return "\n".join([*lines, "Each setting's verdict is in verdicts.parquet and the report."])
    for verdict in verdicts:
        setting = f" ({verdict.setting})" if verdict.setting else ""
        lines.append(f"  {verdict.verdict:<13} {verdict.claim}{setting}")
        context = (
            [f"paper: {verdict.published}", *verdict.notes] if verdict.published else verdict.notes
        )
        below = [verdict.measure and f"{ours(verdict)}, {certainty(verdict)}", "; ".join(context)]
        lines += [" " * 18 + text for text in below if text]
    return "\n".join([*lines, METHOD])


def draw_settings(verdicts: Sequence[Verdict]) -> Figure | None:
    """Where each claim holds; None if there is one setting, or too many."""
    cells = {(verdict.claim, verdict.setting): verdict for verdict in verdicts if verdict.setting}
    claims = list(
        dict.fromkeys(key[0] for key, verdict in cells.items() if verdict.verdict != "not testable")
    )
    settings = list(dict.fromkeys(setting for claim, setting in cells if claim in claims))
    if not 2 <= len(settings) <= MAX_SETTINGS_DRAWN:
        return None
    kinds = [
        [
            cells[key].verdict if (key := (claim, setting)) in cells else "not testable"
            for setting in settings
        ]
        for claim in claims
    ]
    size = (4.2 + 0.45 * len(settings), 1.7 + 0.36 * len(claims))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    codes = [[list(LOOKS).index(kind) for kind in row] for row in kinds]
    colours = ListedColormap([colour for _, colour in LOOKS.values()])
    axes.pcolormesh(codes, cmap=colours, vmin=-0.5, vmax=3.5, edgecolors="white", linewidth=2)
    for y, row in enumerate(kinds):
        for x, kind in enumerate(row):
            axes.text(x + 0.5, y + 0.5, LOOKS[kind][0], ha="center", va="center", size=11)
    partial = {verdict.claim for verdict in verdicts if verdict.is_partial}
    labels = [textwrap.fill(f"{claim} *" if claim in partial else claim, 58) for claim in claims]
    axes.set_yticks([y + 0.5 for y in range(len(claims))], labels, size=8)
    positions = [x + 0.5 for x in range(len(settings))]
    axes.set_xticks(positions, settings, rotation=40, ha="left", rotation_mode="anchor", size=8)
    axes.xaxis.tick_top()
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
    axes.set_xlabel("    ".join(f"{mark} {kind}" for kind, (mark, _) in LOOKS.items()), size=8)
    figure.suptitle(f"Where each claim holds ({verdicts[0].data_kind})", x=0.01, ha="left")
    return figure
