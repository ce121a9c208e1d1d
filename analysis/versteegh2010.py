"""The θ×λ table and Figures 1 to 3 of Versteegh, ten Bosch and Boves (2010)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replicate.cli.paper_script import run_script
from replicate.planning.sampling import AXIS, SEEDS_PER_SETTING
from replicate.reporting import plotting
from replicate.reporting.intervals import describe_seeds, format_mean, mean_over_seeds
from replicate.reporting.outputs import Outputs
from replicate.reporting.settings import for_each_setting
from replicate.verdicts.results import Results

BASELINE, LEARNING_CURVES, FINAL_ACCURACY = FIGURES = (
    "figure1_baseline",
    "figure2_learning_curves",
    "figure3_final_accuracy",
)
# The values in the paper's text, from one run each. Final accuracy is keyed by (lambda, theta).
PUBLISHED_AFTER_CLEAN = 0.41
PUBLISHED_FINAL = {(0.0, 0.0): 0.94, (0.4, 0.0): 0.74, (0.4, 0.5): 0.82, (0.4, 0.9): 0.90}
PUBLISHED_TEST_ITEMS = 100
FIGURE_2_LAMBDA = 0.4
FIGURE_2_THETAS = (0.0, 0.5, 0.9)


def analyse(results: Results, outputs: Outputs) -> None:
    if results.header.study.sample:
        _add_values_across_settings(results, outputs)
    else:
        for_each_setting(results, ["theta", "lambda"], outputs, _analyse_setting)


def _add_values_across_settings(results: Results, outputs: Outputs) -> None:
    """Look for settings with all five of the paper's values, and confirm them on other seeds."""
    runs, half = results.finished, results.header.study.seeds // 2
    if (
        results.missing
        or not half
        or not set(PUBLISHED_FINAL) <= {*zip(runs["lambda"], runs["theta"], strict=True)}
    ):
        return
    runs = runs.assign(is_fresh=runs["seed"] % SEEDS_PER_SETTING >= half)
    values = runs.pivot_table("accuracy", ["is_fresh", AXIS], ["lambda", "theta"])[
        list(PUBLISHED_FINAL)
    ]
    values.columns = pd.Index(
        [f"Final, λ = {level:g}, θ = {theta:g}" for level, theta in PUBLISHED_FINAL]
    )
    values.insert(
        0, "After the clean phase", runs.groupby(["is_fresh", AXIS])["accuracy_after_clean"].mean()
    )
    paper = np.array([PUBLISHED_AFTER_CLEAN, *PUBLISHED_FINAL.values()])
    margins = 2 * np.sqrt(2 * paper * (1 - paper) / PUBLISHED_TEST_ITEMS)
    is_near = (values - paper).abs() <= margins
    first, fresh = (is_near.xs(is_fresh).all(axis=1) for is_fresh in (False, True))
    means = values.groupby(AXIS).mean()
    rows = [["Accuracy", "Paper", "Median", "Range", "Settings near"]]
    for name, value, margin in zip(means, paper, margins, strict=True):
        own = means[name]
        near = ((own - value).abs() <= margin).sum()
        rows.append(
            [
                str(name),
                f"{value:.2f} ±{margin:.2f}",
                f"{own.median():.2f}",
                f"{own.min():.2f} to {own.max():.2f}",
                str(near),
            ]
        )
    confirmed = first.index[first & fresh]
    caption = (
        f"Over {len(means)} kept settings. Near all five values on their first {half} seeds: "
        f"{first.sum()}. Of those, confirmed on their other seeds: {len(confirmed)}"
        + (f" (sample {', '.join(map(str, confirmed[:10]))})." if len(confirmed) else ".")
    )
    outputs.table("The paper's five values", rows, caption, "published_values")


def _analyse_setting(results: Results, outputs: Outputs, prefix: str | None) -> None:
    summary = mean_over_seeds(results.finished, ["lambda", "theta"], "accuracy")
    caption = " ".join([describe_seeds(summary), *results.notes()])
    outputs.table("Final accuracy", _rows(summary, results), caption)
    if "wrong_share" in results.metrics:
        shares = mean_over_seeds(
            results.finished.drop_duplicates(["lambda", "seed"]), ["lambda"], "wrong_share"
        )
        rows = [
            [f"{level:g}", cell]
            for level, cell in zip(shares["lambda"], format_mean(shares, ".3f"), strict=True)
        ]
        outputs.table(
            "Labels that were really wrong", [["λ", "Share"], *rows], describe_seeds(shares)
        )
    if prefix is not None:
        _draw_all(results, summary, outputs, prefix)


def _rows(summary: pd.DataFrame, results: Results) -> list[list[str]]:
    """Give each theta a row, which fits a terminal better than the paper's orientation."""
    cells = summary.assign(cell=format_mean(summary, ".3f"))
    cells = cells.pivot(index="theta", columns="lambda", values="cell")
    thetas = [value for value in results.planned["theta"] if value in cells.index]
    cells = cells.loc[thetas, [value for value in results.planned["lambda"] if value in cells]]
    rows = [["θ", *(f"λ = {value:g}" for value in cells.columns)]]
    return rows + [[f"{theta:g}", *row.fillna("-")] for theta, row in cells.iterrows()]


