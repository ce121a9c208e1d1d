"""The table of methods against data sets, their ranks, and the difference on each data set."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from replicate.planning.claims import NOT_PARAMETERS
from replicate.planning.sampling import AXIS
from replicate.reporting import plotting, verdict_display
from replicate.reporting.intervals import MIN_SEEDS, describe_seeds, format_mean, mean_over_seeds
from replicate.reporting.outputs import Outputs, file_name
from replicate.reporting.text_tables import Bold, number_format
from replicate.verdicts import interquartile, statistics
from replicate.verdicts.judge import Verdict
from replicate.verdicts.results import Results
from replicate.verdicts.samples import Samples
from replicate.verdicts.scores import NotTestableError, Scores
from replicate.verdicts.statistics import ALPHA

MAX_TABLES = MAX_DIFFERENCES = 8
MAX_METHODS = 30


def analyse(results: Results, verdicts: Sequence[Verdict], outputs: Outputs) -> None:
    """Claims on one metric and one axis of methods share their table."""
    tested = [
        one for one in verdict_display.tested(verdicts) if one.tested.axis not in (None, AXIS)
    ]
    groups: dict[Any, list[Verdict]] = defaultdict(list)
    for verdict in tested:
        claim = verdict.tested
        key = verdict.metric, verdict.setting, claim.axis, repr(claim.where), *claim.compared
        groups[key].append(verdict)
    for number, group in enumerate(list(groups.values())[:MAX_TABLES], 1):
        verdict = max(group, key=lambda one: bool(one.tested.average))
        if (table := _Comparison.of(results, verdict)) is not None:
            name = file_name(f"{verdict.metric} {verdict.setting}".strip())
            is_taken = f"tables/methods_{name}.md" in outputs.files
            table.add_to(outputs, f"{name} {number}" if is_taken else name)
    with_effects = [one for one in tested if one.effects is not None and len(one.effects)]
    for number, verdict in enumerate(with_effects[:MAX_DIFFERENCES], 1):
        notes = ["Each dot is a difference of means, and a line its 95% interval over runs."]
        figure = _draw_differences(verdict)
        plotting.save(figure, outputs, f"differences_{number}", [*notes, *results.notes()])


class _Comparison:
    """Every method's runs on every value of a claim's axis."""

    def __init__(self, results: Results, verdict: Verdict, runs: dict[Any, pd.DataFrame]) -> None:
        """`runs` has each method's seeds × values."""
        if results.header.counts_searches:
            repeats = results.header.study.repeats
            runs = {name: one.groupby(one.index % repeats).mean() for name, one in runs.items()}
        self._results, self._verdict, self._runs = results, verdict, runs
        self._claim, self._axis = verdict.tested, verdict.tested.axis or ""
        self._means = pd.DataFrame({method: table.mean() for method, table in runs.items()})
        self._ranks = (-self._claim.sign * self._means).round(10).dropna().rank(axis=1)

    @classmethod
    def of(cls, results: Results, verdict: Verdict) -> "_Comparison | None":
        claim = verdict.tested
        names = list(dict.fromkeys(name for name in claim.compared if name not in NOT_PARAMETERS))
        by_value = (
            claim.model_copy(update={"across": claim.axis, "mean_over": [], "average": None})
            if claim.average
            else claim
        )
        samples = Samples(Scores(results), by_value, verdict.setting_values)
        if len(names) != 1 or len(results.planned[names[0]]) > MAX_METHODS or claim.here:
            return None
        shared = next(samples.each({**claim.where, **(claim.a or {})}))
        runs = {}
        for method in results.planned[names[0]]:
            try:
                runs[method] = samples.take(shared | {names[0]: method}).runs
            except NotTestableError:  # a method that the claims do not name
                continue
        return cls(results, verdict, runs)

    def add_to(self, outputs: Outputs, name: str) -> None:
        results, metric, setting = self._results, self._verdict.metric, self._verdict.setting
        cells = {
            (one, value): runs for one, table in self._runs.items() for value, runs in table.items()
        }
        long = pd.concat(cells, names=["method", "value"]).rename("y").reset_index(level=[0, 1])
        summary = mean_over_seeds(long, ["method", "value"], "y").set_index(["method", "value"])
        rows, sizes = [[self._axis, *map(str, self._runs)]], self._means.abs().max(axis=1)
        for value in self._means.index:
            own = summary.reindex([(method, value) for method in self._runs])
            scaled = own if sizes.max() > 100 * sizes.min() else summary  # as games' scores differ
            style = number_format(scaled["mean"], scaled["margin"])
            texts, best = zip(self._runs, format_mean(own, style), strict=True), self._best(value)
            rows.append([str(value), *(Bold(text) if one in best else text for one, text in texts)])
        wins = self._ranks.eq(self._ranks.min(axis=1), axis=0).sum()
        rows.append(["Wins", *map(str, wins)])
        rows.append(["Mean rank", *(f"{rank:.2f}" for rank in self._ranks.mean())])
        if self._claim.average:
            rows.append(["IQM", *self._interquartile_means()])
        seeds = describe_seeds(summary, results.header.verdict_unit)
        test = "a paired t-test" if self._verdict.is_paired else "a t-test"
        caption = (
            f"{seeds} Bold marks the best of a row, and all that {test} cannot tell from it. "
            f"Wins and ranks go by the means of {len(self._ranks)} rows, and a tie wins for each."
        )
        title = f"{metric} by {self._axis}" + (f" ({setting})" if setting else "")
        caption = " ".join([caption, *results.notes()])
        outputs.table(title, rows, caption, f"methods_{name}", in_terminal=False)
        outputs.in_terminal(
            title, list(zip(["", *rows[0][1:]], *rows[len(self._means) + 1 :], strict=True))
        )
        if len(self._ranks):
            axis = outputs.labelled(self._axis)
            notes = [f"Means over {len(self._ranks)} values of {axis}, with 95% t-intervals."]
            plotting.save(self._draw_ranks(), outputs, f"ranks_{name}", [*notes, *results.notes()])

    def _best(self, value: Any) -> list[Any]:
        """List the best method, and those within its luck. The level allows for its choice."""
        if (means := self._claim.sign * self._means.loc[value].dropna()).empty:
            return []
        best, level = self._runs[means.idxmax()][value].dropna(), 2 * ALPHA / max(len(means), 2)
        found = []
        for method in means.index:
            other = self._runs[method][value].dropna()
            if self._verdict.is_paired and other.index.equals(best.index):
                lead = statistics.mean_of(best - other)
            else:
                lead = statistics.sum_of_independent(list(map(statistics.mean_of, (best, -other))))
            bar = special.stdtrit(lead.df, 1 - level) * lead.error if lead.n > 1 else 0
            found += [method] if self._claim.sign * lead.value <= bar else []
        return found

    def _interquartile_means(self) -> list[str]:
        tables = (interquartile.pseudo_values(table.dropna()) for table in self._runs.values())
        means = list(map(interquartile.stratified_mean, tables))
        margins = [special.stdtrit(mean.df, 1 - ALPHA) * mean.error for mean in means]
        return format_mean(pd.DataFrame({"mean": [one.value for one in means], "margin": margins}))

    def _draw_ranks(self) -> Figure:
        long = self._ranks.melt(var_name="method", value_name="rank")
        ranks = mean_over_seeds(long, ["method"], "rank").sort_values("mean")
        figure = Figure(figsize=(5.6, 1.1 + 0.27 * len(ranks)), layout="constrained")
        axes, rows = figure.subplots(), range(len(ranks))
        axes.errorbar(ranks["mean"], rows, xerr=ranks["margin"], fmt="o", color=plotting.COLOURS[0])
        axes.set_yticks(rows, list(map(str, ranks["method"])))
        axes.set_xticks(range(1, len(ranks) + 1))
        axes.set(xlim=(0.8, len(ranks) + 0.2), ylim=(len(ranks) - 0.5, -0.5))
        axes.set(title=f"Ranks by {self._verdict.metric}", xlabel="Mean rank (1 is the best)")
        return figure


