"""The look that all figures share, and how they are saved."""

import re
import textwrap
import warnings
import zlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from io import BytesIO
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replicate.reporting.outputs import Outputs, Picture

FORMATS = ("png", "pdf")
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#009E73", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
MARKERS = "os^vP<>X"
NOTE_POINTS = 6.5


def style() -> AbstractContextManager[None]:
    return mpl.rc_context(
        {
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
    """Write the figure with its notes below it, where they cannot be separated from it."""
    characters = int(figure.get_figwidth() * 72 / (0.55 * NOTE_POINTS))
    footer = " ".join(notes)
    figure.text(
        0.015, -0.01, textwrap.fill(footer, characters), size=NOTE_POINTS, color="0.3", va="top"
    )
    figure.set_label(name)
    title = figure.get_suptitle() or figure.axes[0].get_title("left")
    for suffix in FORMATS:
        content = BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # in a user's names
            figure.savefig(content, format=suffix, dpi=200, bbox_inches="tight")
        outputs.files[f"figures/{name}.{suffix}"] = content.getvalue()
        if suffix == "png":
            described = f"{title}. {footer}"
            outputs.pictures.append(Picture(name, content.getvalue(), described, outputs.setting))


def file_name(text: str) -> str:
    """A user's text as one harmless part of a path. Different texts stay different."""
    safe = re.sub(r"[^\w=,. +-]|^\.", "_", text)[:80]
    return safe if safe == text else f"{safe}-{zlib.crc32(text.encode()):08x}"
