"""Searches: their winner, their seeds, and that nothing but the study file decides their course."""

from pathlib import Path

import pandas as pd
import pytest

import replicate as api

MODEL = """
import math

def train(seed, rate: float, depth: int, shape: str, noise: float, side=0, epochs=10):
    if rate > 0.3 and seed % 2:  # the best on its other seeds
        return {"score": math.nan}
    best = -2 + side if rate <= 0.3 else math.log10(rate)
    score = -abs(math.log10(rate) - best) - 0.01 * depth - 0.01 * noise - 0.01 * (shape == "b")
    return {"score": score + epochs / 10 + seed % 7 / 1000}
"""
STUDY = """
model = "hill.py:train"
seeds = 3
[search]
metric = "score"
goal = "maximize"
candidates = 22
seeds = 2
winner = "best"
[search.space]
rate = { log_uniform = [1e-5, 1] }
depth = { integer = [1, 4] }
shape = { choice = ["a", "b"] }
noise = { uniform = [0, 1] }
"""
STOPPING = "[search.early_stopping]\nfixed = { epochs = 2 }\n"


@pytest.fixture(autouse=True)
def hill(replicate, saved):
    Path("hill.py").write_text(MODEL)
    Path("hill.toml").write_text(STUDY)


def test_the_winner_is_the_best_undiverged_candidate_and_is_replicated_on_new_seeds(
    computed, saved
):
    found = api.run("hill.toml")
    candidates, tried = found.candidates, found.search_runs
    (winner,) = candidates[candidates.is_winner].itertuples()
    means = tried[tried.rate <= 0.3].groupby(["rate", "depth", "shape", "noise"]).score.mean()

    assert candidates.candidate.tolist() == list(range(1, 23))
    assert set(candidates[candidates.rate > 0.3].candidate_state) == {"diverged"}
    assert winner.candidate_score == pytest.approx(means.max())
    assert tried.score.max() > winner.candidate_score
    assert 0.002 < winner.rate < 0.05
    assert found.runs[["rate", "seed"]].values.tolist() == [[winner.rate, n] for n in range(3)]
    assert not set(found.runs.seed) & set(tried.seed)
    assert len(computed) == len({run.id for run in computed}) == 22 * 2 + 3
    assert "search" in saved


@pytest.mark.slow
def test_an_interrupted_search_ends_like_a_whole_one_and_a_finished_one_needs_no_sampler(
    replicate, computed, monkeypatch
):
    Path("hill.toml").write_text(STUDY + STOPPING)
    whole = api.run("hill.toml", store="whole")
    n_runs = len(computed)

    def interrupt_now_and_then(progress, events):
        if len(computed) % 13 == 0:
            raise KeyboardInterrupt

    computed.clear()
    monkeypatch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt_now_and_then)
    assert replicate("run", "hill.toml")[0] == 130
    assert "the search will plan more" in replicate("report")[1]
    while (status := replicate("run", "hill.toml")[0]) == 130:
        pass

    assert (status, len(computed)) == (0, n_runs)
    pd.testing.assert_frame_equal(api.load("results/hill").candidates, whole.candidates)
    monkeypatch.setattr("replicate.search.sampler.propose", None)
    assert replicate("report")[0] == 0


def test_more_candidates_continue_the_same_search(computed):
    Path("short.toml").write_text(
        STUDY.replace("22", "6").replace("[search]", "[search]\nreplicate = false")
    )
    short = api.run("short.toml")
    assert (len(short.runs), len(computed), short.is_complete) == (0, 12, True)
    assert api.run("hill.toml").candidates.rate[:6].tolist() == short.candidates.rate.tolist()
    assert len(computed) == 22 * 2 + 3


def test_a_stopped_candidate_has_only_its_short_run_which_no_study_takes_for_a_whole_one(computed):
    Path("hill.toml").write_text(STUDY + STOPPING)
    found = api.run("hill.toml")
    stopped = found.candidates.query("candidate_state == 'stopped'")
    theirs = found.search_runs.merge(stopped, on=["rate", "depth", "shape", "noise"])
    assert 5 <= len(stopped) == len(theirs)
    assert set(theirs.epochs) == {2}
    assert not stopped.is_winner.any()
    assert set(found.runs.epochs) == {10}


def test_each_condition_can_have_its_own_winner(computed):
    text = STUDY.replace("[search]", "[grid]\nside = [-2, 1]\n[search]\nper_condition = true")
    Path("hill.toml").write_text(text)
    found = api.run("hill.toml")
    rates = found.runs.groupby("side").rate.agg(["first", "nunique"])
    assert rates["nunique"].tolist() == [1, 1]
    assert rates["first"][-2] < 0.001 < 0.01 < rates["first"][1]
    assert len(found.candidates) == 44