def _draw_differences(verdict: Verdict) -> Figure:
    assert verdict.effects is not None
    effects = verdict.effects.sort_values("effect", ascending=verdict.tested.sign < 0)
    height = 0.27 if len(effects) < 25 else min(0.105, 9 / len(effects))
    figure = Figure(figsize=(5.6, 1.3 + height * len(effects)), layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(effects))
    margins = effects["margin"].where(effects["n"] >= MIN_SEEDS)
    for holds, colour in ((True, plotting.COLOURS[0]), (False, plotting.COLOURS[2])):
        own = (effects["holds"] == holds).to_numpy()
        label = f"{'for' if holds else 'not for'} the claim: {own.sum()}"
        axes.errorbar(
            effects["effect"][own],
            rows[own],
            xerr=margins[own],
            fmt="o",
            ms=3,
            lw=0.8,
            color=colour,
            label=label,
        )
    axes.axvline(0, color="k", lw=0.8)
    for bound in filter(np.isfinite, verdict.effect_bounds):
        axes.axvline(bound, color="k", lw=0.8, ls=":")
    if len(effects) <= 120:
        axes.set_yticks(rows, list(map(str, effects.index)), size=8 if len(effects) < 25 else 6)
    axes.set(xlabel=f"{verdict.metric}: {verdict.effect_name}", ylim=(len(effects) - 0.3, -0.7))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    figure.suptitle(verdict_display.wrapped_title(verdict), x=0.01, ha="left", gid=plotting.CLAIM)
    return figure
