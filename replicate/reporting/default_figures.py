"""The default table and figures: each metric over the first two axes, and over steps."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from replicate.reporting import plotting
from replicate.reporting.common_steps import on_common_steps
from replicate.reporting.intervals import REPEAT, describe_seeds, format_mean, mean_over_seeds
from replicate.reporting.outputs import Outputs, file_name
from replicate.reporting.settings import for_each_setting
from replicate.verdicts.results import Results
from replicate.verdicts.scores import Criterion, Scores
from trainables.curve_scores import describe_average, is_average

MAX_METRICS = 6
MAX_SERIES = 12
DASHES = ("-", "--", ":", "-.")
MAX_ROWS = 500
MAX_POINTS_OF_A_CURVE = 500
# The drawing code knows columns by their role, as a user's may be called anything, even "mean".
ROLES = ("x", "series")


def analyse(results: Results, outputs: Outputs) -> None:
    # An axis that claims compare over comes first, so that its values share a figure.
    compared = {name for claim in results.header.study.claims for name in claim.compared}
    ranked = sorted(
        results.varying, key=lambda name: (name not in compared, -len(results.planned[name]))
    )
    fits_colours = {name for name in ranked if len(results.planned[name]) <= MAX_SERIES}
    partners = [name for name in ranked[1:] if {ranked[0], name} & fits_colours]
    axes = ranked[:1] + partners[:1]
    # The longer goes along x.
    axes.sort(key=lambda name: (-len(results.planned[name]), results.varying.index(name)))
    score = _judged_score(results)
    shown = _scored(results, score) if score else results
    for_each_setting(shown, axes, outputs, partial(_analyse_setting, axes=axes, score=score))


class Score(NamedTuple):
    """How a table reads each run's curve, in place of its final value."""

    step: str
    by: Criterion | None = None

    @property
    def words(self) -> str:
        return "at the chosen step" if self.by else f"as {describe_average(self.step)}"


def _judged_score(results: Results) -> Score | None:
    """Find how claims or the search read a run, so that the table shows what is judged."""
    study, search = results.header.study, results.header.study.search
    steps = [(step, claim) for claim in study.claims for step in claim.steps]
    for step, claim in [*steps, *([(search.step, None)] if search and not study.claims else [])]:
        if is_average(step):
            return Score(step)
        if step == ("chosen" if claim else "best"):
            if claim and (by := claim.chosen_by):
                criterion = Criterion([by.metric], by.sign)
            elif search:
                criterion = Criterion(search.metrics, search.sign)
            else:
                return None
            return Score("chosen", criterion) if {*criterion.metrics} <= {*results.curves} else None
    return None


def _scored(results: Results, score: Score) -> Results:
    scores, rows = Scores(results), np.arange(len(results.runs))
    names = [name for name in results.metrics if name in results.curves]
    values = {name: scores.read(rows, name, *score) for name in names}
    return replace(results, runs=results.runs.assign(**values))


def _analyse_setting(
    results: Results,
    outputs: Outputs,
    prefix: str | None,
    axes: Sequence[str],
    score: Score | None,
) -> None:
    runs, curves = results.finished, results.finished_curves
    claimed = {name for claim in results.header.study.claims for name in claim.metrics}
    ranked = sorted(results.metrics, key=lambda name: name not in claimed)
    metrics, others = ranked[:MAX_METRICS], ranked[MAX_METRICS:]
    if not metrics:
        return
    by = ROLES[: len(axes) or 1]
    summaries = {
        name: mean_over_seeds(_by_role(results, runs, axes, name), by, "y") for name in metrics
    }
    first = summaries[metrics[0]]
    notes = [describe_seeds(first, results.header.unit), *results.notes()]
    title, chosen = "Final metrics", []
    if score:
        title = f"Metrics {score.words}"
    if score and score.by:
        chosen = [f"A curve is read where {' and '.join(score.by.metrics)} was best."]
    cells = [format_mean(summary.head(MAX_ROWS)) for summary in summaries.values()]
    keys = [
        [str(results.planned[name][position]) for position in first[role].head(MAX_ROWS).tolist()]
        for role, name in zip(ROLES, axes, strict=False)
    ]
    rows = [[*axes, *metrics], *map(list, zip(*keys, *cells, strict=True))]
    cut = [f"The first {MAX_ROWS} of {len(first)} conditions."] if len(first) > MAX_ROWS else []
    if others:
        named = ", ".join(others[:10]) + (f" and {len(others) - 10} more" if others[10:] else "")
        cut.append(f"Only runs.parquet has {named}; a metric that a claim names is shown first.")
    outputs.table(title, rows, " ".join(chosen + notes + cut), name="final_metrics")
    if prefix is None:
        return
    for metric, summary in summaries.items():
        name = prefix + file_name(metric)
        figure = _draw_final(summary, axes, metric, results)
        if score and metric in curves:
            figure.axes[0].set_title(f"{metric} {score.words}")
        plotting.save(figure, outputs, f"{name}_final", chosen + notes)
        if metric in curves and "step" in curves and curves[metric].notna().any():
            steps = _by_role(results, curves, axes, metric).assign(
                step=curves["step"], run=curves["run_id"]
            )
            figure, left_out = _draw_curves(steps, axes, metric, results)
            plotting.save(figure, outputs, f"{name}_curves", [*notes, *left_out])


