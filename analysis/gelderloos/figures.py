"""Figures 2, 3 and 4, and the learning-rate figure."""

from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.gelderloos import published
from analysis.gelderloos.rates import SCORES
from replicate.reporting import plotting
from replicate.reporting.intervals import mean_over_seeds

LOOKS = {
    condition: {"color": colour, "marker": marker}
    for condition, colour, marker in zip(
        published.CONDITIONS, ("#0072B2", "#009E73", "#CC79A7", "#D55E00"), "osv^", strict=True
    )
}
OVERLAPS = {
    "overlap_curiosity_plasticity": "curiosity and plasticity",
    "overlap_curiosity_novelty": "curiosity and novelty",
    "overlap_plasticity_novelty": "plasticity and novelty",
    "overlap_all": "all three",
}


def _looks(table: pd.DataFrame) -> dict[str, Any]:
    """The paper's conditions keep their looks, and a user's own rules get others."""
    rules = [name for name in table["selection"].unique() if name not in LOOKS]
    looks = zip(rules, cycle(("#000000", "#E69F00", "#56B4E9")), cycle("DPX*"))
    return LOOKS | {name: {"color": colour, "marker": marker} for name, colour, marker in looks}


def draw_learning(curves: pd.DataFrame, score: str, baseline: float, title: str) -> Figure:
    figure = Figure(figsize=(7.2, 3.3), layout="constrained")
    train, test = figure.subplots(1, 2, sharey=score == "comprehension")
    for axes, column in ((train, f"train_{score}"), (test, score)):
        for condition, look in _looks(curves).items():
            selected = curves[curves["selection"] == condition]
            if selected.empty:
                continue
            by_seed = selected.pivot(index="step", columns="seed", values=column)
            axes.plot(by_seed.index, by_seed, color=look["color"], linewidth=0.5, alpha=0.35)
            axes.plot(by_seed.mean(axis=1), label=condition, markevery=0.12, zorder=3, **look)
        axes.set(xlabel="Epoch", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    test.axhline(baseline, color="0.3", linewidth=0.8, linestyle=":", label="baseline")
    train.set(title="Training: selected objects", ylabel="Accuracy", ylim=(0, 1.02))
    test.set(title="Test: all objects", ylim=(0, None))
    test.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.suptitle(title, x=0.01, ha="left")
    return figure


def draw_overlap(
    curves: pd.DataFrame, authors: pd.DataFrame | None, title: str, last_comparable: float
) -> Figure:
    """The paper's values are drawn up to the epoch `last_comparable`."""
    figure = Figure(figsize=(6.6, 3.3), layout="constrained")
    axes = figure.subplots()
    for (column, label), colour, marker in zip(
        OVERLAPS.items(), plotting.COLOURS, plotting.MARKERS, strict=False
    ):
        summary = mean_over_seeds(curves, ["step"], column)
        plotting.draw_band(axes, summary, "step", colour, label=label, marker=marker, markevery=0.1)
        if authors is not None:
            axes.plot(authors[column], color=colour, ls="--", lw=1)
            continue
        for epoch, share in published.OVERLAPS.get(column, {}).items():
            if epoch <= min(curves["step"].max(), last_comparable):
                plotting.mark_published(axes, epoch, share, colour)
    if authors is None:
        plotting.explain_published(axes, "paper")
    else:
        axes.plot([], [], color="0.2", ls="--", lw=1, label="the authors' runs")
    axes.set(title=title, xlabel="Epoch", ylabel="Share of validation scenes", ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def draw_rates(runs: pd.DataFrame, best: float, title: str) -> Figure:
    figure = Figure(figsize=(7.2, 3.3), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, score in zip(panels, SCORES, strict=True):
        for condition, look in _looks(runs).items():
            selected = runs[runs["selection"] == condition]
            if not selected.empty:
                axes.plot(selected["lr"], selected[score], ".", color=look["color"], alpha=0.4)
                axes.plot(selected.groupby("lr")[score].mean(), label=condition, **look)
        diverged = runs[runs["status"] == "diverged"]
        if not diverged.empty:
            axes.plot(diverged["lr"], diverged[score], "kx", clip_on=False, label="diverged")
        axes.axvline(best, color="0.3", linewidth=0.8, linestyle=":", label="ranked first")
        name = score.removeprefix("validation_").capitalize()
        axes.set(title=name, xscale="log", xlabel="Learning rate", ylim=(0, None))
        tried = sorted(runs["lr"].unique())
        axes.set_xticks(tried, [f"{rate:g}" for rate in tried], rotation=45 * (len(tried) > 6))
        axes.minorticks_off()
    panels[0].set(ylabel="Best validation accuracy")
    panels[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.suptitle(title, x=0.01, ha="left")
    return figure
