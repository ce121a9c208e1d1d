"""The forest plot of a study's claims, and the map of the settings in which each holds."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from replicate.reporting import plotting, verdict_display
from replicate.reporting.outputs import Outputs
from replicate.reporting.verdict_display import BADGES
from replicate.verdicts.judge import Verdict
from replicate.verdicts.parts import name_units
from trainables.contract import on_data

FOREST, MAP = "verdicts", "claims"
INKS = {
    "supported": "#00785A",
    "contradicted": "#C24E00",
    "inconclusive": "#555555",
    "pending": "#555555",
}
MAX_ROWS = 40
MAX_SETTINGS = 40
CHARACTERS_PER_LINE = 78
INCHES_PER_LINE = 0.145


def draw(verdicts: Sequence[Verdict], outputs: Outputs) -> None:
    method = verdict_display.method(verdicts, shows_wins=False)
    if figure := _draw_map(verdicts):
        plotting.save(figure, outputs, MAP, method)
    estimated = [one for one in verdict_display.tested(verdicts) if one.estimate is not None]
    if not estimated:
        return
    notes = ["A claim holds in the shaded range, which ends at its bound.", *method]
    if any(one.parts > 1 for one in estimated):
        notes.append("A claim of several comparisons shows its weakest.")
    if left_out := len(verdicts) - len(estimated[:MAX_ROWS]):
        notes.append(f"Not shown: {left_out} of {len(verdicts)} verdicts.")
    plotting.save(_draw_forest(estimated[:MAX_ROWS]), outputs, FOREST, notes)


def _draw_forest(verdicts: Sequence[Verdict]) -> Figure:
    """Give each unit a panel. A claim's text stands above its interval, to fit a narrow page."""
    panels = defaultdict(list)
    for verdict in verdicts:
        share = f"share of {name_units(verdict.unit)}"
        units = {"binomial": share, "one-sample": verdict.metric, "jackknife": "correlation"}
        unit = units.get(verdict.test or "")
        text = f"{BADGES[verdict.verdict][0]} {verdict_display.title(verdict)}"
        lines = textwrap.wrap(text, CHARACTERS_PER_LINE, max_lines=3, placeholder=" …")
        panels[unit or f"difference in {verdict.metric}"].append((verdict, lines))
    heights = [sum(len(lines) + 1.7 for _, lines in rows) for rows in panels.values()]
    size = (5.6, 0.45 + 0.5 * len(panels) + INCHES_PER_LINE * sum(heights))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (unit, rows) in zip(grid[:, 0], panels.items(), strict=True):
        _draw_panel(axes, rows)
        axes.set_xlabel(unit)
    figure.suptitle(f"Verdicts{on_data(verdicts[0].data_kind)}", x=0.01, ha="left")
    return figure


def _draw_panel(axes: Axes, rows: Sequence[tuple[Verdict, list[str]]]) -> None:
    ends = [end for one, _ in rows for end in (one.low, one.high, one.estimate, *one.bounds)]
    finite = [end for end in ends if end is not None and math.isfinite(end)]
    room = 0.08 * (max(finite) - min(finite)) or 1
    left, right, y = min(finite) - room, max(finite) + room, 0.0
    for verdict, lines in rows:
        ink, (lower, upper) = INKS[verdict.verdict], verdict.bounds
        y += len(lines)
        axes.text(
            left,
            y + 0.15,
            "\n".join(lines),
            size=8,
            va="bottom",
            color=ink,
            clip_on=False,
            gid=plotting.CLAIM,
        )
        y += 0.75
        axes.fill_betweenx([y - 0.45, y + 0.45], max(lower, left), min(upper, right), fc="#E3EEF7")
        axes.vlines(
            [end for end in (lower, upper) if math.isfinite(end)], y - 0.45, y + 0.45, "k", lw=1
        )
        axes.hlines(y, left, right, "0.88", lw=0.5, zorder=0)
        if verdict.low is not None and verdict.high is not None:
            axes.plot([verdict.low, verdict.high], [y, y], color=ink, lw=2, solid_capstyle="butt")
        axes.plot([verdict.estimate or 0], [y], "o", color=ink, ms=4)
        axes.annotate(
            verdict_display.numbers(verdict), (right, y), (4, 0), textcoords="offset points",
            size=7.5, va="center", annotation_clip=False,
        )  # fmt: skip
        y += 0.95
    axes.set(xlim=(left, right), ylim=(y, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=6)
    for text in axes.texts[::2]:  # the claims may run on above the numbers
        text.set_in_layout(False)


def _draw_map(verdicts: Sequence[Verdict]) -> Figure | None:
    """Draw where each claim holds, unless there is only one setting, or too many."""
    cells = {(one.claim, one.setting): one.verdict for one in verdicts if one.setting}
    claims = list(dict.fromkeys(key[0] for key, kind in cells.items() if kind != "not testable"))
    settings = list(dict.fromkeys(setting for claim, setting in cells if claim in claims))
    if not (2 <= len(settings) <= MAX_SETTINGS and len(verdicts) > 8):
        return None
    kinds = [[cells.get((claim, one), "not testable") for one in settings] for claim in claims]
    size = (4.2 + 0.45 * len(settings), 1.7 + 0.36 * len(claims))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    codes = [[list(BADGES).index(kind) for kind in row] for row in kinds]
    colours = ListedColormap([colour for _, colour in BADGES.values()])
    axes.pcolormesh(
        codes, cmap=colours, vmin=-0.5, vmax=len(BADGES) - 0.5, edgecolors="white", linewidth=2
    )
    for y, row in enumerate(kinds):
        for x, kind in enumerate(row):
            axes.text(x + 0.5, y + 0.5, BADGES[kind][0], ha="center", va="center", size=11)
    labels = [textwrap.fill(claim, 58) for claim in claims]
    axes.set_yticks([y + 0.5 for y in range(len(claims))], labels, size=8)
    positions = [x + 0.5 for x in range(len(settings))]
    axes.set_xticks(positions, settings, rotation=40, ha="left", rotation_mode="anchor", size=8)
    axes.xaxis.tick_top()
    axes.invert_yaxis()
    axes.yaxis.set_gid(plotting.CLAIM)
    axes.tick_params(length=0)
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
    shown = [kind for kind in BADGES if any(kind in row for row in kinds)]
    axes.set_xlabel("    ".join(f"{BADGES[kind][0]} {kind}" for kind in shown), size=8)
    figure.suptitle(f"Where each claim holds{on_data(verdicts[0].data_kind)}", x=0.01, ha="left")
    return figure
