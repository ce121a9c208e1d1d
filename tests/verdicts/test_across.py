"""Claims across data sets and settings, the interquartile mean, and correlations."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import replicate as api
from replicate.reporting.text_tables import as_csv
from tests import lab, needs
from tests.verdicts.simulation import verdicts_of
from tests.verdicts.test_verdicts import A_AND_B, claim

pytestmark = pytest.mark.usefixtures("replicate")
AXES = {"axes": ("x", "task")}
ACROSS = claim("beats", **A_AND_B, across="task")
IQM = claim("beats", **A_AND_B, mean_over=["task"], average="iqm")


def with_effects(effects, seeds=3):
    scores = np.zeros((1, 2, len(effects), seeds)) + np.arange(seeds)
    scores[0, 0] += np.array(effects)[:, None]
    return scores


def test_many_tiny_gains_are_most_and_the_large_loss_stands_beside_them():
    (found,) = verdicts_of(with_effects([0.01] * 11 + [0, -50]), ACROSS, **AXES)
    exact = stats.binomtest(11, 13).proportion_ci()
    assert (found.verdict, found.unit, found.n) == ("supported", "task", 13)
    assert (found.low, found.high) == pytest.approx(exact)
    assert (found.median_effect, found.worst_effect) == pytest.approx((0.01, -50))
    with_margin = ACROSS.model_copy(update={"margin": 0.02})
    assert verdicts_of(with_effects([0.01] * 13), with_margin, **AXES)[0].verdict == "contradicted"


def test_of_rivals_that_lose_equally_often_the_nearer_is_named_and_a_gap_is_no_refusal(saved):
    table = pd.DataFrame({"task": range(8), "ours": 9.0, "far": 1.0, "near": np.arange(8) / 9 + 8})
    keys = {"claim": "c", "kind": "beats", "metric": "score", "across": "task"}
    keys |= {"a": {"method": "ours"}, "b": {"method": ["far", "near"]}}
    assert api.judge(table, [keys], quiet=True).verdicts.closest_rival[0] == "near"
    table.loc[3, "far"] = np.nan
    assert api.judge(table, [keys], quiet=True).verdicts.verdict[0] == "inconclusive"
    assert (
        api.judge(table, [keys | {"diverged_as": 0}], quiet=True).verdicts.verdict[0] == "supported"
    )


def test_under_six_values_there_is_no_verdict():
    five, six = (verdicts_of(with_effects([1] * n), ACROSS, **AXES)[0] for n in (5, 6))
    assert (five.verdict, five.low, six.verdict) == ("inconclusive", None, "supported")
    assert "no verdict across 5" in five.notes[-1]


def test_the_interquartile_mean_and_the_probability_of_improvement_are_scipys():
    scores = np.random.default_rng(0).lognormal(size=(1, 2, 7, 5))
    (found,), (a, b) = verdicts_of(scores, IQM, **AXES), scores[0]
    assert found.estimate == pytest.approx(
        stats.trim_mean(a, 0.25, None) - stats.trim_mean(b, 0.25, None)
    )
    assert found.probability_of_improvement == pytest.approx(
        stats.mannwhitneyu(a, b, axis=1)[0].mean() / 25
    )


def test_the_published_table_unedited(real_data, saved):
    pdflatex = needs.program("pdflatex", "TeX Live")
    published = {"resnet": 1.994, "fcn": 2.682, "encoder": 3.682, "mlp": 4.612, "cnn": 4.971}
    published |= {"twiesn": 5.247, "mcdcnn": 5.376, "mcnn": 8.018, "tlenet": 8.418}
    shared = {"kind": "beats", "metric": "accuracy", "across": "dataset_name"}
    claims = [
        {"claim": f"{a} {len(b)}", "a": {"classifier_name": a}, "b": {"classifier_name": b}}
        | shared
        for a, b in [("resnet", ["fcn"]), ("cnn", ["mlp"]), ("resnet", list(published)[:0:-1])]
    ]
    verdicts = api.judge(real_data / "benchmarks/results-uea.csv", claims, quiet=True).verdicts
    assert verdicts.verdict.tolist() == ["supported", "inconclusive", "supported"]
    assert (verdicts.estimate[:2].tolist(), verdicts.closest_rival[2]) == (
        [58 / 85, 38 / 85],
        "fcn",
    )

    table = pd.read_csv("results/claims/tables/methods_accuracy.csv", index_col=0)
    assert table.loc["Mean rank"].astype(float).to_dict() == pytest.approx(published, abs=0.02)
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{array,booktabs,longtable}"
        r"\begin{document}\input{results/claims/tables/methods_accuracy}\end{document}"
    )
    done = subprocess.run([pdflatex, "-halt-on-error", "paper.tex"], capture_output=True, input=b"")
    assert (done.returncode, b"Overfull" in done.stdout) == (0, False), done.stdout[-2000:]


def test_iterations_that_are_steps_are_not_taken_for_runs(saved):
    rng, index = (
        np.random.default_rng(0),
        pd.MultiIndex.from_product([["a", "b"], range(8), range(10)]),
    )
    table = index.to_frame(False, ["method", "task", "iteration"])
    table["score"] = table.iteration / 3 + rng.normal(size=len(table))
    keys = {"claim": "c", "kind": "beats", "metric": "score", "across": "task"}
    found = api.judge(table, [keys | {"a": {"method": "a"}, "b": {"method": "b"}}], quiet=True)
    assert len(found.runs) == 16


METHODS = """
import random
def train(seed, method, task, lr=0.5):
    noise = random.Random(f"{seed} {method} {task}").gauss(0, 0.1)
    return {"acc": task + {"ours": 2, "twin": 2, "old": 0}[method] + noise - (lr - 0.5) ** 2}
