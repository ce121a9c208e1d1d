"""Looks: `max_seeds` adds seeds where a claim is open, and seeds added by hand are paid for."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import replicate as api
from replicate.verdicts.sequential import Schedule
from tests.lab import run, write

MODEL = """
import random
def train(seed, gain):
    return {"score": gain + random.Random(f"{seed} {gain}").gauss()}
"""
CLAIM = '[[claims]]\nclaim = "{0}"\nkind = "beats"\nmetric = "score"\na.gain = {0}\nb.gain = 0.0\n'
STUDY = "seeds = 4\nmax_seeds = 14\n[grid]\ngain = [0.0, 0.01, 20.0, 5.0]\n"


@pytest.fixture(autouse=True)
def study(replicate, saved, computed):
    write(MODEL, STUDY + CLAIM.format(20.0) + CLAIM.format(0.01))


def test_a_settled_claim_keeps_its_look_and_only_an_open_one_gets_seeds(replicate, computed):
    found = run()
    scores = found.runs.pivot(index="seed", columns="gain", values="score")
    settled, still_open = found.verdicts.itertuples()
    level = 1 - 2 * Schedule((4, 8, 14)).level(4)

    assert scores.count().to_dict() == {0: 14, 0.01: 14, 20: 4, 5: 4}
    assert (settled.verdict, settled.n, still_open.verdict, still_open.n) == (
        "supported",
        4,
        "inconclusive",
        14,
    )
    interval = stats.ttest_rel(scores[20][:4], scores[0][:4]).confidence_interval(level)
    assert (settled.low, settled.high, settled.confidence) == pytest.approx((*interval, level))
    assert replicate("run", "lab/mine.toml")[0] == replicate("report")[0] == 0
    assert len(computed) == 36


@pytest.mark.slow
def test_the_course_is_the_same_after_any_interruption(replicate, computed, monkeypatch):
    whole = run(store="whole")

    def interrupt_now_and_then(progress, events):
        if len(computed) % 6 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt_now_and_then)
    notes = []
    while replicate("run", "lab/mine.toml")[0] == 130:
        notes.append(replicate("report")[1])
    pd.testing.assert_frame_equal(api.load("results/mine").verdicts, whole.verdicts)
    assert len(computed) == 2 * 36
    assert len(notes) > 3
    assert not any("supported" in printed or "inconclusive" in printed for printed in notes[:-1])


def test_max_seeds_needs_claims_and_room(replicate):
    for text in (STUDY, STUDY.replace("14", "3") + CLAIM.format(5.0)):
        write(MODEL, text)
        assert "max_seeds must be at least seeds" in replicate("run", "lab/mine.toml")[1]


BY_HAND = "seeds = 8\n[grid]\ngain = [0.0, 0.01, 20.0]\n" + CLAIM.format(0.01) + CLAIM.format(20.0)
SECOND_LOOK = pytest.approx(1 - 2 * Schedule((8,)).level(12))


def looks(results):
    return list(zip(results.verdicts.look, results.verdicts.confidence, strict=True))


def test_seeds_added_by_hand_make_an_open_claim_stricter_whatever_it_is_called(replicate):
    write(MODEL, BY_HAND)
    assert looks(run()) == looks(run()) == [(1, 0.95), (1, 0.95)]

    swapped = 'claim = "New words"\nkind = "beats"\nmetric = "score"\na.gain = 0.0\nb.gain = 0.01\n'
    study = BY_HAND.replace(CLAIM.format(0.01), f"[[claims]]\n{swapped}")
    write(f"{MODEL}# an edit that changes no result", study)
    later = run(seeds=12, name="renamed")
    scores = later.runs.pivot(index="seed", columns="gain", values="score")
    found = next(later.verdicts.itertuples())
    assert looks(later) == [(2, SECOND_LOOK), (2, 0.95)]  # the second was settled
    interval = stats.ttest_rel(scores[0], scores[0.01]).confidence_interval(found.confidence)
    assert (found.low, found.high) == pytest.approx(tuple(interval))
    assert "left open at 8 seeds" in found.note

    assert replicate("report")[0] == 0
    assert looks(api.load("results/mine")) == [(1, 0.95), (1, 0.95)]
    assert looks(api.load("results/renamed")) == looks(later)


def test_fewer_seeds_and_a_max_seeds_set_afterwards_are_further_looks():
    write(MODEL, BY_HAND)
    run()
    assert looks(run(seeds=6))[0] == (2, pytest.approx(0.998))
    write(MODEL, f"max_seeds = 12\n{BY_HAND}")
    assert looks(run())[0] == (3, SECOND_LOOK)


def test_other_results_start_a_claim_anew():
    write(MODEL, BY_HAND)
    run()
    write(MODEL.replace("{seed} {gain}", "{gain} {seed}"), BY_HAND)
    assert looks(run(seeds=12))[0] == (1, 0.95)


def test_a_pilot_is_marked_and_free_and_adds_no_seeds(replicate):
    write(MODEL, f"max_seeds = 16\n{BY_HAND}")
    pilot = run(seeds=2)
    assert (len(pilot.runs), pilot.verdicts.look.isna().all()) == (6, True)
    assert "pilot" in pilot.verdicts.note[0]
    assert "This is a pilot" in replicate("report")[1]
    write(MODEL, BY_HAND)
    assert looks(run())[0] == (1, 0.95)
    assert looks(run(seeds=3))[0][0] == 2  # over a quarter


def test_an_unfinished_study_has_estimates_and_no_verdicts(replicate, computed, monkeypatch):
    write(MODEL, BY_HAND)

    def interrupt(progress, events):
        if len(computed) == 18:
            raise KeyboardInterrupt

    monkeypatch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt)
    assert (replicate("run", "lab/mine.toml")[0], replicate("report")[0]) == (130, 1)
    found = api.load("results/mine").verdicts
    assert found.verdict.tolist() == ["pending"] * 2
    assert found.estimate[1] == pytest.approx(20, abs=2)
    assert found[["low", "high", "p", "p_holm", "look"]].isna().all(axis=None)
    assert looks(run())[0] == (1, 0.95)


@pytest.mark.parametrize("way", ["folder", "export"])
def test_a_colleague_gets_the_same_verdicts_and_pays_for_the_same_looks(replicate, way):
    write(MODEL, BY_HAND)
    run()
    ours = run(seeds=12).verdicts
    if way == "export":
        replicate("export", "mine", "theirs")
    else:
        shutil.copytree("results/mine", "theirs/results/mine")
    Path("theirs/results/mine/verdicts.parquet").unlink()
    assert replicate("report", "theirs/results/mine")[0] == 0
    pd.testing.assert_frame_equal(api.load("theirs/results/mine").verdicts, ours)
    assert looks(run(seeds=14, store="theirs/results"))[0][0] == 3


@pytest.mark.parametrize("seeds", [{}, {"seed": np.arange(12)[::-1]}])
def test_rows_added_to_a_judged_table_are_a_further_look_and_another_table_is_not(seeds):
    claims = [{"claim": "c", "kind": "beats", "metric": "y", "a": {"m": "p"}, "b": {"m": "q"}}]
    tables = np.random.default_rng(0).normal(size=(2, 12, 2))
    table, other = (pd.DataFrame(one, columns=["p", "q"]).assign(**seeds) for one in tables)
    assert looks(api.judge(table[2:10], claims, quiet=True)) == [(1, 0.95)]
    assert looks(api.judge(table, claims, quiet=True, name="b")) == [(2, SECOND_LOOK)]
    assert looks(api.judge(other, claims, quiet=True)) == [(1, 0.95)]


def test_a_narrower_claim_inherits_a_look_unless_it_had_one_of_its_own():
    index = pd.MultiIndex.from_product(
        [["p", "q"], [1, 2, 3], range(12)], names=["m", "lr", "seed"]
    )
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=72)}, index).reset_index()
    table.loc[(table.m == "p") & (table.lr == 1), "y"] += 9
    claim = {"claim": "c", "kind": "beats", "metric": "y", "a": {"m": "p"}, "b": {"m": "q"}}
    every, first, two = (claim | {"where": {"lr": rates}} for rates in ([1, 2, 3], [1], [1, 2]))
    assert looks(api.judge(table[table.seed < 8], [every, first], quiet=True)) == [(1, 0.95)] * 2
    later = api.judge(table, [two, first, claim | {"best_over": ["lr"]}], quiet=True)
    assert looks(later) == [(2, SECOND_LOOK), (2, 0.95), (1, 0.95)]
