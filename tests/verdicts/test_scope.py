"""What a verdict covers and says that it covers: choices, test items, averages and overrides."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import anova_lm

import replicate as api
from replicate.reporting import verdict_display as display
from replicate.verdicts.judge import judge
from tests.lab import run, write
from tests.verdicts.simulation import as_results, verdicts_of
from tests.verdicts.test_verdicts import A_AND_B, claim

BEST = claim("beats", **A_AND_B, best_over=["lr"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_each_seed_is_read_at_the_best_rate_and_step_of_the_seeds_before_it(rng):
    curves = rng.normal(size=(1, 2, 3, 12, 5))
    judged = claim("beats", **A_AND_B, best_over=["lr"], where={"step": "best"}, better="lower")
    (found,) = verdicts_of(curves[..., -1], judged, axes=("x", "lr"), curves={"score": curves})
    read = np.zeros((2, 9))
    for side, seed in np.ndindex(2, 9):
        means = curves[0, side, :, : seed + 3].mean(axis=1)
        lr, step = np.unravel_index(means.argmin(), means.shape)
        read[side, seed] = curves[0, side, lr, seed + 3, step]
    assert (found.low, found.high) == pytest.approx(
        tuple(stats.ttest_rel(*read).confidence_interval())
    )
    assert f"lr {lr} step {step} for x 1" in found.scope[1]


def test_a_rate_that_diverges_loses_and_blocks_the_verdict_only_once_it_is_chosen(rng):
    scores = rng.normal(0, 0.01, (1, 2, 2, 10)) + np.array([[2, 1], [0, 0.5]])[..., None]
    early, late = scores.copy(), scores.copy()
    early[0, 0, 0, 1] = late[0, 0, 0, 6] = np.nan
    (found,), (blocked,) = (verdicts_of(one, BEST, axes=("x", "lr")) for one in (early, late))
    assert (found.verdict, round(found.estimate, 1), found.diverged) == ("supported", 0.5, 0)
    assert (blocked.verdict, blocked.diverged) == ("inconclusive", 1)


@pytest.mark.parametrize("seeds", [1, 3, 4])
def test_too_few_seeds_to_choose_is_said_with_what_to_do(seeds, rng):
    (found,) = verdicts_of(rng.normal(size=(1, 2, 3, seeds)), BEST, axes=("x", "lr"))
    assert (found.verdict, found.low, found.look) == ("inconclusive", None, None)
    assert "needs 5 seeds or more: add seeds" in found.notes[-1]


def test_a_step_chosen_by_the_tested_metric_is_chosen_on_other_seeds(rng):
    curves = rng.normal(size=(1, 2, 10, 5))
    own = {"chosen_by": {"metric": "score", "better": "higher"}, "where": {"step": "chosen"}}
    chosen, best = (
        verdicts_of(curves[..., -1], claim("beats", **A_AND_B, **keys), curves={"score": curves})[0]
        for keys in (own, {"where": {"step": "best"}})
    )
    assert (chosen.estimate, chosen.n) == (best.estimate, 7)


def test_the_luck_of_shared_items_is_a_two_way_analysis_of_variance(rng):
    losses = rng.normal(size=(1, 2, 1, 30)) + rng.normal(size=(1, 2, 8, 30))
    results = as_results(losses.mean(axis=-1), claim("beats", **A_AND_B), items={"score": losses})
    gaps = pd.DataFrame(losses[0, 0] - losses[0, 1]).stack().rename_axis(["seed", "item"])
    table = anova_lm(smf.ols("gap ~ C(seed) + C(item)", gaps.rename("gap").reset_index()).fit())
    seeds, items, rest = table.mean_sq
    variance = (seeds + items - rest) / 240
    df = (seeds + items - rest) ** 2 / (seeds**2 / 7 + items**2 / 29)

    results.items[:] = results.items.sample(frac=1, random_state=0).to_numpy()  # ids pair, not rows
    (found,) = judge(results)
    assert (found.low, found.high) == pytest.approx(
        stats.t.interval(0.95, df, gaps.mean(), variance**0.5)
    )
    assert "add items, not seeds" in found.notes[-1]
    assert (found.seeds_needed, found.wants_seeds) == (None, False)


def test_items_that_each_seed_draws_anew_add_nothing(rng):
    losses = rng.normal(size=(1, 2, 8, 30))
    results = as_results(losses.mean(axis=-1), claim("beats", **A_AND_B), items={"score": losses})
    results.items["item"] += 30 * (results.items.run_id % 8)
    (found,) = judge(results)
    expected = stats.ttest_rel(*losses[0].mean(axis=-1)).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), rel=0.02)


def test_items_on_another_scale_than_their_metric_are_named(rng):
    correct = (rng.random((1, 2, 8, 30)) < 0.8) * 1.0
    judged, percent = claim("beats", **A_AND_B), 100 * correct.mean(axis=-1)
    (found,) = verdicts_of(percent, judged, items={"score": correct})
    assert (found.verdict, "on one scale" in found.notes[0]) == ("not testable", True)


def test_usually_beats_is_scipys_sign_test_and_skewed_runs_point_to_it(rng):
    scores = rng.normal([[0.92], [0.9]], 0.01, (1, 2, 20))
    scores[0, 0, 3] = 0.1
    (of_means,), (found,) = (
        verdicts_of(scores, claim(kind, **A_AND_B)) for kind in ("beats", "usually_beats")
    )
    sign_test = stats.binomtest(int((scores[0, 0] > scores[0, 1]).sum()), 20)
    assert (found.verdict, found.p) == ("supported", pytest.approx(sign_test.pvalue / 2))
    assert (found.low, found.high) == pytest.approx(tuple(sign_test.proportion_ci()))
    assert (of_means.verdict, "usually_beats" in of_means.notes[0]) == ("inconclusive", True)


def test_the_interval_of_a_claim_of_many_parts_is_the_one_that_decided_it(rng):
    judged = claim("beats", a={"x": 0}, b={"x": list(range(1, 9))})
    scores = rng.normal(size=(150, 9, 10)) + rng.normal(0, 0.6, (150, 9, 1))
    scores[:, 0] += rng.normal(0.7, 1, (150, 1))
    verdicts = verdicts_of(scores, judged)
    for study, found in zip(scores, verdicts, strict=True):
        assert (found.verdict == "supported") == (found.low > 0)
        assert (found.verdict == "contradicted") == (found.high < 0)
        against = (
            stats.ttest_rel(study[0], study[1:], axis=1, alternative="less").pvalue < 0.025
        ).sum()
        assert any(note.startswith(f"{against} of its 8") for note in found.notes) == (against > 0)
    assert len({found.verdict for found in verdicts}) == 3


def test_a_p_says_that_it_is_one_sided_and_a_forecast_that_it_is_a_guess(rng):
    gaps = stats.zscore(rng.normal(size=20), ddof=1) + 0.41
    (found,) = verdicts_of(np.array([[gaps, 0 * gaps]]), claim("beats", **A_AND_B))
    assert "one-sided p = 0.041, where a verdict needs less than 0.025" in display.certainty(found)
    assert "at a guess" in display.certainty(found)
    assert "at a guess" in display.for_terminal([found])


MODEL = """
import random
def train(seed, method, data_set, epochs=5):
    gain = 0.3 if data_set == "f" else -0.03
    return {"acc": gain * (method == "ours") + random.Random(f"{seed}{method}").gauss(0, 0.005)}