"""
ACROSS_TASKS = """
seeds = 5
grid = { method = ["old", "twin", "ours"], task = [0, 1, 2, 3, 4, 5] }
labels = { acc = "Test accuracy", ours = "=Ours" }
[[claims]]
claim = "ours has the best acc"
kind = "beats"
metric = "acc"
across = "task"
a = { method = "ours" }
b = { method = "old" }
"""


def test_the_table_of_methods_has_bold_and_labels_and_says_nothing_of_data(computed, saved):
    lab.write(METHODS, ACROSS_TASKS)
    lab.run()
    text = Path("results/mine/tables/methods_acc.md").read_text()
    rows = [line.split("|")[2:-1] for line in text.splitlines()[2:8]]
    assert [["**" in cell for cell in row] for row in rows] == [[False, True, True]] * 6
    assert "Test accuracy by task" in text
    assert "old,twin,'=Ours" in Path("results/mine/tables/methods_acc.csv").read_text()
    axes = saved["ranks_acc"].axes[0]
    assert "=Ours" in [label.get_text() for label in axes.get_yticklabels()]
    assert axes.get_title("left") == "Ranks by Test accuracy"
    assert saved["differences_1"].get_suptitle() == "ours has the best acc"
    assert not re.search("own data|built-in", Path("results/mine/report.html").read_text())


def test_it_works_after_a_search_for_each_task(computed, saved):
    search = """
        [search]
        metric = "acc"
        goal = "maximize"
        candidates = 2
        repeats = 2
        per_condition = true
        sampler = "random"
        winner = "best"
        space.lr.uniform = [0, 1]
        """
    lab.write(METHODS, ACROSS_TASKS.replace('"twin", ', "").replace("= 5", "= 2") + search)
    assert lab.run().verdicts[["verdict", "n", "unit"]].to_numpy().tolist() == [
        ["supported", 6, "task"]
    ]


def test_csv_keeps_text_from_becoming_a_formula():
    assert (
        as_csv([["=1+1", "-0.5 ±0.1", "-", "@x", "-a,b"]]) == "'=1+1,-0.5 ±0.1,-,'@x,\"'-a,b\"\r\n"
    )


SAMPLED = """
def train(seed, x, idle, method):
    return {"baseline": x, "score": (x - 0.5) * (method == "new") + seed % 1000 / 100}
