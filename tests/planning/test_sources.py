"""Models and data sets as axes, and a user's functions within the shipped models."""

from pathlib import Path

import pytest

import replicate as api
from tests.lab import run, write

pytestmark = pytest.mark.usefixtures("replicate", "computed", "saved")

FILES = {
    "net.py": "def train(seed, data, lr, depth=2):\n"
    "    yield {'score': float(data.read_text()) + lr * (seed + 9)}",
    "rule.sh": '#!/bin/sh\necho "{\\"score\\": $(cat $1)}"',
    "guess.py": "def train(seed, depth=7):\n    return {'score': seed / 10}",
    "a.txt": "1",
    "b.txt": "2",
}
STUDY = """
seeds = 3
[grid]
data = ["a.txt", "b.txt"]
lr = [1, 2]
[variants]
net = { model = "net.py:train" }
rule = { command = "sh rule.sh {data}" }
guess = { model = "guess.py:train" }
[[claims]]
claim = "The net beats the rule"
kind = "beats"
metric = "score"
a.variant = "net"
b.variant = "rule"
[[claims]]
claim = "And the guess"
kind = "beats"
metric = "score"
where = { data = "b.txt", lr = 2 }
a.model = "net.py:train"
b.model = "guess.py:train"
"""


def study(text):
    write("", name="unused.txt", **FILES)
    Path("lab/mine.toml").write_text(text)


def test_variants_with_their_own_models_are_compared_on_each_data_set(replicate, computed):
    study(STUDY)
    results = run()
    assert results.runs.variant.value_counts().to_dict() == {"net": 12, "rule": 6, "guess": 3}
    assert results.runs.query("variant == 'rule'").lr.isna().all()
    verdicts = results.verdicts
    assert verdicts.setting.tolist()[:2] == ["data=a.txt, lr=1", "data=a.txt, lr=2"]
    assert verdicts.estimate.tolist() == pytest.approx([10, 20, 10, 20, 21.9])
    assert set(verdicts.verdict) == {"supported"}

    Path("results/mine/runs.parquet").unlink()
    assert replicate("status")[0] == replicate("report")[0] == 0
    assert api.load("results/mine").verdicts.equals(verdicts)
    for run_id in results.runs.groupby("variant").run_id.last():
        assert replicate("rerun", run_id)[0] == replicate("rerun", run_id, "--current")[0] == 0


def test_one_models_metric_leaves_anothers_parameter_alone():
    study(STUDY.replace("seeds = 3", "seeds = 1"))
    Path("lab/rule.sh").write_text("""echo '{"score": 1, "lr": 7}'""")
    results = run()
    for table in (results.runs, results.curves):
        assert (set(table.lr.dropna()), set(table.reported_lr.dropna())) == ({1, 2}, {7})


@pytest.mark.slow
def test_an_edit_recomputes_or_is_accepted_for_its_own_model_alone(replicate, computed):
    study(STUDY.replace("seeds = 3", "seeds = 1"))
    run()
    computed.clear()
    Path("lab/guess.py").write_text(FILES["guess.py"] + "\nX = 1")
    assert "guess.py has changed" in replicate("run", "lab/mine.toml", "--dry-run")[1]
    run(accept_changes=True)
    assert computed == []
    Path("lab/rule.sh").write_text(FILES["rule.sh"] + "\n\n")
    run()
    assert len(computed) == 2
    Path("lab/b.txt").write_text("3")
    run()
    assert len(computed) == 5


def test_a_search_and_looks_over_a_model_axis_with_a_shipped_model(computed):
    claim = 'claim = "c"\nkind = "about"\nmetric = "score"\nwhere.model = "guess.py:train"\n'
    search = (
        'metric = "score"\ngoal = "maximize"\ncandidates = 2\nseeds = 1\nspace.lr.choice = [1, 2]'
    )
    study(
        'data = "a.txt"\nseeds = 2\nmax_seeds = 4\n'
        'grid.model = ["net.py:train", "guess.py:train"]\n'
        f"[search]\n{search}\n[[claims]]\n{claim}value = 0\nmargin = 0.2"
    )
    assert run().runs.model.value_counts().to_dict() == {"guess.py:train": 4, "net.py:train": 2}

    study('grid.model = ["nmf", "guess.py:train"]\nfixed = { rank = 2, stimuli = 2, depth = 1 }')
    assert run().runs[["accuracy", "score"]].notna().to_numpy().tolist() == [
        [True, False],
        [False, True],
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("lr = [1, 2]", "lr = [1]\nrate = [1]"), "parameter 'rate'"),
        (('"guess.py:train" }', '"guess.py:train", lr = 1 }'), "lr is in both"),
        (('"guess.py:train" }', '"guess.py:train", width = 1 }'), "parameter 'width'"),
        (('model = "guess.py:train" }', "depth = 1 }"), "either a model or a command"),
        (('"b.txt"]', '"c.txt"]'), "c.txt is missing"),
    ],
)
def test_a_fault_in_any_part_is_refused_before_any_compute(computed, change, cause):
    study(STUDY.replace(*change))
    with pytest.raises(api.InputError, match=cause):
        run()
    assert computed == []