"""
CLAIM = '[[claims]]\nclaim="c"\nkind="beats"\nmetric="acc"\na.method="ours"\nb.method="base"\n'
METHODS = 'seeds = 5\ngrid.method = ["ours", "base"]\n'


def test_a_verdict_names_what_it_averaged_and_what_was_set(replicate, computed, saved):
    write(MODEL, f"{METHODS}grid.data_set = {list('abcdef')}\n{CLAIM}mean_over = ['data_set']")
    printed = replicate("run", "lab/mine.toml", "--set", "epochs=1", "--set", "method=base,ours")[1]
    replicate("report")
    (found,) = api.load("results/mine").verdicts.itertuples()
    assert (found.verdict, found.unit, found.look) == ("supported", "seed", 1)
    for text in (
        printed,
        found.scope,
        Path("results/mine/report.html").read_text(encoding="utf-8"),
    ):
        assert "generalises over seeds" in text
        assert "a mean over these 6 values of data_set, and ours leads on 1" in text
        assert "changed by --set epochs=1" in text
    assert "method" not in found.scope
    assert "--set" not in run(set={"epochs": 5}).verdicts.scope[0]


WITH_ITEMS = """
import random, sys
import numpy as np
import replicate
def train(seed, method):
    ids = random.Random(f"{seed}{method}").sample(range(40), 40)
    right = np.array([random.Random(f"{n}{method}").random() < 0.7 or n == seed for n in ids])
    replicate.log_items(item=ids, acc=~right)  # an earlier evaluation
    for batch in (slice(0, 25), slice(25, 40)):
        replicate.log_items(item=ids[batch], acc=right[batch])
