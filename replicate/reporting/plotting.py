"""The look that all figures share, and how they are saved."""

import re
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from io import BytesIO
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter, FuncFormatter
from matplotlib.transforms import Bbox

from replicate.reporting.outputs import Outputs, Picture

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#009E73", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
MARKERS = "os^vP<>X"
NOTE_POINTS = 6.5
CLAIM = "claim"
DPI = 200
MARGIN_INCHES = 0.1


def style() -> AbstractContextManager[None]:
    return mpl.rc_context(
        {
            "figure.autolayout": False,  # a matplotlibrc must not undo `_lay_out`
            "figure.constrained_layout.use": False,
            "font.size": 9,
            "axes.titlesize": 10,
            "axes.titlelocation": "left",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.grid": True,
            "axes.grid.axis": "y",
            "axes.axisbelow": True,
            "grid.color": "0.92",
            "legend.frameon": False,
            "legend.fontsize": 8,
            "lines.linewidth": 1.4,
            "lines.markersize": 3.5,
            "pdf.fonttype": 42,  # journals refuse Type 3 fonts
            "text.parse_math": False,  # a data set's name may hold a dollar sign
        }
    )


def series_colours(count: int) -> Sequence[Any]:
    if count <= len(COLOURS):
        return COLOURS[:count]
    return [mpl.colormaps["viridis"](position / count) for position in range(count)]


def draw_band(axes: Axes, summary: pd.DataFrame, x: str, colour: Any, **line: Any) -> None:
    """A line through the means of `mean_over_seeds`, within their intervals."""
    mean, margin = summary["mean"], summary["margin"]
    axes.plot(summary[x], mean, color=colour, **line)
    if len(summary) == 1:
        axes.errorbar(summary[x], mean, margin, color=colour)
    axes.fill_between(summary[x], mean - margin, mean + margin, color=colour, alpha=0.18, lw=0)


def mark_published(axes: Axes, x: float, y: float, colour: Any, label: str | None = None) -> None:
    axes.plot(x, y, "D", ms=5.5, mfc="white", mec=colour, mew=1.2, label=label, zorder=5)


def explain_published(axes: Axes, label: str) -> None:
    mark_published(axes, float("nan"), float("nan"), "0.2", label)


def save(figure: Figure, outputs: Outputs, name: str, notes: Iterable[str]) -> None:
    """Write a PDF for a paper with its caption in a text file, and a PNG with it drawn in."""
    figure.set_label(name)
    if outputs.labels:
        _apply_labels(figure, outputs)
    title, caption = figure.get_suptitle() or figure.axes[0].get_title("left"), " ".join(notes)
    with warnings.catch_warnings(record=True, action="always") as caught:
        box = _lay_out(figure)
        pdf = _render(figure, "pdf", box)
        codes = re.findall(r"Glyph (\d+)", " ".join(str(one.message) for one in caught or ()))
        if missing := {chr(int(code)) for code in codes}:
            outputs.missing_glyphs |= missing
            caption += f" {describe_missing(missing)}"
        footer = figure.text(
            0.015,
            -0.04 / figure.get_figheight(),
            textwrap.fill(caption, int(figure.get_figwidth() * 72 / (0.55 * NOTE_POINTS))),
            size=NOTE_POINTS, color="0.3", va="top",
        )  # fmt: skip
        footer_box = footer.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
        png = _render(figure, "png", Bbox.union([box, footer_box]))
    described = f"{title}. {caption}"
    outputs.files[f"figures/{name}.pdf"], outputs.files[f"figures/{name}.png"] = pdf, png
    outputs.files[f"figures/{name}.txt"] = f"{described}\n".encode()
    outputs.pictures.append(Picture(name, png, described, outputs.setting))


def describe_missing(characters: set[str]) -> str:
    return (
        f"The figures' font lacks {' '.join(sorted(characters)[:10])}, and shows boxes instead. "
        "Name one that has them as font.family in a matplotlibrc file, and run `replicate report`."
    )


def _apply_labels(figure: Figure, outputs: Outputs) -> None:
    """Name things as the study's [labels] do. A text that quotes a claim has the gid CLAIM."""
    for text in figure.findobj(Text):
        if text.get_gid() != CLAIM:
            text.set_text(outputs.labelled(text.get_text()))
    for axis in figure.findobj(Axis):
        if isinstance(axis.get_major_formatter(), FuncFormatter) and axis.get_gid() != CLAIM:
            names = axis.get_major_formatter().format_ticks(list(axis.get_ticklocs()))
            axis.set_major_formatter(FixedFormatter(list(map(outputs.labelled, names))))


def _lay_out(figure: Figure) -> Bbox:
    """Fix the layout, and return its extent in inches. Else each format would draw it twice."""
    figure.set_dpi(DPI)
    FigureCanvasAgg(figure)  # which keeps one renderer, and so the sizes of texts
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    return figure.get_tightbbox()


def _render(figure: Figure, suffix: str, box: Bbox) -> bytes:
    content = BytesIO()
    figure.savefig(content, format=suffix, dpi=DPI, bbox_inches=box.padded(MARGIN_INCHES))
    return content.getvalue()
