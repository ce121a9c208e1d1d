"""The conditions that claims compare, in one figure and one table, with every seed."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from replicate.reporting import plotting, verdict_display
from replicate.reporting.intervals import REPEAT, describe_seeds, format_mean, mean_over_seeds
from replicate.reporting.outputs import Outputs, file_name
from replicate.verdicts.judge import Verdict
from replicate.verdicts.parts import describe, name_units
from replicate.verdicts.results import Results
from replicate.verdicts.samples import Sample

MAX_FIGURES = 8
MAX_ROWS = 60


def analyse(results: Results, verdicts: Sequence[Verdict], outputs: Outputs) -> None:
    """Claims on one metric, in one setting, share their figure."""
    groups: dict[tuple[str, str], dict[str, Sample]] = defaultdict(dict)
    unscored: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for verdict in verdict_display.tested(verdicts):
        if verdict.tested.across or verdict.tested.average or verdict.tested.correlated:
            continue  # these have figures of their own
        notes = [verdict_display.sentence(note) for note in verdict.unscored]
        unscored[verdict.metric, verdict.setting] |= dict.fromkeys(notes)
        for sample in verdict.samples:
            if len(sample.values):
                samples, label = (
                    groups[verdict.metric, verdict.setting],
                    _label(sample, verdict, results),
                )
                if label not in samples or len(sample.values) > len(samples[label].values):
                    samples[label] = sample

    for (metric, setting), samples in list(groups.items())[:MAX_FIGURES]:
        labels = sorted(samples, key=lambda label: _position(samples[label], results))[:MAX_ROWS]
        values = {label: samples[label].values for label in labels}
        long = pd.concat(values, names=["label"]).rename("y").reset_index(level=0)
        if results.header.counts_searches:
            long[REPEAT] = long.index % results.header.study.repeats
        summary = mean_over_seeds(long, ["label"], "y").set_index("label").loc[labels]
        notes = [describe_seeds(summary, results.header.unit), *unscored[metric, setting]]
        notes += results.notes(counts_diverged=False)
        if len(samples) > MAX_ROWS:
            notes.append(f"Shown: {MAX_ROWS} of {len(samples)} conditions.")
        if len(groups) > MAX_FIGURES:
            notes.append(f"Only the first {MAX_FIGURES} of {len(groups)} comparisons are shown.")
        title = f"Compared: {metric} ({setting})" if setting else f"Compared: {metric}"
        name = file_name(f"compared_{metric} {setting}".strip())
        cells = zip(labels, summary["n"].astype(str), format_mean(summary), strict=True)
        rows = [
            ["Condition", name_units(results.header.verdict_unit).capitalize(), metric],
            *map(list, cells),
        ]
        # No other table has the values at the best step or rate.
        has_choice = any(sample.choice is not None for sample in samples.values())
        outputs.table(title, rows, " ".join(notes), name, in_terminal=has_choice and not setting)
        figure = _draw(values, summary, metric, title)
        plotting.save(figure, outputs, name, ["Each dot is a run, or a seed's mean.", *notes])


def _label(sample: Sample, verdict: Verdict, results: Results) -> str:
    selector = {
        name: sample.condition[name] for name in results.planned if name in sample.condition
    }
    selector |= {} if sample.step is None else {"step": sample.step}
    texts = [name for name, value in selector.items() if isinstance(value, str) and name != "step"]
    parts = [
        f"{name} {value}"
        if name in texts and texts[1:] and name != "variant"
        else describe({name: value})
        for name, value in selector.items()
    ]
    parts += [f"best {name}" for name in sample.choice or () if name != "step"]
    if sample.metric != verdict.metric or not parts:
        parts.append(sample.metric)
    return ", ".join(parts)


def _position(sample: Sample, results: Results) -> list[float]:
    """Order the conditions as the table of final metrics does."""
    longest_first = sorted(results.varying, key=lambda name: -len(results.planned[name]))
    axes = [name for name in (*longest_first, *results.planned) if name in sample.condition]
    places: list[float] = [results.planned[name].index(sample.condition[name]) for name in axes]
    return [*places, sample.step if isinstance(sample.step, int | float) else np.inf]


def _draw(
    values: Mapping[str, "pd.Series[float]"], summary: pd.DataFrame, metric: str, title: str
) -> Figure:
    row_inches = 0.42 if len(values) < 10 else 0.19
    figure = Figure(figsize=(5.6, 1 + row_inches * len(values)), layout="constrained")
    axes, scatter = figure.subplots(), np.random.default_rng(0)
    for row, sample in enumerate(values.values()):
        heights = row + scatter.uniform(-0.27, 0.27, len(sample))
        axes.plot(sample, heights, ".", color=plotting.COLOURS[0], alpha=0.5, ms=4, mew=0)
    rows = range(len(values))
    axes.errorbar(summary["mean"], rows, xerr=summary["margin"], fmt="|", color="k", ms=7, lw=1.2)
    axes.set_yticks(
        rows, [textwrap.shorten(label, 48, placeholder=" …") for label in values], size=8
    )
    axes.set(xlabel=metric, ylim=(len(values) - 0.4, -0.6))
    figure.suptitle(title, x=0.01, ha="left")
    return figure
