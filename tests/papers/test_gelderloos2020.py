import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import replicate as api
from analysis import gelderloos2020
from analysis.gelderloos import published, rates
from replicate import load
from replicate.reporting import text_tables

FOLDER = Path("results/lr_search")
QUICK = ["--set", "epochs=2", "--set", "hidden=8", "--set", "embedding=8", "--gpus-per-trial", 0]


def search(*rows):
    """Rows of rate, seed, status and validation score; the test score ranks the other way."""
    table = pd.DataFrame(rows, columns=["lr", "seed", "status", "score"]).assign(selection="random")
    return table.assign(**dict.fromkeys(rates.SCORES, table.score), comprehension=1 - table.score)


def test_a_rate_never_wins_by_the_absence_of_its_diverged_seeds():
    runs = search(
        (0.1, 0, "ok", 0.9),
        (0.1, 1, "diverged", np.nan),
        (0.01, 0, "ok", 0.5),
        (0.01, 1, "ok", 0.6),
    )
    ranking = rates.rank_rates(rates.comparable_runs(runs, n_rates=2))
    assert ranking[["lr", "score", "diverged"]].values.tolist() == [[0.01, 0.55, 0], [0.1, 0.45, 1]]


def test_rates_are_compared_on_the_seeds_that_all_have_finished():
    runs = search(
        (0.1, 0, "ok", 0.4), (0.1, 1, "ok", 0.9), (0.01, 0, "ok", 0.5), (0.01, 1, "failed", np.nan)
    )
    ranking = rates.rank_rates(rates.comparable_runs(runs, n_rates=2))
    assert ranking[["lr", "score", "runs"]].values.tolist() == [[0.01, 0.5, 1], [0.1, 0.4, 1]]


def test_a_search_ranks_rates_and_tabulates_and_draws_the_best(replicate, computed, saved):
    status, printed = replicate(
        "run", "lr_search", "--seeds", 2, "--set", "lr=1e38,0.01,1e-7", *QUICK
    )
    runs = pd.read_parquet(FOLDER / "runs.parquet").query("lr == 0.01 and selection == 'novelty'")
    curves = pd.read_parquet(FOLDER / "curves.parquet").query(
        "lr == 0.01 and selection == 'random'"
    )

    assert status == 0
    assert "Best: 0.01" in printed
    assert "diverged)" in printed
    assert "replicate prepare scenes" in printed
    assert "diverged: train_loss is nan at epoch 1" in printed
    assert "nan" not in printed.partition("Report:")[0].lower()
    cell = f"{runs.production.mean():.4f} ({runs.production.std():.4f})".replace("0.", ".")
    for text in (
        printed,
        *((FOLDER / "figures" / f"table1.{kind}").read_text() for kind in ("md", "tex")),
    ):
        (row,) = [line for line in text.splitlines() if line.lstrip("| ").startswith("novelty")]
        assert cell in row
        assert ".1214 (.0082)" in row
        assert "generated scenes" in text

    means = curves.groupby("step").mean(numeric_only=True)
    for name, panel, label, column in (
        ("figure2_comprehension", 1, "random", "comprehension"),
        ("figure3_production", 0, "random", "train_production"),
        ("figure4_overlap", 0, "curiosity and novelty", "overlap_curiosity_novelty"),
    ):
        (line,) = [own for own in saved[name].axes[panel].lines if own.get_label() == label]
        np.testing.assert_allclose(line.get_ydata(), means[column])
    ticks = saved["learning_rates"].axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["1e-07", "0.01", "1e+38"]
    assert "hidden 8, embedding 8" in printed
    assert "diverged" in [line.get_label() for line in saved["learning_rates"].axes[0].lines]


def test_a_search_that_lacks_a_rate_names_no_winner(replicate, computed, saved):
    replicate("run", "lr_search", "--seeds", 1, "--set", "selection=random", *QUICK)
    for path in Path("results/_store/runs").iterdir():
        if computed[-1].id in set(pd.read_parquet(path).run_id):
            path.unlink()
    (FOLDER / "runs.parquet").unlink()
    status, printed = replicate("report")
    assert status == 1
    assert "Best:" not in printed
    assert "unfinished, with runs still to do: 1" in printed
    assert not (FOLDER / "figures" / "table1.md").exists()


def test_weights_are_computed_once_when_first_asked_for(replicate, computed, saved):
    study = ["run", "curiosity_seeds", "--seeds", 1, "--set", "selection=novelty", *QUICK]
    for options in ([], ["--keep-models"], ["--keep-models"], []):
        assert replicate(*study, *options)[0] == 0
    assert [run.wants_weights for run in computed] == [False, True]
    with safe_open(f"results/_store/weights/{computed[0].id}.safetensors", "numpy") as weights:
        assert weights.get_tensor("production/embedding.weight").shape == (60, 8)
        described = json.loads(weights.metadata()["metrics"])
    runs = pd.read_parquet("results/curiosity_seeds/runs.parquet")
    assert described["production"] == runs.production.item()


