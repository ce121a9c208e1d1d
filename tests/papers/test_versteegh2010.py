import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.text import Text

from analysis.versteegh2010 import FIGURES
from replicate.reporting.intervals import mean_over_seeds
from tests.corpora import make_corpus
from trainables.nmf.data.corpus_file import write_corpus

FOLDER = Path("results/theta_lambda")


@pytest.fixture
def run_small(replicate, computed):
    write_corpus(Path("small$1$.parquet"), make_corpus(train=20, sizes=(9, 7, 5)))
    small = ["--data", "small$1$.parquet", "--set", "rank=6"]
    return lambda *options: replicate("run", "theta_lambda", *small, *options)


def test_an_interval_is_students_t_over_seeds():
    table = pd.DataFrame({"group": [1, 1, 1, 2], "score": [1.0, 2.0, 3.0, 5.0]})
    three, one = mean_over_seeds(table, ["group"], "score").itertuples()
    assert (three.mean, three.margin) == (2, pytest.approx(4.3027 / 3**0.5, abs=1e-4))
    assert pd.isna(one.margin)


def test_the_figures_plot_the_stored_means_and_say_what_they_rest_on(run_small, saved):
    status, printed = run_small("--seeds", 3)
    runs, curves = (pd.read_parquet(FOLDER / f"{name}.parquet") for name in ("runs", "curves"))
    baseline, noisy, final = (
        {line.get_label(): list(line.get_ydata()) for line in saved[name].axes[0].lines}
        for name in FIGURES
    )

    def means(table, condition, by):
        return pytest.approx(table.query(condition).groupby(by).accuracy.mean().tolist())

    assert status == 0
    assert baseline["θ = 0"] == means(curves, "theta == 0 and `lambda` == 0", "step")
    assert noisy["θ = 0.9"] == means(curves, "theta == 0.9 and `lambda` == 0.4", "step")
    assert final["λ = 0.5"] == means(runs, "`lambda` == 0.5", "theta")
    assert f"{final['λ = 0.5'][0]:.3f} ±" in printed
    for figure in map(saved.get, FIGURES):
        words = " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())
        for needed in ("synthetic speech", "chosen to resemble the paper", "3 seeds", "rank 6"):
            assert needed in words


def test_other_axes_are_never_averaged_over(run_small, saved):
    _, printed = run_small("--seeds", 1, "--set", "gamma=0.9,1", "--set", "lambda=0.2")
    assert {name for name in saved if "figure" in name} == {
        f"gamma={value}/figure3_final_accuracy" for value in (0.9, 1.0)
    }
    assert printed.count("Seeds: 1, too few for intervals") == 2
    assert "nan" not in printed.lower()


def test_figures_of_an_earlier_plan_go_and_the_users_files_stay(run_small, saved):
    run_small("--seeds", 1)
    (FOLDER / "figures" / "figure1_edited.png").touch()
    _, printed = run_small("--seeds", 1, "--set", "lambda=0.2")
    assert "No figure1_baseline" in printed
    left = {path.stem for path in (FOLDER / "figures").iterdir()}
    assert {name for name in left if "figure" in name} == {
        "figure1_edited",
        "figure3_final_accuracy",
    }


def test_the_script_needs_nothing_but_the_parquet_files(run_small):
    run_small("--seeds", 2)
    Path("copy").mkdir()
    for name in ("runs.parquet", "curves.parquet"):
        shutil.copy(FOLDER / name, "copy")
    shutil.rmtree("results")
    script = [sys.executable, "-m", "analysis.versteegh2010"]

    done = subprocess.run([*script, "copy"], capture_output=True, text=True, check=True)
    refused = subprocess.run([*script, "results"], capture_output=True, text=True, check=False)

    assert done.stderr == ""
    assert {path.name for path in Path("copy/figures").glob("figure*")} == {
        f"{name}.{suffix}" for name in FIGURES for suffix in ("png", "pdf", "txt")
    }
    assert refused.returncode == 2
    assert "runs.parquet does not exist" in refused.stderr