def _draw_all(results: Results, final: pd.DataFrame, outputs: Outputs, prefix: str) -> None:
    first = results.finished.iloc[0]
    curves = results.finished_curves
    # The paper's values mean nothing beside other keywords, noise or gates, or at other steps.
    has_papers_rules = not any(":" in str(first.get(name)) for name in ("noise", "gate"))
    has_papers_task = first["n_keywords"] == 10 and has_papers_rules
    has_papers_sizes = (
        has_papers_task and first["n_clean"] == 40 and first["n_stimuli"] in (410, 450)
    )
    baseline = curves[(curves["lambda"] == 0) & (curves["theta"] == 0)]
    drawings = (
        (BASELINE, baseline, "θ = 0, λ = 0"),
        (LEARNING_CURVES, _figure_2_curves(curves), "λ above 0"),
        (FINAL_ACCURACY, None, ""),
    )
    for name, selected, needs in drawings:
        if selected is not None and selected.empty:
            if results.header.study.curves != []:
                outputs.lines.append(f"No {name}: no stored run at {needs} is among [[curves]].")
            continue
        figure = Figure(figsize=(6.2, 3.3), layout="constrained")
        axes = figure.subplots()
        if selected is None:
            summary, title = (
                final,
                _draw_final_accuracy(axes, final, results.planned["lambda"], has_papers_task),
            )
        else:
            summary = mean_over_seeds(selected, ["lambda", "theta", "step"], "accuracy")
            title = _draw_curves(axes, summary, first["n_clean"], has_papers_sizes)
        _finish(axes, f"{title} ({first['data_kind']})", chance=1 / first["n_keywords"])
        sizes = f"{first['n_test']:.0f} test items."
        notes = [describe_seeds(summary), sizes, *results.notes()]
        plotting.save(figure, outputs, prefix + name, notes)


def _figure_2_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """The paper's three conditions where the study has them, or else the nearest noise level."""
    noisy = curves[curves["lambda"] > 0]
    if noisy.empty:
        return noisy
    level = min(sorted(noisy["lambda"].unique()), key=lambda value: abs(value - FIGURE_2_LAMBDA))
    chosen: pd.DataFrame = noisy[noisy["lambda"] == level]
    has_papers_thetas = set(FIGURE_2_THETAS) <= set(chosen["theta"])
    return chosen[chosen["theta"].isin(FIGURE_2_THETAS)] if has_papers_thetas else chosen


def _draw_curves(axes: Axes, summary: pd.DataFrame, n_clean: int, with_paper: bool) -> str:
    level, last = summary["lambda"].iloc[0], summary["step"].max()
    thetas = summary["theta"].unique()
    colours = plotting.series_colours(len(thetas))
    for position, (theta, colour) in enumerate(zip(thetas, colours, strict=True)):
        curve = summary[summary["theta"] == theta]
        marker = plotting.MARKERS[position % len(plotting.MARKERS)]
        plotting.draw_band(
            axes, curve, "step", colour, label=f"θ = {theta:g}", marker=marker, markevery=5
        )
        if with_paper and (level, theta) in PUBLISHED_FINAL:
            plotting.mark_published(axes, last, PUBLISHED_FINAL[level, theta], colour)
    if with_paper:
        plotting.mark_published(axes, n_clean, PUBLISHED_AFTER_CLEAN, "0.2", "paper (one run)")
    axes.axvspan(0, n_clean, color="0.94", zorder=0)
    axes.text(n_clean / 2, 0.25, "clean phase", rotation=90, ha="center", va="center", size=7)
    axes.set(xlabel="Stimuli presented", ylabel="Test accuracy", xlim=(0, 1.02 * last))
    return f"Learning with wrong labels, λ = {level:g}" if level else "Baseline, θ = 0 and λ = 0"


def _draw_final_accuracy(
    axes: Axes, summary: pd.DataFrame, levels: Sequence[float], with_paper: bool
) -> str:
    colours = dict(zip(levels, plotting.series_colours(len(levels)), strict=True))
    for position, (level, colour) in enumerate(colours.items()):
        line = summary[summary["lambda"] == level]
        if line.empty:
            continue
        marker = plotting.MARKERS[position % len(plotting.MARKERS)]
        plotting.draw_band(axes, line, "theta", colour, label=f"λ = {level:g}", marker=marker)
    published = {
        key: value for key, value in PUBLISHED_FINAL.items() if with_paper and key[0] in colours
    }
    for (level, theta), accuracy in published.items():
        plotting.mark_published(axes, theta, accuracy, colours[level])
    if published:
        plotting.explain_published(axes, "paper (one run)")
    axes.set(xlabel="Confidence threshold θ", ylabel="Final test accuracy", xlim=(-0.02, 1.02))
    return "Active learning at each noise level"


def _finish(axes: Axes, title: str, chance: float) -> None:
    axes.axhline(chance, color="0.45", linewidth=0.8, linestyle=":", label="chance")
    axes.set(title=title, ylim=(0, 1.02))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


if __name__ == "__main__":
    run_script("versteegh2010", __doc__)
