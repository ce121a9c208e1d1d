"""The curves of the runs that are still training."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from replicate.progress import RunProgress
from replicate.reporting import plotting
from replicate.reporting.outputs import Outputs

NAME = "training_now"
MAX_METRICS, MAX_LABELLED, COLUMNS = 6, 12, 3


def draw(runs: Mapping[str, RunProgress], outputs: Outputs) -> None:
    """Draw a panel for each metric, with a line for each run."""
    drawn = [run for run in runs.values() if run.curves]
    metrics = list(dict.fromkeys(name for run in drawn for name in run.curves))[:MAX_METRICS]
    if not metrics:
        return
    columns, rows = min(len(metrics), COLUMNS), -(-len(metrics) // COLUMNS)
    figure = Figure(figsize=(7, 0.9 + 2 * rows), layout="constrained")
    lines = {}
    for position, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(rows, columns, position, xlabel="step")
        axes.set_title(metric)
        for run, colour in zip(drawn, plotting.series_colours(len(drawn)), strict=True):
            if points := run.curves.get(metric):
                steps, values = zip(*points, strict=True)
                (lines[run.label],) = axes.plot(steps, values, "o-", color=colour, markevery=[-1])
    if len(lines) <= MAX_LABELLED:
        figure.axes[columns - 1].legend(
            lines.values(), lines, loc="upper left", bbox_to_anchor=(1, 1)
        )
    figure.suptitle("Training now", x=0.01, ha="left")
    plotting.save(
        figure, outputs, NAME, ["Each line is one run, and its dot is its latest report."]
    )
