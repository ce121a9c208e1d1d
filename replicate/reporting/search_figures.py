"""A search's candidates, as a table and a figure."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replicate.planning.search_space import CANDIDATE_COLUMNS, Dimension
from replicate.reporting import plotting
from replicate.reporting.outputs import Outputs, file_name
from replicate.reporting.text_tables import number_format
from replicate.verdicts.results import Results

MAX_PANELS = 4
MAX_CONTESTS_DRAWN = 12


def analyse(results: Results, outputs: Outputs) -> None:
    header, candidates = results.header, results.candidates
    search = header.study.search
    if not search or candidates.empty:
        return
    caption = (
        f"A score is the mean of {' and '.join(search.metrics)} over {search.seeds} seeds that the "
        f"replication does not use; {search.goal}d. A candidate with a run that diverged or "
        f"timed out cannot win. Data: {header.data.kind}."
    )
    if search.early_stopping:
        caption += " One whose first look was below the median so far was stopped."
    names = [name for name in candidates if name not in CANDIDATE_COLUMNS]
    looks = ["first_look"] if search.early_stopping else []
    rows = [["#", *map(str, names), *["first look"] * len(looks), "score", ""]]
    styles = {key: number_format(candidates[key]) for key in ("first_look", "candidate_score")}
    for row in candidates.to_dict("records"):
        scores = [
            "-" if pd.isna(row[key]) else f"{row[key]:{styles[key]}}"
            for key in [*looks, "candidate_score"]
        ]
        state = "winner" if row["is_winner"] else row["candidate_state"]
        rows.append([str(row["candidate"]), *(str(row[name]) for name in names), *scores, state])
    outputs.table("Search", rows, caption)

    contests = [str(name) for name in names if name not in header.study.searched]
    groups = candidates.groupby(contests, dropna=False) if contests else [((), candidates)]
    for position, (values, rivals) in enumerate(groups):
        label = ",".join(f"{name}={value}" for name, value in zip(contests, values, strict=True))
        has_scores = rivals[["first_look", "candidate_score"]].notna().any(axis=None)
        if position < MAX_CONTESTS_DRAWN and has_scores:
            figure = _draw(rivals, search.space, f"Search {label}".strip())
            name = f"search_{file_name(label)}".rstrip("_")
            plotting.save(figure, outputs, name, [caption])


def _draw(candidates: pd.DataFrame, space: dict[str, Dimension], title: str) -> Figure:
    names = list(space)[:MAX_PANELS]
    figure = Figure(figsize=(3.6 + 2.2 * len(names), 3.2), layout="constrained")
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name in zip(panels, names, strict=True):
        x = candidates[name].map(str) if space[name].choice else candidates[name]
        _draw_panel(axes, x, candidates)
        axes.set_xlabel(name)
        if space[name].log_uniform:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    panels[0].set_ylabel("Validation score")
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.suptitle(title, x=0.01, ha="left")
    return figure


def _draw_panel(axes: Axes, x: "pd.Series[Any]", candidates: pd.DataFrame) -> None:
    state, is_winner = candidates["candidate_state"], candidates["is_winner"]
    for label, chosen, column, look in (
        ("stopped (its first look)", state == "stopped", "first_look", {"mfc": "white"}),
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
    for label, mark in (("diverged", "kx"), ("timed out", "k+")):
        if (lost := state == label).any():
            bottom = axes.get_xaxis_transform()
            axes.plot(x[lost], [0.03] * lost.sum(), mark, transform=bottom, label=label)
