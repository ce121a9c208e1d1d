"""Stopping a search's poor runs on the steps that they report."""

from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replicate as api
from replicate.planning.search_space import Search
from replicate.search.scoring import Medians
from tests import lab
from trainables.stopping import Referee, Stopped

MODEL = """
import math
def train(seed, lr):
    for epoch in range(1, 11):
        with open("epochs.txt", "a") as file:
            file.write("x")
        yield {"loss": abs(math.log10(lr) + 2) + abs(epoch - 8) / 8 + seed % 3 / 100}
"""
STUDY = """
seeds = 2
[search]
metric = "loss"
goal = "minimize"
candidates = 16
seeds = 2
[search.space]
lr = { log_uniform = [1e-5, 1] }
[search.early_stopping]
on_steps = true
"""
SEARCH = {"metric": "y", "candidates": 1, "space": {"x": {"choice": [1]}}}


def median_rule(curves, search):
    medians = Medians()
    for curve in curves:
        medians.add(curve)
    return medians.rule(search)


@pytest.fixture
def folder(replicate, computed, saved):
    lab.write(MODEL, STUDY)


def test_a_poor_run_ends_early_keeps_its_curve_and_no_run_starts_twice(folder, computed, replicate):
    found = lab.run()
    stopped = found.search_runs.query("status == 'stopped'")
    steps = found.search_curves.groupby("run_id").size()

    assert len(stopped) == found.candidates.stopped_at.count() >= 3
    assert len(computed) == len({run.id for run in computed})
    for run in found.search_runs.itertuples():
        trained = len(Path(run.run_folder, "epochs.txt").read_text())
        assert trained == steps[run.run_id]
        assert (trained < 10) == (run.status == "stopped")
    assert found.candidates.query("is_winner").candidate_state.tolist() == ["complete"]
    assert replicate("rerun", stopped.run_id.iloc[0])[0] == 0
    assert replicate("report")[0] == 0
    pd.testing.assert_frame_equal(api.load("results/mine").search_runs, found.search_runs)


def test_a_stopped_run_is_never_a_finished_one_and_a_finished_one_serves_as_stopped(
    folder, computed
):
    first = lab.run()
    stopped = set(first.search_runs.query("status == 'stopped'").run_id)
    rates = first.candidates.lr.tolist()
    computed.clear()
    whole = STUDY.partition("[search.early")[0].replace(
        "log_uniform = [1e-5, 1]", f"choice={rates}"
    )
    lab.write(MODEL, whole)
    assert set(lab.run(name="whole").search_runs.status) == {"ok"}
    assert stopped <= {run.id for run in computed}

    computed.clear()
    lab.write(MODEL, STUDY)
    pd.testing.assert_frame_equal(lab.run().candidates, first.candidates)
    assert computed == []


@pytest.mark.parametrize("first_seeds", [1, 3])
def test_interruptions_leave_the_course_as_it_was(
    folder, replicate, computed, monkeypatch, first_seeds
):
    lab.write(MODEL, STUDY.replace("16\nseeds = 2", "12\nseeds = 3") + f"seeds = {first_seeds}")
    whole, n_runs = lab.run(store="whole"), len(computed)

    def interrupt_now_and_then(progress, events):
        if len(computed) % 7 == 0:
            raise KeyboardInterrupt

    computed.clear()
    monkeypatch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt_now_and_then)
    while (status := replicate("run", "lab/mine.toml")[0]) == 130:
        pass
    assert (status, len(computed)) == (0, n_runs)
    pd.testing.assert_frame_equal(api.load("results/mine").candidates, whole.candidates)


def test_two_real_workers_take_the_course_of_one(replicate, saved, request):
    lab.write(MODEL, STUDY)
    on_two = lab.run(cpus=2, store="two")
    request.getfixturevalue("computed")
    pd.testing.assert_frame_equal(on_two.candidates, lab.run().candidates)


