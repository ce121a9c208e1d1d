"""Table 1, Figures 2 to 4 and the learning rates of Gelderloos et al. (2020)."""

from pathlib import Path

from analysis import plotting, text_tables
from analysis.gelderloos import figures, published, rates, table1
from analysis.intervals import describe_seeds, mean_over_seeds
from analysis.study_folder import Results, analyse_variants, remove_outputs, run_script

LEARNING = {"comprehension": "figure2_comprehension", "production": "figure3_production"}
OVERLAP, RATES = "figure4_overlap", "learning_rates"
FIGURES = (*LEARNING.values(), OVERLAP, RATES)
PRODUCTION_NOTE = "Scored on the attended mixture of objects. The panels' scales differ."
TABLES = {"table1.md": text_tables.as_markdown, "table1.tex": text_tables.as_latex}


def analyse(folder: Path) -> None:
    analyse_variants(folder, "curiosity", ["selection", "lr"], _analyse_variant, remove_figures)


def remove_figures(folder: Path) -> None:
    remove_outputs(folder, [*plotting.file_names(FIGURES), *TABLES])


def _analyse_variant(results: Results, folder: Path | None) -> None:
    notes = results.notes()
    planned = results.parameters["lr"]
    rate = _rank_rates(results, folder) if len(planned) > 1 else planned[0]
    at_rate = results.select(results.runs[results.runs["lr"] == rate])
    if not at_rate.finished.empty:
        setting = f"Learning rate {rate:g}, {at_rate.runs['epochs'].iloc[0]} epochs."
        rows = table1.build_rows(at_rate.runs)
        print(f"Table 1. {setting}", text_tables.for_terminal(rows), table1.CAPTION, sep="\n")
        if folder:
            _draw_curves(at_rate, folder, [setting, *at_rate.notes()])
            folder.mkdir(parents=True, exist_ok=True)
            caption = " ".join([table1.CAPTION, setting, *at_rate.notes()])
            for name, render in TABLES.items():
                (folder / name).write_text(render(rows, caption), encoding="utf-8")
    print(*notes, sep="\n")


def _rank_rates(results: Results, folder: Path | None) -> float | None:
    runs = rates.comparable_runs(results.runs, len(results.parameters["lr"]))
    if not (runs["status"] == "ok").any():
        print("No ranking of rates yet: no condition and seed has finished at every rate.")
        return None
    ranking = rates.rank_rates(runs)
    best = float(ranking["lr"].iloc[0])
    print(
        "Learning rates, by validation accuracy",
        text_tables.for_terminal(rates.build_rows(ranking)),
        sep="\n",
    )
    print(rates.RULE, f"Best: {best:g} (the paper: {published.LEARNING_RATE:g})\n", sep="\n")
    if folder:
        figure = figures.draw_rates(runs, best, f"Learning rates ({runs['data_kind'].iloc[0]})")
        seeds = f"Dots are runs, and lines their means; seeds: {runs['seed'].nunique()}."
        notes = [seeds, "A diverged run counts as 0.", *results.notes(counts_left_out=False)]
        plotting.save(figure, folder, RATES, notes)
    return best


def _draw_curves(results: Results, folder: Path, notes: list[str]) -> None:
    curves, first = results.finished_curves, results.finished.iloc[0]
    if curves.empty:
        print("No Figures 2 to 4: they need curves.")
        return
    seeds = f"Thin lines are runs, and thick lines their means; seeds: {curves['seed'].nunique()}."
    for score, name in LEARNING.items():
        title = f"{score.capitalize()} during training ({first['data_kind']})"
        figure = figures.draw_learning(curves, score, first[f"baseline_{score}"], title)
        scoring = [PRODUCTION_NOTE] if score == "production" else []
        plotting.save(figure, folder, name, [seeds, *scoring, *notes])

    passive = curves[curves["selection"] == "random"]
    if passive.empty:
        print(f"No {OVERLAP}: it needs the random condition.")
        return
    figure = figures.draw_overlap(
        passive, f"Mechanisms that pick the same object ({first['data_kind']})"
    )
    seeds = describe_seeds(mean_over_seeds(passive, ["step"], "overlap_all"))
    plotting.save(figure, folder, OVERLAP, ["Agents trained with random selection.", seeds, *notes])


if __name__ == "__main__":
    run_script(analyse, __doc__)