def test_a_search_whose_candidates_all_diverge_has_no_winner(replicate, computed):
    Path("hill.toml").write_text(STUDY.replace("1e-5", "0.5").replace("22", "4"))
    status, printed = replicate("run", "hill.toml")
    assert status == 1
    assert "no winner" in printed
    assert api.load("results/hill").runs.empty


def test_the_shipped_search_replicates_each_repeats_rate_and_judges_the_papers_claims(
    computed, saved
):
    text = (Path(api.__file__).parents[1] / "search_spaces/curiosity_optuna.toml").read_text()
    for whole, small in (("= 40", "= 2"), ("= 10 }", "= 1 }"), ("= 8", "= 2")):
        text = text.replace(whole, small)
    Path("small.toml").write_text(text)
    found = api.run("small.toml", seeds=2, set={"hidden": 8, "embedding": 8}, gpus_per_trial=0)
    assert (len(found.runs), found.runs.groupby("search_repeat").lr.nunique().tolist()) == (
        8,
        [1, 1],
    )
    assert set(found.verdicts.verdict) == {"not testable"}  # on generated scenes
    assert {"search", "figure2_comprehension"} <= saved.keys()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"score"', '"scor"', "Did you mean 'score'?"),
        ("[1e-5, 1]", "[0, 1]", "lies above 0"),
        ("[1, 4]", "[4, 1]", "a range is [LOW, HIGH]"),
        ("log_uniform", "loguniform", "Did you mean 'log_uniform'?"),
        ("integer = [1, 4]", "uniform = [1, 4]", "depth is a whole number"),
        ("rate =", "rat =", "Did you mean 'rate'?"),
        ('hill.py:train"', 'curiosity"\n#', "unknown curiosity metric 'score'"),
    ],
)
def test_a_bad_search_is_named(replicate, old, new, cause):
    Path("hill.toml").write_text(STUDY.replace(old, new))
    status, printed = replicate("run", "hill.toml")
    assert status == 2
    assert cause in printed


def test_test_scores_cannot_guide_a_search(replicate):
    text = STUDY.replace("hill.py:train", "curiosity").replace('"score"', '"comprehension"')
    Path("hill.toml").write_text(text.partition("depth")[0].replace("rate", "lr"))
    status, printed = replicate("run", "hill.toml")
    assert status == 2
    assert "validation data alone" in printed


def test_a_search_repeats_itself_on_two_real_workers(request):
    Path("hill.toml").write_text(
        STUDY.replace("22", "10\nbatch = 8").replace("[search]", "[search]\nreplicate = false")
    )
    on_ray = api.run("hill.toml", cpus=2)
    request.getfixturevalue("computed")
    pd.testing.assert_frame_equal(on_ray.candidates, api.run("hill.toml", store="one").candidates)


def test_a_candidate_that_times_out_loses_and_is_not_tried_again(replicate, computed):
    Path("hill.py").write_text(
        "import time\ndef train(seed, depth):\n    time.sleep(99 * (depth == 2))\n"
        "    return {'score': depth}"
    )
    text = STUDY.partition("rate =")[0].replace("22", "4").replace("seeds = 2", "seeds = 1")
    Path("hill.toml").write_text(f"timeout = 0.5\n{text}depth = {{ choice = [1, 2] }}")
    found, count = api.run("hill.toml"), len(computed)
    assert (found.is_complete, set(found.runs.depth)) == (True, {1})
    assert set(found.candidates.query("depth == 2").candidate_state) == {"timed out"}
    assert replicate("run", "hill.toml")[0] == replicate("status")[0] == 0
    assert len(computed) == count


def test_a_search_whose_input_has_changed_takes_the_course_of_a_new_one(computed, monkeypatch):
    Path("hill.py").write_text("import os\n" + MODEL.replace("+ side", "+ int(os.environ['SIDE'])"))
    Path("hill.toml").write_text(STUDY.replace("22", "14").replace("seeds = 2", "seeds = 1"))
    for side in ("1", "-2"):
        monkeypatch.setenv("SIDE", side)
        again = api.run("hill.toml")
    pd.testing.assert_frame_equal(again.candidates, api.run("hill.toml", store="new").candidates)


def test_a_damaged_file_of_proposals_is_named_and_made_again(replicate, computed):
    Path("hill.toml").write_text(STUDY.replace("22", "4"))
    before = api.run("hill.toml").candidates
    (file,) = Path("results/_store/searches").glob("*/*.json")
    file.write_text('[{"rate": 0.')
    status, printed = replicate("run", "hill.toml")
    assert (status, f"{file} is damaged" in printed) == (0, True)
    pd.testing.assert_frame_equal(api.load("results/hill").candidates, before)
