"""A search's figures: the best score against the budget, and each contest's candidates."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from replicate.planning.search_space import Search
from replicate.reporting import plotting
from replicate.reporting.outputs import Outputs, file_name
from replicate.verdicts.contests import ContestRows

MAX_PANELS = 6
PANELS_PER_ROW = 3
MAX_LOG_TICKS = 4  # as labels such as 0.0001 are wide
MAX_CONTESTS_DRAWN = 12


def draw(contests: Sequence[ContestRows], search: Search, caption: str, outputs: Outputs) -> None:
    drawn = contests[:MAX_CONTESTS_DRAWN]
    if scored := [one for one in drawn if one.candidates["candidate_score"].notna().any()]:
        notes = [caption, "A line that still moves near its end has not converged."]
        if scored[0].candidates["search_repeat"].nunique() > 1:
            notes.append(
                "A line is the median of a method's searches, and its band their range. "
                "Where bands overlap or cross, the ranking depends on luck or on the budget."
            )
        if len(contests) > len(drawn):
            labels = ", ".join(contest.label for contest in drawn)
            notes.append(f"Shown: {len(drawn)} of {len(contests)} searches, those for {labels}.")
        plotting.save(_draw_progress(scored, search), outputs, "search_progress", notes)
    for contest in drawn:
        if contest.candidates[["first_look", "candidate_score"]].notna().any(axis=None):
            name = f"search_for_{file_name(contest.label)}" if contest.label else "search"
            plotting.save(_draw_candidates(contest, search), outputs, name, [caption])


def _draw_progress(contests: Sequence[ContestRows], search: Search) -> Figure:
    figure = Figure(figsize=(6.2, 3), layout="constrained")
    axes = figure.subplots()
    for contest, colour in zip(contests, plotting.series_colours(len(contests)), strict=True):
        best = contest.best_so_far(search)
        middle, low, high = best.median(axis=1), best.min(axis=1), best.max(axis=1)
        axes.step(best.index, middle, where="post", color=colour, label=contest.label)
        axes.fill_between(best.index, low, high, step="post", color=colour, alpha=0.2, lw=0)
        records = middle.dropna().drop_duplicates()
        axes.plot(records.index, records, "o", color=colour, ms=3)
    axes.set(title="Best score so far", xlabel="Candidates tried", ylabel="Validation score")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    _widen_small_values(
        axes, pd.concat([one.best_so_far(search).melt()["value"] for one in contests])
    )
    if contests[0].label:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _widen_small_values(axes: Axes, scores: "pd.Series[float]") -> None:
    """Take a log scale for scores such as losses, or the poor ones would hide the rest."""
    if 0 < 20 * scores.min() < scores.max():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")


def _draw_candidates(contest: ContestRows, search: Search) -> Figure:
    candidates, names = contest.candidates, list(contest.space)[:MAX_PANELS]
    points = pd.DataFrame(
        map(contest.point, candidates.to_dict("records")), candidates.index, dtype=object
    )
    n_rows = -(-len(names) // PANELS_PER_ROW)
    n_columns = -(-len(names) // n_rows)
    figure = Figure(figsize=(3.6 + 2 * n_columns, 0.8 + 2.4 * n_rows), layout="constrained")
    panels = list(figure.subplots(n_rows, n_columns, sharey=True, squeeze=False).flat)
    for axes, name in zip(panels, names, strict=False):
        dimension = contest.space[name]
        _draw_panel(axes, points[name].map(str if dimension.choice else float), candidates, search)
        axes.set_xlabel(name)
        if dimension.is_log:
            axes.set_xscale("log")
            is_narrow = dimension.extremes[1] < 100 * dimension.extremes[0]
            ticks = LogLocator(subs=(1, 2, 5)) if is_narrow else LogLocator(numticks=MAX_LOG_TICKS)
            axes.xaxis.set_major_locator(ticks)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_locator(NullLocator())
    for axes in panels[len(names) :]:
        axes.remove()
    looks = candidates["first_look"].where(candidates["stopped_at"].isna())
    _widen_small_values(panels[0], candidates["candidate_score"].fillna(looks))
    for axes in panels[::n_columns]:
        axes.set_ylabel("Validation score")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(f"Search {contest.label}".strip(), x=0.01, ha="left")
    return figure


def _draw_panel(axes: Axes, x: "pd.Series[Any]", candidates: pd.DataFrame, search: Search) -> None:
    state, is_winner = candidates["candidate_state"], candidates["is_winner"]
    was_cut_off = candidates["stopped_at"].notna()
    for label, chosen, column, look in (
        (
            "stopped after its first look",
            (state == "stopped") & ~was_cut_off,
            "first_look",
            {"mfc": "white"},
        ),
        ("complete", state == "complete", "candidate_score", {}),
        (
            "winner",
            is_winner,
            "candidate_score",
            {"c": plotting.COLOURS[2], "marker": "*", "ms": 12},
        ),
    ):
        if chosen.any():
            style: dict[str, Any] = {"c": plotting.COLOURS[0], "marker": "o", "ms": 5, **look}
            axes.plot(x[chosen], candidates[column][chosen], ls="", label=label, **style)
    # These have no score that compares with a whole run's, and so lie along the worse edge.
    edge = 0.015 if search.goal == "maximize" else 1.03
    for label, lost, mark in (
        ("stopped at a step", was_cut_off, "k|"),
        ("diverged", state == "diverged", "kx"),
        ("failed or timed out", state.isin(["failed", "timed out"]), "k+"),
    ):
        if lost.any():
            top = axes.get_xaxis_transform()
            axes.plot(
                x[lost], [edge] * lost.sum(), mark, transform=top, label=label, ms=5, clip_on=False
            )