def test_users_text_stays_text_in_tables():
    rows, caption = [["a|b"], ["5%"]], r"my_data & <b>\input{x}"
    assert (
        r"\caption{my\_data \& \ensuremath{<}b\ensuremath{>}{\textbackslash}input\{x\}}"
        in text_tables.as_latex(rows, caption)
    )
    assert text_tables.as_markdown(rows, caption).startswith(
        "| a\\|b   |\n|--------|\n| 5%     |\n\nmy\\_data \\& \\<b"
    )


def test_the_published_table_agrees_with_the_authors_own_curves(real_data):
    """Their best test epoch bounds the score at their best validation epoch."""
    curves = pd.read_csv(real_data / "gelderloos-2020-test-curves.csv")
    for score, table in published.TABLE_1.items():
        best = curves.groupby(["selection", "seed"])[score].max().groupby("selection").mean()
        for condition, (mean, _) in table.items():
            assert mean == pytest.approx(best[condition] - 0.005, abs=0.006)


def judged(replicate, file):
    status, printed = replicate("judge", file, "curiosity_seeds", "--step", "epoch")
    assert status == 0, printed
    return api.load("results/curiosity_seeds").verdicts.set_index("claim"), printed


def test_the_shipped_claims_on_the_authors_own_runs(replicate, saved, real_data):
    verdicts, printed = judged(replicate, real_data / "gelderloos-2020-test-curves.csv")
    found = verdicts.verdict
    assert found["Curiosity beats random in comprehension"] == "supported"
    assert found["Curiosity beats random in production"] == "inconclusive"
    assert found["Random catches up in comprehension between epochs 5 and 40"] == "supported"
    assert found["Novelty is at chance in comprehension"] == "supported"
    assert found.filter(like="reaches").tolist() == ["supported"] * 8
    assert found["Its agreement with plasticity grows"] == "not testable"
    assert "above Table 1" in printed


def test_the_overlap_claims_on_the_authors_own_counts(replicate, saved, real_data):
    verdicts, _ = judged(replicate, real_data / "gelderloos-2020-overlap-counts.csv")
    tested = verdicts[verdicts.verdict != "not testable"]
    assert tested.verdict.tolist() == ["supported"] * 5
    # The paper's text: 747.85 against 571.7, and 301.95 against 170.7, of 1,000 scenes.
    assert tested.estimate.iloc[[2, 4]].tolist() == pytest.approx([0.17615, 0.13125])


def test_claims_that_need_the_papers_training_are_not_testable_on_fewer_scenes(
    replicate, computed, saved, real_data, monkeypatch
):
    def dashed():
        return [one for one in saved["figure4_overlap"].axes[0].lines if one.get_ls() == "--"]

    study = ["curiosity_seeds", "--seeds", 1, "--set", "selection=random,plasticity", *QUICK]
    replicate("run", *study)
    shutil.copy(
        real_data / "gelderloos-2020-overlap-counts.csv",
        "results/curiosity_seeds/authors-overlap.csv",
    )
    replicate("report")
    verdicts = api.load("results/curiosity_seeds").verdicts.set_index("claim")
    assert "needs n_train of 22,000" in verdicts.note["Random beats plasticity in comprehension"]
    assert not dashed()
    monkeypatch.setattr("analysis.gelderloos.published.FEWEST_TRAINING_SCENES", 1)
    # A report otherwise imports the script anew, without that change.
    monkeypatch.setattr("replicate.reporting.pipeline.import_analysis", lambda _: gelderloos2020)
    replicate("report")
    assert dashed()[0].get_ydata()[[0, 1, 40]] == pytest.approx([0.33635, 0.5717, 0.74785])


SMALL = [
    "--seeds",
    "1",
    "--set",
    "epochs=1",
    "--set",
    "hidden=8",
    "--set",
    "embedding=8",
    "--set",
    "selection=random",
]


def test_the_papers_procedure_replicates_the_rate_that_it_finds(replicate, computed, saved):
    assert replicate("run", "curiosity_paper", *SMALL)[0] == 0
    results = load("results/curiosity_paper")
    best = results.candidates.sort_values("candidate_score").lr.iloc[-1]
    assert sorted(results.candidates.lr) == [0.00001, 0.0001, 0.001, 0.01, 0.1]
    assert results.runs.lr.tolist() == [best]
    marks = [
        line.get_xdata()[0]
        for line in saved["figure4_overlap"].axes[0].lines
        if line.get_marker() == "D"
    ]
    assert max(marks) == 0  # as these epochs are shorter than the paper's


def test_a_stored_grid_that_chose_another_rate_is_named(replicate, computed, saved):
    replicate("run", "lr_search", *SMALL, "--set", "lr=0.01,0.00001")
    printed = replicate("run", "curiosity_seeds", *SMALL, "--dry-run")[1]
    assert "trains at 0.001, the paper's rate, but lr_search chose 0.01" in printed
