"""Table 1, Figures 2 to 4 and the learning rates of Gelderloos et al. (2020)."""

import math
from collections.abc import Iterator, Sequence

from analysis.gelderloos import authors, figures, published, rates, table1
from replicate.cli.paper_script import run_script
from replicate.planning.study import Study
from replicate.reporting import plotting
from replicate.reporting.intervals import describe_seeds, mean_over_seeds
from replicate.reporting.outputs import Outputs
from replicate.reporting.settings import for_each_setting
from replicate.verdicts.results import Results

LEARNING = {"comprehension": "figure2_comprehension", "production": "figure3_production"}
OVERLAP, RATES = "figure4_overlap", "learning_rates"
PRODUCTION_NOTE = "Scored on the attended mixture of objects. The panels' scales differ."
# `replicate judge` looks for these two, when a table is judged by this paper's claims.
TABLE_METRICS, complete_table = authors.OVERLAPS, authors.complete_table


def analyse(results: Results, outputs: Outputs) -> None:
    for_each_setting(results, ["selection", "lr"], outputs, _analyse_setting)


def advise(study: Study, others: Sequence[Results]) -> Iterator[str]:
    """Name the stored grids of rates, on the same data, that chose another than this study's."""
    rate = study.fixed.get("lr")
    for other in others if rate else ():
        if (
            "lr" in other.varying
            and {*other.varying} <= {"lr", "selection"}
            and len(other.finished)
        ):
            ranking = rates.rank_rates(rates.comparable_runs(other.runs, len(other.planned["lr"])))
            if len(ranking) and (best := ranking["lr"].iloc[0]) != rate:
                whose = ", the paper's rate" if rate == published.LEARNING_RATE else ""
                yield (
                    f"this study trains at {rate:g}{whose}, but {other.header.name} chose {best:g} "
                    f"on the same data. Use --set lr={best:g}, or run curiosity_paper."
                )


def _analyse_setting(results: Results, outputs: Outputs, prefix: str | None) -> None:
    if "lr" in results.varying:
        best = _rank_rates(results, outputs, prefix)
        results = results.select(results.runs[results.runs["lr"] == best])
        if results.finished.empty:
            return
    by_selection = results.runs.groupby("selection", sort=False)["lr"]
    used = by_selection.agg(lambda rates: " or ".join(f"{one:g}" for one in sorted(set(rates))))
    rate = ", ".join(f"{value} ({name})" for name, value in used.items())
    if used.nunique() == 1:
        rate = used.iloc[0]
    if results.header.study.fixed.get("lr") == published.LEARNING_RATE:
        rate += " (the paper's, and not searched here)"
    notes = [f"Learning rate {rate}, {results.runs['epochs'].iloc[0]} epochs.", *results.notes()]
    rows, caption = table1.build_rows(results.runs), " ".join([table1.CAPTION, *notes])
    outputs.table("Table 1", rows, caption, "table1")
    if prefix is not None:
        _draw_curves(results, outputs, prefix, notes)
        outputs.write_table(f"{prefix}table1", rows, caption, folder="figures")


def _rank_rates(results: Results, outputs: Outputs, prefix: str | None) -> float | None:
    runs = rates.comparable_runs(results.runs, len(results.planned["lr"]))
    notes = results.notes(counts_diverged=False)
    if not (runs["status"] == "ok").any():
        outputs.lines.append("No ranking of rates yet: no condition and seed has them all.")
        outputs.lines += notes
        return None
    ranking = rates.rank_rates(runs)
    best = float(ranking["lr"].iloc[0])
    caption = " ".join([f"Best: {best:g} (the paper: {published.LEARNING_RATE:g}).", rates.RULE])
    outputs.table(
        "Learning rates, by validation accuracy", rates.build_rows(ranking), caption, RATES
    )
    if prefix is not None:
        figure = figures.draw_rates(runs, best, f"Learning rates ({runs['data_kind'].iloc[0]})")
        seeds = f"Dots are runs, and lines their means; seeds: {runs['seed'].nunique()}."
        plotting.save(
            figure, outputs, prefix + RATES, [seeds, "A diverged run counts as 0.", *notes]
        )
    return best


def _draw_curves(results: Results, outputs: Outputs, prefix: str, notes: list[str]) -> None:
    curves, first = results.finished_curves, results.finished.iloc[0]
    if curves.empty:
        outputs.lines.append("No Figures 2 to 4: they need curves.")
        return
    seeds = f"Thin lines are runs, and thick lines their means; seeds: {curves['seed'].nunique()}."
    for score, name in LEARNING.items():
        title = f"{score.capitalize()} during training ({first['data_kind']})"
        figure = figures.draw_learning(curves, score, first[f"baseline_{score}"], title)
        scoring = [PRODUCTION_NOTE] if score == "production" else []
        plotting.save(figure, outputs, prefix + name, [seeds, *scoring, *notes])

    passive = curves[curves["selection"] == "random"]
    if passive.empty:
        outputs.lines.append(f"No {OVERLAP}: it needs the random condition.")
        return
    is_alike = first["n_train"] >= published.FEWEST_TRAINING_SCENES and first["batch_size"] == 40
    theirs = authors.read_overlap(results.folder) if is_alike else None
    figure = figures.draw_overlap(
        passive,
        theirs,
        f"Mechanisms that pick the same object ({first['data_kind']})",
        math.inf if is_alike else 0,
    )
    seeds = describe_seeds(mean_over_seeds(passive, ["step"], "overlap_all"))
    notes = ["Agents trained with random selection.", seeds, *notes]
    if not is_alike:
        notes.insert(1, "The paper's epochs have another length, so only its start is marked.")
    if theirs is not None:
        notes.insert(1, "Dashed lines are the means of the authors' own runs, on their data.")
    plotting.save(figure, outputs, prefix + OVERLAP, notes)


if __name__ == "__main__":
    run_script("gelderloos2020", __doc__)