def test_a_command_is_ended_on_the_lines_that_it_prints(folder):
    """Each candidate is worse than those before it, and the fourth would never end."""
    Path("lab/script.sh").write_text(
        'echo >> "$3"; loss=$(wc -l < "$3")\n'
        'for epoch in 1 2 3 4; do echo "Epoch $epoch: loss $loss"; done\n'
        '[ $loss -lt 4 ] || sleep 600; echo "Epoch 5: loss $loss"'
    )
    search = STUDY.replace("16\nseeds = 2", "4\nseeds = 1\nbatch = 1\nreplicate = false")
    Path("lab/mine.toml").write_text(
        f"command = 'sh script.sh {{lr}} {{seed}} /proc/self/root{lab.outside('count')}'\n"
        f"{search}from_step = 2\n"
        "[metrics]\nstep = 'Epoch (\\d+)'\nloss = 'loss (\\S+)'"
    )
    found = lab.run(accept_changes=True)
    assert found.candidates.stopped_at.fillna(0).tolist() == [0, 0, 0, 2]


def test_a_score_can_be_the_best_steps(folder):
    lab.write(MODEL, STUDY.partition("[search.early")[0].replace("16", '4\nstep = "best"'))
    found = lab.run()
    expected = (np.log10(found.candidates.lr) + 2).abs() + 0.015
    assert found.candidates.candidate_score.tolist() == pytest.approx(expected.tolist())


def test_a_claim_can_read_the_test_metric_where_validation_was_best(folder, replicate):
    model = MODEL.replace('yield {"loss"', 'yield {"test_x": epoch + seed / 10, "loss"')
    study = STUDY.partition("[search.early")[0].replace("16", '1\nstep = "best"')
    claim = "[[claims]]\nclaim = 'Late'\nkind = 'about'\nmetric = 'test_x'\nvalue = 8\nmargin = 1\n"
    lab.write(model, study + claim + "a = { step = 'chosen' }")
    assert lab.run().verdicts.estimate.item() == pytest.approx(8.05)
    lab.write(model, study + claim + "a = {}")
    assert 'add step = "chosen"' in replicate("run", "lab/mine.toml", "--dry-run")[1]


def test_neither_the_first_report_nor_curves_with_unlike_steps_are_judged():
    search = Search.model_validate(
        SEARCH | {"goal": "minimize", "early_stopping": {"on_steps": True}}
    )
    assert list(median_rule([dict.fromkeys(range(11), 1.0)] * 3, search).bars) == [*range(2, 10)]
    assert median_rule([dict.fromkeys(range(0, 60, gap), 1.0) for gap in (2, 3, 6)], search) is None


def test_each_study_with_unlike_steps_is_warned_once(folder, replicate):
    lab.write(MODEL.replace('yield {"loss"', 'yield {"step": epoch / lr, "loss"'), STUDY)
    for store in ("first", "second"):
        status, printed = replicate("run", "lab/mine.toml", "--store", store)
        assert (status, printed.count("report different steps")) == (0, 1)


def test_a_model_that_reports_no_steps_is_told_so(folder, replicate):
    lab.write("def train(seed, lr):\n    return {'loss': lr}", STUDY)
    status, printed = replicate("run", "lab/mine.toml")
    assert (status, "on_steps needs loss step by step" in printed) == (2, True)


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(3, 8), st.sampled_from(["minimize", "maximize"]))
def test_a_run_stops_where_optunas_median_pruner_would_stop_it(seed, n_earlier, goal):
    *earlier, curve = np.random.default_rng(seed).normal(size=(n_earlier + 1, 12)).cumsum(axis=1)
    study = optuna.create_study(direction=goal, pruner=optuna.pruners.MedianPruner(3, 2))
    for values in earlier:
        steps = dict(enumerate(values))
        study.add_trial(optuna.trial.create_trial(value=values[-1], intermediate_values=steps))
    trial, expected = study.ask(), None
    for step, value in enumerate(curve[:-1]):
        trial.report(value, step)
        if expected is None and trial.should_prune():
            expected = step

    search = Search.model_validate(
        SEARCH | {"goal": goal, "early_stopping": {"on_steps": True, "from_step": 2}}
    )
    rule = median_rule([dict(enumerate(values)) for values in earlier], search)
    referee = Referee(rule)
    try:
        for step, value in enumerate(curve):
            referee.observe({"step": step, "y": value}, is_final=seed % 2)
    except Stopped:
        assert len(referee.rows()) == expected + 1
    stored = rule.first_stop({"step": range(12), "y": curve.tolist()})
    assert referee.stopped_at == expected == (stored and stored[0])
