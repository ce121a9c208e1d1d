"""For a claim that two things correlate, such as true and fitted values: one against the other."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from replicate.reporting import plotting, verdict_display
from replicate.reporting.outputs import Outputs
from replicate.verdicts.judge import Verdict
from replicate.verdicts.results import Results

MAX_FIGURES = 8


def draw(results: Results, verdicts: Sequence[Verdict], outputs: Outputs) -> None:
    drawn = [one for one in verdicts if one.points is not None and len(one.points)]
    for number, verdict in enumerate(drawn[:MAX_FIGURES], 1):
        assert verdict.points is not None
        a, b = verdict.points["a"], verdict.points["b"]
        figure = Figure(figsize=(4.4, 3.9), layout="constrained")
        axes, notes = figure.subplots(), ["Each dot is a run."]
        axes.plot(a, b, "o", color=plotting.COLOURS[0], alpha=0.6, mew=0)
        if all(0 < 50 * one.min() < one.max() and one.median() < one.max() / 4 for one in (a, b)):
            axes.set(xscale="log", yscale="log")
        if a.min() <= b.median() <= a.max():  # and else they have different scales
            axes.plot(*[[a.min(), a.max()]] * 2, color="0.4", lw=0.8, ls=":")
            notes.append("On the dotted line the two are equal.")
        names = verdict.tested.correlated
        axes.set(xlabel=names[0], ylabel=names[1], title=f"r = {verdict_display.numbers(verdict)}")
        figure.suptitle(
            verdict_display.wrapped_title(verdict, 52), x=0.01, ha="left", gid=plotting.CLAIM
        )
        plotting.save(figure, outputs, f"correlation_{number}", notes + results.notes())