HOOKS = """
def gate(shares, label, theta, state):
    return shares.argmax() if 1 - (shares.max() - shares[label]) <= theta else label

def rule(outputs, targets):
    return (abs(targets - outputs) * (outputs * (1 - outputs))).mean(axis=-1)
"""


@pytest.mark.parametrize(
    ("model", "hook", "metric", "figure"),
    [
        (
            'model = "nmf"\nfixed = { theta = 0.7, lambda = 0.4, stimuli = 60 }',
            'gate = ["confidence", "mine.py:gate"]',
            "corrected",
            "gate=mine.py_gate",
        ),
        (
            'model = "curiosity"\nfixed = { epochs = 1, hidden = 8, embedding = 8 }',
            'selection = ["curiosity", "mine.py:rule"]',
            "production",
            "figure2_comprehension",
        ),
    ],
)
@pytest.mark.slow
def test_the_papers_own_rule_as_a_hook_gives_the_shipped_result(
    replicate, computed, saved, model, hook, metric, figure
):
    study(f"{model}\ngrid.{hook}")
    Path("lab/mine.py").write_text(HOOKS)
    runs = run().runs
    assert runs.status.tolist() == ["ok", "ok"]
    assert runs[metric][0] == runs[metric][1] > 0
    assert any(figure in name for name in saved)
    assert replicate("rerun", runs.run_id[1])[0] == replicate("report")[0] == 0
    Path("lab/mine.py").write_text(f"{HOOKS}X = 1")
    assert "1 stored, 1 to do" in replicate("run", "lab/mine.toml", "--dry-run")[1]


@pytest.mark.parametrize("name", ["nmf+noise.py", "curiosity+.py"])
def test_a_files_name_does_not_decide_the_kind_of_its_model(replicate, name):
    write("def train(seed): return {'accuracy': -1}", name=name)
    (row,) = run().runs.itertuples()
    assert row.accuracy == -1
    assert replicate("report")[0] == replicate("rerun", row.run_id)[0] == 0
    assert api.load("results/mine").runs.accuracy.item() == -1


def test_a_dotted_name_that_a_function_might_read_in_two_ways_is_refused():
    write("def train(seed, **others): ...", 'grid."optim.lr" = [0.1, 0.2]')
    with pytest.raises(api.InputError, match=r"names no such argument.*optim_lr"):
        run()


def test_models_and_data_sets_take_turns_on_one_import(computed):
    model = """
        import os, time
        def train(seed, data):
            time.sleep(0.01)
            return {"value": int(data.read_text()), "template": os.getppid()}
        other = train
        """
    write(model, name="m.py", **FILES)
    grid = 'grid = { model = ["m.py:train", "m.py:other"], data = ["a.txt", "b.txt"] }'
    Path("lab/mine.toml").write_text(f"seeds = 5\n{grid}")
    runs = run().runs
    assert (runs.value.tolist(), runs.template.nunique()) == ([1, 2] * 10, 1)
    assert [one.seed for one in computed[:4]] == [0] * 4


WITH_PARAMETERS = """
import numpy as np
def gate(shares, label, theta, state, floor=0.0):
    return shares.argmax() if shares[label] < floor else label
def bursts(keywords, n_keywords, lambda_, rng, length: int = 5):
    is_wrong = np.repeat(rng.random(len(keywords)) < lambda_, length)[: len(keywords)]
    return (keywords + is_wrong) % n_keywords
"""


def test_a_gate_and_a_noise_function_take_parameters_that_a_study_sweeps(
    replicate, computed, saved
):
    Path("mine.py").write_text(WITH_PARAMETERS)
    Path("s.toml").write_text(
        """
        model = "nmf"
        curves = []
        seeds = 2
        fixed = { lambda = 0.4, stimuli = 40, rank = 12, noise = "mine.py:bursts", length = 10 }
        grid = { gate = ["confidence", "mine.py:gate"], floor = [0, 1] }
        [[claims]]
        claim = "c"
        kind = "beats"
        metric = "overruled"
        a = { gate = "mine.py:gate" }
        b = { gate = "confidence" }
        """
    )
    results = api.run("s.toml", quiet=True)
    runs = results.runs
    assert (len(computed), results.verdicts.setting.tolist()) == (6, ["floor=0.0", "floor=1.0"])
    assert (runs.overruled > 0).tolist() == [False, False, True] * 2
    assert ((runs.wrong_labels % 10 == 0) & (runs.wrong_share == runs.wrong_labels / 40)).all()
    assert "really wrong" in Path("results/s/report.html").read_text()
    assert not any(
        "paper" in line.get_label() for one in saved.values() for line in one.axes[0].lines
    )
    assert "Identical" in replicate("rerun", runs.run_id[2])[1]
