"""Independent repeats of a search, and verdicts whose unit is the search."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import replicate as api
from replicate.planning.search_space import Search
from replicate.search.candidate import Candidate, Contest
from replicate.search.sampler import fitted_winner, propose
from replicate.verdicts.sequential import Schedule
from tests import lab
from tests.verdicts.simulation import rates, verdicts_of
from tests.verdicts.test_verdicts import A_AND_B, claim

MODEL = """
import random
def train(seed, side, x, noise=0.001):
    open("model.txt", "w").write(str(x))
    score = -abs(x - {"a": 0.3, "b": 0.6}[side]) + random.Random(f"{side}{seed}").gauss(0, noise)
    return {"score": score}
"""
STUDY = """
seeds = 10
variants = { a.side = "a", b.side = "b" }
[search]
metric = "score"
goal = "maximize"
candidates = 4
variants = { a.x.uniform = [0, 1], b.x.uniform = [0, 1] }
[[claims]]
claim = "c"
kind = "beats"
metric = "score"
a.variant = "a"
b.variant = "b"
"""


def with_keys(keys, study=STUDY):
    return study.replace("[search]", f"[search]\n{keys}")


@pytest.fixture
def folder(replicate, computed, saved):
    lab.write(MODEL, STUDY)


def test_five_searches_share_out_the_seeds_and_are_the_verdicts_unit(folder, replicate, saved):
    assert "5 repeats of 4 candidates" in (
        planned := replicate("run", "lab/mine.toml", "--dry-run")[1]
    )
    assert "at most 60 runs in all" in planned
    assert "40 to do" in planned  # side by side
    found = lab.run()
    runs, tuning = found.runs, found.search_runs.groupby("search_repeat").seed.unique()
    assert len({seed for seeds in tuning for seed in seeds} - set(runs.seed)) == 5
    assert found.candidates.query("variant == 'a'").x.nunique() > 17
    assert runs.search_repeat.tolist() == (runs.seed % 5).tolist()
    winners = found.candidates.query("is_winner").set_index(["variant", "search_repeat"]).x
    assert (
        runs.x.tolist()
        == winners[list(zip(runs.variant, runs.search_repeat, strict=True))].tolist()
    )

    (verdict,), means = (
        found.verdicts.itertuples(),
        runs.groupby(["variant", "search_repeat"]).score.mean(),
    )
    interval = stats.ttest_rel(means["a"], means["b"]).confidence_interval()
    assert (verdict.unit, verdict.n, (verdict.low, verdict.high)) == (
        "search",
        5,
        pytest.approx(tuple(interval)),
    )
    assert ("over searches" in verdict.scope, "raise repeats" in verdict.note) == (True, True)

    tables = {
        name: Path(found.folder, f"tables/{name}.md").read_text()
        for name in ("winners", "best_models", "final_metrics")
    }
    assert tables["winners"].count(" of 4 ") == 10
    assert "Means of 5 searches" in tables["final_metrics"]
    for best in runs.loc[runs.groupby("variant").score.idxmax()].itertuples():
        assert best.run_folder in tables["best_models"].replace("\\", "")
    band = saved["search_progress"].axes[0].collections[0].get_paths()[0].vertices[:, 1]
    firsts = found.candidates.query("variant == 'a' and candidate == 1").candidate_score
    assert band.min() == firsts.min()


def test_fewer_seeds_lower_the_default_and_one_search_says_what_it_is_about(folder, replicate):
    assert "Not 5 repeats" in replicate("run", "lab/mine.toml", "--seeds", 3, "--dry-run")[1]
    lab.write(MODEL, with_keys("repeats = 11"))
    assert "needs a seed" in replicate("run", "lab/mine.toml")[1]
    lab.write(MODEL, with_keys("repeats = 1"))
    (verdict,) = lab.run().verdicts.itertuples()
    assert (verdict.unit, verdict.n, "not about the methods" in verdict.scope) == ("seed", 10, True)


def test_raising_repeats_reuses_the_searches_and_is_a_further_look(folder, computed):
    lab.run()
    computed.clear()
    lab.write(MODEL, with_keys("repeats = 6"))
    (verdict,) = lab.run().verdicts.itertuples()
    assert sum(run.seed >= 1_000_000 for run in computed) == 8
    assert (verdict.look, verdict.confidence) == (2, pytest.approx(1 - 2 * 0.006 / 6, abs=1e-4))


def test_more_candidates_are_a_further_look_and_another_rival_is_another_claim(folder):
    lab.write(MODEL, with_keys("repeats = 2"))
    lab.run()
    more = with_keys("repeats = 2").replace("candidates = 4", "candidates = 6")
    lab.write(MODEL, more)
    assert lab.run().verdicts.look.item() == 2
    lab.write(MODEL, more.replace('b.side = "b"', 'b.side = "b", b.noise = 0.0'))
    assert lab.run(seeds=12).verdicts.look.item() == 1


@pytest.mark.parametrize(
    ("noise", "runs", "advice"), [(0.001, 20, "raise repeats"), (9, 40, "more seeds")]
)
def test_max_seeds_adds_seeds_only_where_they_would_help(folder, noise, runs, advice):
    lab.write(MODEL, f"max_seeds = 20\nfixed.noise = {noise}\n{STUDY}")
    found = lab.run()
    assert (len(found.runs), advice in found.verdicts.note.item()) == (runs, True)


def test_another_sampler_seed_has_other_tuning_seeds(folder):
    seeds = []
    for sampler_seed in (0, 1):
        lab.write(MODEL, with_keys(f"repeats = 2\nsampler_seed = {sampler_seed}"))
        seeds += lab.run().search_runs.seed.unique().tolist()
    assert len(set(seeds)) == 4


def test_table_and_verdict_show_the_values_at_the_chosen_step(folder):
    model = "def train(seed, side, x):\n    yield {'score': 1, 'y': seed + (side == 'a')}\n"
    study = with_keys("repeats = 1\nstep = 'best'").replace(
        '"score"\na.', '"y"\nwhere.step = "chosen"\na.'
    )
    lab.write(model + "    yield {'score': 0, 'y': 100 * (side == 'b')}", study)
    found = lab.run()
    table = Path(found.folder, "tables/final_metrics.md").read_text()
    assert (found.verdicts.estimate.item(), "5.5 ±" in table, "4.5 ±" in table) == (1, True, True)


def test_the_figure_of_many_searches_says_which_it_shows(folder):
    study = with_keys("repeats = 1\nper_condition = true").replace(
        "seeds = 10", f"grid.noise = {[*range(7)]}"
    )
    lab.write(MODEL, study.replace("candidates = 4", "candidates = 1"))
    caption = Path(lab.run().folder, "figures/search_progress.txt").read_text()
    assert "Shown: 12 of 14 searches, those for noise=0" in caption


def test_a_method_is_seldom_declared_different_from_itself():
    """Each side has searches of its own on one noisy bowl, through the project's sampler."""
    rng = np.random.default_rng(0)
    space = {name: {"uniform": [-1.0, 1.0]} for name in "wxyz"}

    def winners_quality(repeat):
        search = Search(metric="m", goal="maximize", candidates=12, space=space)
        contest = Contest([], search.space, repeat)
        while len(contest.candidates) < search.candidates:
            for point in propose(search, contest):
                score = quality(point) + rng.normal(0, 0.05)
                contest.candidates.append(Candidate(0, point, "complete", score=score))
        return quality(fitted_winner(search, search.space, contest.candidates).values)

    def quality(point):
        return -sum(value**2 for value in point.values())

    def declared(repeats, lead=0.0):
        drawn = np.array([rng.permutation(qualities)[: 2 * repeats] for _ in range(400)])
        scores = np.tile(drawn.reshape(400, 2, repeats), 20 // repeats) + np.array([[lead], [0]])
        search = Search(metric="m", goal="maximize", candidates=12, space=space, repeats=repeats)
        noisy = scores + rng.normal(0, 0.05, scores.shape)
        return rates(
            verdicts_of(noisy, claim("beats", **A_AND_B), looks={"seeds": 20, "search": search})
        )

    qualities = [winners_quality(repeat) for repeat in range(40)]
    assert sum(declared(5)) < 0.06 + 0.02
    assert sum(declared(1)) > 0.5
    assert declared(5, lead=3 * np.std(qualities))[0] > 0.8


def test_raising_repeats_one_at_a_time_keeps_the_promise_even_if_looks_share_nothing():
    schedule, levels = Schedule((20,), 5), [0.025]
    for repeats in range(6, 21):
        levels.append(schedule.level(20, repeats))
        schedule = schedule.with_look(20, repeats)
    assert sum(levels) < 0.035
    assert stats.t.isf(Schedule((20,), 5).level(20, 10), 9) < 1.6 * stats.t.isf(0.025, 9)


def test_repeats_take_the_same_course_after_any_interruption(
    folder, replicate, computed, monkeypatch
):
    lab.write(MODEL, with_keys("repeats = 2").replace("candidates = 4", "candidates = 8"))
    whole = lab.run(store="whole")

    def interrupt_now_and_then(progress, events):
        if len(computed) % 11 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt_now_and_then)
    while replicate("run", "lab/mine.toml")[0] == 130:
        pass
    for table in ("candidates", "verdicts"):
        pd.testing.assert_frame_equal(
            getattr(api.load("results/mine"), table), getattr(whole, table)
        )
