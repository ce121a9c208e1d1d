"""`max_seeds`: seeds are added only where a claim is open."""

import pandas as pd
import pytest
from scipy import stats

import replicate as api
from replicate.verdicts.statistics import level_per_look
from tests.lab import run, write

MODEL = """
import random
def train(seed, gain):
    return {"score": gain + random.Random(f"{seed} {gain}").gauss()}
"""
CLAIM = '[[claims]]\nclaim = "{0}"\nkind = "beats"\nmetric = "score"\na.gain = {0}\nb.gain = 0.0\n'
STUDY = "seeds = 4\nmax_seeds = 14\n[grid]\ngain = [0.0, 0.01, 20.0, 5.0]\n"


@pytest.fixture(autouse=True)
def study(replicate, saved, no_ray):
    write(MODEL, STUDY + CLAIM.format(20.0) + CLAIM.format(0.01))


def test_a_settled_claim_keeps_its_look_and_only_an_open_one_gets_seeds(replicate, no_ray):
    found = run()
    scores = found.runs.pivot(index="seed", columns="gain", values="score")
    settled, still_open = found.verdicts.itertuples()
    level = 1 - 2 * level_per_look((4, 8, 14))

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
    assert len(no_ray) == 36


def test_the_course_is_the_same_after_any_interruption(replicate, no_ray, monkeypatch):
    whole = run(store="whole")

    def interrupt_now_and_then(progress, events):
        if len(no_ray) % 6 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt_now_and_then)
    notes = []
    while replicate("run", "lab/mine.toml")[0] == 130:
        notes.append(replicate("report")[1])
    pd.testing.assert_frame_equal(api.load("results/mine").verdicts, whole.verdicts)
    assert len(no_ray) == 2 * 36
    assert any("look at 8 seeds is still to come" in printed for printed in notes)


def test_max_seeds_needs_claims_and_room(replicate):
    for text in (STUDY, STUDY.replace("14", "3") + CLAIM.format(5.0)):
        write(MODEL, text)
        assert "max_seeds must be at least seeds" in replicate("run", "lab/mine.toml")[1]