def _by_role(
    results: Results, table: pd.DataFrame, axes: Sequence[str], metric: str
) -> pd.DataFrame:
    """Put each value's position in the study file for the value, which keeps their order."""
    columns = {
        role: pd.Index(results.planned[name]).get_indexer(pd.Index(table[name])).astype("int32")
        for role, name in zip(ROLES, axes, strict=False)
    }
    columns |= {REPEAT: table[REPEAT].to_numpy()} if REPEAT in table else {}
    return pd.DataFrame({"x": 0, "y": table[metric], **columns}, copy=False)


def _draw_final(summary: pd.DataFrame, by: Sequence[str], metric: str, results: Results) -> Figure:
    figure = Figure(figsize=(6.2, 3.3), layout="constrained")
    axes, x = figure.subplots(), by[0] if by else "all runs"
    groups: list[Any] = list(summary.groupby("series")) if by[1:] else [("", summary)]
    points = results.planned.get(x, [""])
    is_numeric = not any(isinstance(point, str | bool) for point in points)
    for position, ((value, series), colour) in enumerate(
        zip(groups, plotting.series_colours(len(groups)), strict=True)
    ):
        look: dict[str, Any] = {"marker": plotting.MARKERS[position % len(plotting.MARKERS)]}
        look["label"] = f"{by[1]} = {results.planned[by[1]][value]}" if by[1:] else None
        if is_numeric:
            series = series.assign(x=[points[place] for place in series["x"]]).sort_values("x")
            plotting.draw_band(
                axes, series, "x", colour, markevery=max(1, len(series) // 25), **look
            )
        else:
            dodge = 0.5 * (position + 0.5) / len(groups) - 0.25
            places = series["x"] + dodge
            axes.errorbar(
                places, series["mean"], series["margin"], ls="", color=colour, ms=5, **look
            )
    if not is_numeric:
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(str(points)) > 70 else {}
        axes.set_xticks(range(len(points)), list(map(str, points)), **slant)
        axes.set_xlim(-0.5, len(points) - 0.5)
    elif 0 < 100 * min(points) <= max(points) and statistics.median(points) < max(points) / 4:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.set(title=f"Final {metric}", xlabel=x, ylabel=metric)
    if by[1:]:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def _draw_curves(
    curves: pd.DataFrame, by: Sequence[str], metric: str, results: Results
) -> tuple[Figure, list[str]]:
    figure = Figure(figsize=(6.6, 3.3), layout="constrained")
    axes = figure.subplots()
    roles, has_value = list(ROLES[: len(by) or 1]), curves["y"].notna()
    groups = sorted(curves[roles][has_value].drop_duplicates().itertuples(index=False, name=None))
    shown = groups[:: -(-len(groups) // MAX_SERIES)]
    levels = [list(dict.fromkeys(key[place] for key in shown)) for place in (0, -1)]
    # Colour means what it does in the final figure, unless dashes cannot tell the rest apart.
    coloured, dashed = (-1, 0) if len(levels[0]) <= len(DASHES) else (0, -1)
    colours = plotting.series_colours(len(levels[coloured]))
    notes = [""]
    for values in shown:
        steps = curves[(curves[roles] == list(values)).all(axis=1) & has_value]
        colour = colours[levels[coloured].index(values[coloured])]
        dashes = DASHES[levels[dashed].index(values[dashed]) % len(DASHES) if by[1:] else 0]
        steps, note = on_common_steps(steps)
        summary = mean_over_seeds(steps, ["step"], "y")
        notes += [note] if note not in notes else []
        label = ", ".join(
            f"{name} = {results.planned[name][position]}"
            for name, position in zip(by, values, strict=False)
        )
        thinned = summary.iloc[:: -(-len(summary) // MAX_POINTS_OF_A_CURVE)]
        plotting.draw_band(axes, thinned, "step", colour, label=label, ls=dashes)
    axes.set(title=f"{metric} by step", xlabel="step", ylabel=metric)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if by:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    if len(shown) < len(groups):
        notes.append(f"Shown: {len(shown)} of {len(groups)} conditions.")
    return figure, notes[1:]
