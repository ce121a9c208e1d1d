"""A study's [sample]: how many settings were kept, the effect in each, and what decides it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replicate.planning.sampling import AXIS, FEWEST_KEPT, Sampling
from replicate.planning.search_space import Dimension
from replicate.reporting import plotting, verdict_display
from replicate.reporting.outputs import Outputs
from replicate.verdicts import statistics
from replicate.verdicts.judge import Verdict
from replicate.verdicts.results import Results

MAX_FIGURES = 8
LEVEL = 0.05
BINS = 4


def analyse(
    results: Results, sampling: Sampling, verdicts: Sequence[Verdict], outputs: Outputs
) -> None:
    _add_counts(results, sampling, outputs)
    tested = [one for one in verdict_display.tested(verdicts) if one.tested.across == AXIS]
    rows, settings = [["Claim", "Decided by"]], results.settings.set_index(AXIS)
    for number, verdict in enumerate(tested, 1):
        if verdict.effects is None or len(verdict.effects) < FEWEST_KEPT:
            continue
        effects = verdict.effects.sort_values("effect")
        values = settings.loc[effects.index, list(sampling.space)]
        deciding = _deciding(effects["effect"], values)
        rows.append([verdict_display.title(verdict), ", ".join(deciding) or "none shown"])
        if number <= MAX_FIGURES:
            notes = [
                "Each column is one kept setting: its effect above, and its parameters below.",
                f"Decided by: {rows[-1][1]}.",
            ]
            figure = _draw(verdict, effects, values, sampling)
            plotting.save(figure, outputs, f"settings_{number}", notes + results.notes()[:1])
    if rows[1:]:
        caption = (
            "The parameters on which a claim's effect depends among the kept settings, the "
            "strongest first, with their rank correlation. Kruskal and Wallis's test over each "
            f"one's quarters picks them, at {LEVEL:.0%} after Holm's correction."
        )
        outputs.table("What decides", rows, caption)


def _add_counts(results: Results, sampling: Sampling, outputs: Outputs) -> None:
    settings, rows = results.settings, [["Settings", "Count"], ["drawn", str(sampling.settings)]]
    for number, fit in enumerate(sampling.fit, 1):
        if settings[f"fit_{number}"].notna().any():
            rows.append([f"with {fit}", str(sum(map(fit.accepts, settings[f"fit_{number}"])))])
    caption = "Each fit sees only the settings that are left, on seeds that no claim uses."
    if not results.header.planned_runs and settings["is_kept"].notna().all():
        caption = (
            f"Too few settings are kept: {settings['is_kept'].sum()}, and a verdict needs "
            f"{FEWEST_KEPT}. Raise `settings`, or widen the space or a margin; settings.parquet "
            "has what each gave."
        )
    outputs.table("The sample", rows, caption, "sample")


def _deciding(effects: "pd.Series[float]", values: pd.DataFrame) -> list[str]:
    from scipy import stats

    p_values, names = [], []
    for name, column in values.items():
        is_number = column.dtype.kind in "if"
        bins = (
            pd.qcut(column, BINS, duplicates="drop")
            if is_number and column.nunique() > BINS
            else column.astype(str)
        )
        groups = [group for _, group in effects.groupby(bins, observed=True)]
        if groups[1:] and effects.nunique() > 1:
            p_values.append(stats.kruskal(*groups).pvalue)
            names.append(
                f"{name} ({column.rank().corr(effects.rank()):+.2f})" if is_number else str(name)
            )
    adjusted = statistics.holm(p_values)
    return [names[position] for position in np.argsort(p_values) if adjusted[position] < LEVEL]


def _draw(
    verdict: Verdict, effects: pd.DataFrame, values: pd.DataFrame, sampling: Sampling
) -> Figure:
    count, columns = len(sampling.space), np.arange(1, len(effects) + 1)
    figure = Figure(figsize=(6.6, 2.9 + 0.55 * count), layout="constrained")
    top, *panels = figure.subplots(count + 1, sharex=True, height_ratios=[3.8] + [1] * count)
    colours = np.where(effects["holds"], plotting.COLOURS[0], plotting.COLOURS[2])
    size = float(np.clip(900 / len(effects), 2, 14))
    top.scatter(columns, effects["effect"], size, colours, lw=0)
    top.axhline(0, color="k", lw=0.8)
    top.set_ylabel(f"Effect on {verdict.metric}")
    top.set_title(f"{verdict.effect_name}; blue: {effects['holds'].sum()} for the claim", size=8)
    for axes, (name, dimension) in zip(panels, sampling.space.items(), strict=True):
        _draw_parameter(axes, values[name], dimension, size, colours)
    panels[-1].set_xlabel("Kept settings, in the order of their effect")
    figure.suptitle(verdict_display.wrapped_title(verdict), x=0.01, ha="left", gid=plotting.CLAIM)
    return figure


def _draw_parameter(
    axes: Axes, values: "pd.Series[float]", dimension: Dimension, size: float, colours: np.ndarray
) -> None:
    heights: np.ndarray = values.to_numpy()
    if dimension.choice:
        heights, names = pd.factorize(values, sort=True, use_na_sentinel=False)
        ticks = np.unique(np.linspace(0, len(names) - 1, 3).round().astype(int))
        axes.set_yticks(ticks, [str(names[tick])[:14] for tick in ticks])
        axes.set_ylim(-0.5, len(names) - 0.5)
    else:
        axes.set_yscale("log" if dimension.is_log else "linear")
        axes.set_ylim(*dimension.extremes)
        axes.set_yticks(dimension.extremes, [f"{end:g}" for end in dimension.extremes])
        axes.minorticks_off()
    axes.scatter(np.arange(1, len(values) + 1), heights, size, colours, lw=0, clip_on=False)
    axes.set_ylabel(str(values.name), rotation=0, ha="right", va="center")
    axes.tick_params(axis="y", labelsize=7)
