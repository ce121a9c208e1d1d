"""A space per variant, spaces that can be covered, and what the report says of a search."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replicate as api
from replicate.planning.search_space import Dimension
from replicate.search.importance import importances
from replicate.search.points import identity, nearest_untried
from tests import lab

MODEL = """
import math
def train(seed, kind, lr, width=8, momentum=None):
    best = {"adam": -3, "sgd": -1, "plain": 0}[kind]
    return {"score": -abs(math.log10(lr) - best) + (momentum or 0) / 10 + seed % 5 / 100}
"""
STUDY = """
seeds = 4
[variants]
adam = { kind = "adam" }
sgd = { kind = "sgd" }
[search]
metric = "score"
goal = "maximize"
candidates = 10
repeats = 1
winner = "best"
[search.variants.adam]
lr = { log_uniform = [1e-4, 1e-2] }
width = { log_integer = [8, 512] }
[search.variants.sgd]
lr = { log_uniform = [0.01, 1] }
momentum = { uniform = [0, 0.9] }
[[claims]]
claim = "SGD wins"
kind = "beats"
metric = "score"
a = { variant = "sgd" }
b = { variant = "adam" }
"""


@pytest.fixture(autouse=True)
def folder(replicate, computed, saved):
    lab.write(MODEL, STUDY)


def test_each_variant_has_its_own_space_budget_and_winner(replicate, saved):
    status, printed = replicate("run", "lab/mine.toml")
    found = api.load("results/mine")
    adam, sgd = (found.candidates.query(f"variant == '{name}'") for name in ("adam", "sgd"))

    assert (status, len(adam), len(sgd)) == (0, 10, 10)
    assert adam.lr.max() <= 0.01 <= sgd.lr.min()
    assert adam.momentum.isna().all()
    assert sgd.width.isna().all()
    assert adam.width.between(8, 512).all()
    for rivals in (adam, sgd):
        best = rivals.loc[rivals.candidate_score.idxmax()]
        assert rivals.candidate[rivals.is_winner].tolist() == [best.candidate]
        assert found.runs.query("variant == @best.variant").lr.tolist() == [best.lr] * 4
    assert found.verdicts.n.tolist() == [4]
    winner = adam[adam.is_winner].iloc[0]
    settings = f"lr {winner.lr}, width {int(winner.width)}<"
    page = Path("results/mine/report.html").read_text()
    assert page.index("SGD wins") < page.index(settings) < page.index("<h2>Figures")
    assert settings[:-1] in printed
    assert Path("results/mine/tables/what_mattered.md").read_text().count("| lr ") == 2
    lines = saved["search_progress"].axes[0].get_lines()[::2]
    for line, rivals in zip(lines, (adam, sgd), strict=True):
        assert list(line.get_ydata()) == np.maximum.accumulate(rivals.candidate_score).tolist()


def test_a_change_to_one_variants_space_leaves_the_others_search(computed):
    lab.run()
    computed.clear()
    lab.write(MODEL, STUDY.replace("[0.01, 1]", "[0.01, 3]"))
    lab.run()
    assert {run.parameters["kind"] for run in computed} == {"sgd"}


def test_variants_may_be_a_function_a_command_and_one_that_is_not_tuned(replicate):
    Path("lab/script.py").write_text(
        "import sys\nprint('{\"score\": %f}' % -abs(int(sys.argv[1]) - 3 + int(sys.argv[2]) % 2))"
    )
    variants = """sgd = { command = "python script.py {depth} {seed}" }
    plain = { kind = "plain", lr = 0.5 }"""
    study = STUDY.replace('sgd = { kind = "sgd" }', variants).replace("momentum =", "#")
    lab.write(MODEL, study.replace("lr = { log_uniform = [0.01, 1] }", "depth = {integer=[1, 4]}"))
    status, printed = replicate("run", "lab/mine.toml")
    found = api.load("results/mine")
    assert (status, "not tuned" in printed) == (0, True)
    assert found.candidates.variant.value_counts().to_dict() == {"adam": 10, "sgd": 4}
    assert set(found.runs.query("variant == 'sgd'").depth) == {3}
    assert found.runs.variant.value_counts().tolist() == [4, 4, 4]


def test_a_small_space_is_covered_once_and_the_search_then_ends(computed):
    space = "a = { integer = [1, 4] }\nb = { choice = ['w', 'x', 'y', 'z'] }"
    lab.write(
        "def train(seed, a, b):\n    return {'score': (a, b) == (3, 'y') or a / 10}",
        f"[search]\nmetric = 'score'\ngoal = 'maximize'\ncandidates = 20\nseeds = 1\n"
        f"[search.space]\n{space}",
    )
    found = lab.run()
    points = sorted(zip(found.candidates.a, found.candidates.b, strict=True))
    assert points == list(product(range(1, 5), "wxyz"))
    assert (found.is_complete, found.runs[["a", "b"]].values.tolist()) == (True, [[3, "y"]])
    assert lab.run().is_complete
    assert len(computed) == 17


@settings(max_examples=30)
@given(st.floats(0.5, 2), st.sampled_from(["uniform", "log_uniform"]))
def test_a_repeated_proposal_moves_to_a_new_point_nearby(proposed, kind):
    space, tried = {"x": Dimension(**{kind: [0.5, 2.0]})}, set()
    for _ in range(12):
        point = nearest_untried({"x": proposed}, space, tried)
        assert identity(point) not in tried
        assert 0.5 <= point["x"] <= 2
        assert abs(point["x"] - proposed) < 0.13
        tried.add(identity(point))


def test_the_parameter_that_decides_the_score_is_the_important_one():
    rng = np.random.default_rng(0)
    space = {name: Dimension(uniform=[0.0, 1.0]) for name in ("idle", "decisive")}
    points = [dict(zip(space, row, strict=True)) for row in rng.random((80, 2)).tolist()]
    found = importances(space, sorted(points, key=lambda point: point["decisive"]))
    assert found["decisive"].low > 0.5 > found["idle"].high


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("variants.sgd]", "variants.sdg]", "unknown variant 'sdg'"),
        ('kind = "sgd" }', 'kind = "sgd", lr = 1 }', "lr is in both"),
        ("[8, 512]", "[0, 512]", "lies above 0"),
        ("momentum =", "momentun =", "Did you mean 'momentum'?"),
    ],
)
def test_a_bad_space_is_named(replicate, old, new, cause):
    lab.write(MODEL, STUDY.replace(old, new))
    status, printed = replicate("run", "lab/mine.toml")
    assert (status, cause in printed) == (2, True)


def shrunk(study, *replacements):
    text = (Path(api.__file__).parents[1] / f"search_spaces/{study}.toml").read_text()
    for whole, small in replacements:
        assert whole in text
        text = text.replace(whole, small)
    return text


def test_the_nmf_learners_are_tuned_apart_on_validation_items_alone(replicate):
    text = shrunk(
        "tuned_learners",
        ("candidates = 120", "candidates = 2"),
        ("lambda = 0.4", "lambda = 0.4\nstimuli = 20"),
    )
    Path("small.toml").write_text(text)
    found = api.run("small.toml", seeds=2)
    assert set(found.runs.query("variant == 'passive'").theta) == {0}
    assert found.runs.query("variant == 'active'").theta.between(0.5, 0.9).all()
    assert len(found.verdicts) == 2
    for old, new, cause in (
        ("validation_per_keyword = 5", "", "needs validation items"),
        ("validation_per_keyword = 5", "validation_per_keyword = 49", "only 49 training"),
        ('"validation_accuracy"', '"accuracy"', "validation data alone"),
    ):
        Path("bad.toml").write_text(text.replace(old, new))
        status, printed = replicate("run", "bad.toml")
        assert (status, cause in printed) == (2, True)


@pytest.mark.slow
def test_the_manuals_example_runs_from_its_file_to_a_verdict(replicate):
    replicate("init", "adam_vs_sgd")
    text = shrunk("adam_vs_sgd", ("candidates = 24", "candidates = 2"))
    Path("adam_vs_sgd.toml").write_text(f"{text}\n[fixed]\nepochs = 2")
    found = api.run("./adam_vs_sgd.toml", seeds=3)
    assert found.candidates.groupby("variant").momentum.count().to_dict() == {"adam": 0, "sgd": 6}
    assert found.verdicts.n.tolist() == [3, 3]