if __name__ == "__main__":
    train(int(sys.argv[1]), sys.argv[2])
"""


def test_a_function_or_a_command_gives_its_items_and_they_stop_further_seeds(
    replicate, computed, saved
):
    write(WITH_ITEMS, f"max_seeds = 20\n{METHODS}{CLAIM}{CLAIM}over_items = false", name="m.py")
    found = run()
    assert found.runs.acc.tolist() == found.items.groupby("run_id", sort=False).acc.mean().tolist()
    assert (len(found.runs), len(found.items)) == (10, 400)
    on_new, on_these = found.verdicts.itertuples()
    assert on_new.high - on_new.low > 3 * (on_these.high - on_these.low)
    assert "over seeds and test items" in on_new.scope
    assert "with these test items" in on_these.scope
    assert (on_new.verdict, "add items" in on_new.note) == ("inconclusive", True)

    Path("lab/command.toml").write_text('command = "python m.py {seed} ours"')
    of_command = api.run("lab/command.toml", quiet=True).items
    assert of_command[["item", "acc"]].equals(found.items[["item", "acc"]][:40])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"acc": [1]}, "takes ids and results"),
        ({"item": [1, 2], "acc": [1]}, "2 items, and 1 of acc"),
        ({"item": [1, 1], "acc": [1, 0]}, "the item 1 more than once"),
        ({"item": [1], "acc": 0.5}, "a list or an array as acc"),
        ({"item": [1], "acc": np.ones((1, 3))}, "one number per item as acc"),
    ],
)
def test_bad_items_are_named(columns, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        api.log_items(**columns)


def test_the_learners_accuracy_is_backed_by_its_items(replicate, computed, saved):
    claims = (
        '[[claims]]\nclaim="c"\nkind="beats"\nmetric="{0}"\na={{}}\nb.metric="{0}_after_clean"\n'
    )
    study = 'model="nmf"\nseeds=3\ncurves=[]\nfixed={stimuli=40,rank=12}\n'
    Path("s.toml").write_text(study + claims.format("accuracy") + claims.format("correct"))
    of_metric, of_items = api.run("s.toml", quiet=True).verdicts.itertuples()
    assert (of_metric.low, of_metric.high) == pytest.approx((of_items.low, of_items.high))
    assert "over seeds and test items" in of_metric.scope


def test_counting_the_items_never_narrows_an_interval(rng):
    correct = (rng.random((40, 2, 2, 200)) < 0.8) * 1.0
    on_new, on_these = (
        verdicts_of(
            correct.mean(axis=-1),
            claim("beats", **A_AND_B, over_items=one),
            items={"score": correct},
        )
        for one in (True, False)
    )
    pairs = [pair for pair in zip(on_new, on_these, strict=True) if pair[1].low is not None]
    assert len(pairs) > 30
    assert all(new.low <= these.low + 1e-12 for new, these in pairs)