"""
SAMPLE = """
seeds = 2
grid.method = ["old", "new"]
[sample]
settings = {settings}
space = {{ x.uniform = [0, 1], idle.choice = ["p", "q"] }}
[[sample.fit]]
metric = "baseline"
where = {{ method = "old" }}
value = 0.5
margin = {margin}
[[claims]]
claim = "new is better"
kind = "beats"
metric = "score"
across = "sample"
a = {{ method = "new" }}
b = {{ method = "old" }}
"""


def test_a_sample_keeps_what_fits_on_seeds_of_its_own_and_grows_as_a_further_look(
    replicate, computed, saved
):
    lab.write(SAMPLED, SAMPLE.format(settings=32, margin=0.3))
    first = lab.run()
    settings, runs = first.settings, first.runs
    assert np.histogram(settings.x, 8, (0, 1))[0].tolist() == [4] * 8
    assert settings.is_kept.tolist() == settings.x.between(0.2, 0.8).tolist()
    assert set(runs["sample"]) == set(settings["sample"][settings.is_kept])
    assert runs.groupby("seed")["sample"].nunique().max() == 1
    assert not set(runs.seed) & set(first.fit_runs.seed)
    assert first.verdicts[["verdict", "n", "look"]].to_numpy().tolist() == [
        ["inconclusive", settings.is_kept.sum(), 1]
    ]
    assert re.search(
        r"new is better *\| x \(\+1.00\) *\|",
        Path("results/mine/tables/what_decides.md").read_text(),
    )
    assert len(saved["settings_1"].axes) == 3

    before = len(computed)
    lab.write(SAMPLED, SAMPLE.format(settings=40, margin=0.3))
    second = lab.run()
    assert second.settings[:32].equals(settings)
    assert len(computed) - before == 8 + 4 * second.settings.is_kept[32:].sum()
    assert (second.verdicts.look[0], second.verdicts.confidence[0] > 0.95) == (2, True)
    assert replicate("report")[0] == replicate("rerun", runs.run_id[0])[0] == 0


def test_too_few_kept_settings_is_a_message_and_no_verdict(replicate, computed, saved):
    lab.write(SAMPLED, SAMPLE.format(settings=16, margin=0.07))
    status, printed = replicate("run", "lab/mine.toml")
    assert (status, "Too few settings are kept: 2" in printed, len(computed)) == (1, True, 16)
    assert api.load("results/mine").verdicts.empty


RECOVERING = """
import random
def train(seed, alpha):
    return {"fitted": alpha + random.Random(f"{seed} {alpha}").gauss(0, 0.1), "constant": 0.5}
"""


def test_a_parameter_correlates_with_its_estimate_and_not_with_a_constant(computed, saved):
    claims = [
        f'[[claims]]\nclaim = "{name}"\nkind = "correlates"\na = "alpha"\nb = "{name}"\n'
        "margin = 0.8\n"
        for name in ("fitted", "constant")
    ]
    lab.write(RECOVERING, "seeds = 10\ngrid.alpha = [0.1, 0.5, 0.9]\n" + "".join(claims))
    results = lab.run()
    assert results.verdicts.verdict.tolist() == ["supported", "contradicted"]
    assert results.verdicts.estimate[0] == pytest.approx(
        results.runs.alpha.corr(results.runs.fitted)
    )
    assert len(saved["correlation_1"].axes[0].lines[0].get_xdata()) == 30


def test_the_shipped_example_recovers_both_learners(replicate, saved):
    replicate("init", "cross_situational")
    assert set(api.run("cross_situational.toml", quiet=True).verdicts.verdict) == {"supported"}
    rows = [
        label.get_text() for label in saved["compared_log_likelihood"].axes[0].get_yticklabels()
    ]
    assert rows[:2] == ["truth assoc, fitted assoc", "truth assoc, fitted pbv"]
