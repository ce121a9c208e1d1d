"""How often a verdict is wrong, and how often it is reached, by seeded simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from replicate.verdicts.foreign.convert import convert
from replicate.verdicts.foreign.layout import Layout
from replicate.verdicts.judge import judge
from replicate.verdicts.sequential import Schedule
from tests.verdicts import resampling
from tests.verdicts.simulation import go_on_by_hand, rates, verdicts_of
from tests.verdicts.test_verdicts import A_AND_B, claim, wrap

STUDIES, FEW_STUDIES, SEEDS = 600, 100, 20
BEATS = claim("beats", **A_AND_B)
NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.gamma(2, size=shape) / 2**0.5,
    "collapsing": lambda rng, shape: rng.normal(size=shape) - 8 * (rng.random(shape) < 0.1),
}
GAINS = {"a": {"x": 0}, "b": {"x": 1}, "here": {"y": 0}, "there": {"y": 1}}
# Each claim is at its bound, where either verdict would be false. The numbers are the true means.
AT_THE_BOUND = {
    "beats": (BEATS, [0, 0]),
    "beats by a margin": (claim("beats", **A_AND_B, margin=1), [1, 0]),
    "beats, unpaired": (claim("beats", **A_AND_B, paired=False), [0, 0]),
    "usually_beats": (claim("usually_beats", **A_AND_B), [0, 0]),
    "usually_beats, unpaired": (claim("usually_beats", **A_AND_B, paired=False), [0, 0]),
    "no_worse": (claim("no_worse", **A_AND_B, margin=1), [0, 1]),
    "about": (claim("about", **A_AND_B, margin=5), [5, 0]),
    "varies_less": (claim("varies_less", **A_AND_B), [0, 0]),
    "gains_more": (claim("gains_more", **GAINS), [[0, 0], [0, 0]]),
    "peaks, all flat": (claim("peaks", over="x", at=1), [0, 0, 0, 0]),
    "peaks, one rival": (claim("peaks", over="x", at=1), [-9, 0, 0]),
}


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def is_rare(verdicts, promised=0.035):
    """Whether each kind of verdict keeps the promise, within two standard errors."""
    return max(rates(verdicts)) < promised + 2 * np.sqrt(promised * (1 - promised) / len(verdicts))


def with_lead(scores, lead):
    """Raise the first side in a few of the studies."""
    some = scores[:FEW_STUDIES].copy()
    some[:, 0] += lead
    return some


def power(verdicts):
    return rates(verdicts)[0]


@pytest.mark.parametrize("name", AT_THE_BOUND)
def test_each_kind_at_its_bound_on_normal_skewed_and_collapsing_scores(name, rng):
    judged, means = AT_THE_BOUND[name]
    shape, axes = (STUDIES // 2, *np.shape(means), SEEDS), ("x", "y")[: np.ndim(means)]
    scores = np.concatenate([noise(rng, shape) for noise in NOISES.values()])
    assert is_rare(verdicts_of(scores + np.array(means)[..., None], judged, axes=axes), 0.025)


def test_a_narrow_margin_is_falsely_contradicted_at_most_one_time_in_twenty(rng):
    judged = claim("about", **A_AND_B, margin=1e-6)
    assert is_rare(verdicts_of(rng.normal(size=(STUDIES, 2, SEEDS)), judged), 0.05)


def test_few_seeds_do_not_seem_to_vary_less_than_many(rng):
    scores = rng.normal(size=(STUDIES, 2, SEEDS))
    judged = claim("varies_less", **A_AND_B, paired=False)
    tables = (
        pd.DataFrame({"x": [0] * 5 + [1] * 20, "score": [*a[:5], *np.sort(b)]})
        for a, b in scores[:200]
    )
    assert is_rare([judged_table(table, judged) for table in tables])


def test_mcnemar_claims_at_their_bound(rng):
    """In half of all seeds, enough items change for one run's test to pass."""
    correct = np.zeros((300, 2, SEEDS, 10))
    correct[:, 0] = np.arange(10) < 4 + 5 * (rng.random((300, SEEDS, 1)) < 0.5)
    judged = claim("mcnemar", **A_AND_B)
    assert is_rare(verdicts_of(correct.mean(axis=-1), judged, items={"score": correct}), 0.025)


def test_the_best_step_of_a_noisier_method_with_an_equal_peak(rng):
    peak = -(((np.arange(20) - 12) / 20) ** 2)
    curves = peak + rng.normal(size=(STUDIES, 2, SEEDS, 20)) * np.array([1, 0.5])[:, None, None]
    judged = claim("beats", **A_AND_B, where={"step": "best"})

    def verdicts(curves):
        return verdicts_of(curves[..., -1], judged, curves={"score": curves})

    each_runs_best = stats.ttest_rel(*curves.max(axis=-1).transpose(1, 2, 0), alternative="greater")
    assert np.mean(each_runs_best.pvalue < 0.025) > 0.8
    assert is_rare(verdicts(curves))
    assert power(verdicts(with_lead(curves, 0.75))) > 0.6  # and .8 at a step that is known


def test_the_step_that_a_validation_metric_chooses(rng):
    shape = (STUDIES, 2, SEEDS, 10)
    curves, validation = rng.normal(size=(2, *shape)) * np.array([1, 0.5])[:, None, None]
    by = {"metric": "val", "better": "higher"}
    judged = claim("beats", **A_AND_B, where={"step": "chosen"}, chosen_by=by)

    def verdicts(curves):
        tables = {"score": curves, "val": validation[: len(curves)]}
        return verdicts_of(curves[..., -1], judged, curves=tables)

    assert is_rare(verdicts(curves))
    assert power(verdicts(with_lead(curves, 0.75))) > 0.7


def test_the_best_of_ten_grid_values_against_one(rng):
    scores = rng.normal(size=(STUDIES, 2, 10, SEEDS))
    scores[:, 1, 1:] -= 9
    judged = claim("beats", **A_AND_B, best_over=["lr"])
    assert is_rare(verdicts_of(scores, judged, axes=("x", "lr")))
    assert power(verdicts_of(with_lead(scores, 1), judged, axes=("x", "lr"))) > 0.65


def five_more(verdict):
    return verdict.n + 5


def follow_plainly(gaps, looks, schedule):
    """Return each study's ruling (1, -1 or 0) and the seeds that it used."""
    rulings, used = np.zeros(len(gaps)), np.full(len(gaps), looks[-1])
    for n in looks:
        test, schedule = stats.ttest_1samp(gaps[:, :n], 0, axis=1), schedule.with_look(n)
        settles = (rulings == 0) & (test.pvalue < 2 * schedule.level(n))
        rulings[settles], used[settles] = np.sign(test.statistic[settles]), n
    return rulings, used


def as_numbers(verdicts):
    signs = {"supported": 1, "inconclusive": 0, "contradicted": -1}
    return [signs[one.verdict] for one in verdicts], [one.n for one in verdicts]


def test_five_seeds_at_a_time_from_20_to_100(rng):
    scores = rng.normal(size=(200, 2, 100))
    verdicts = go_on_by_hand(scores, BEATS, SEEDS, five_more)
    plainly = follow_plainly(scores[:, 0] - scores[:, 1], range(20, 101, 5), Schedule((20,)))
    np.testing.assert_array_equal(as_numbers(verdicts), plainly)
    assert is_rare(verdicts)
    assert power(go_on_by_hand(with_lead(scores, 0.6), BEATS, SEEDS, five_more)) > 0.8


@pytest.mark.parametrize(
    "looks", [range(20, 101, 5), range(5, 101, 5), range(10, 61), (20, 40, 30, 15, 12, 80)]
)
def test_no_way_to_go_on_errs_over_3_5_percent_or_widens_an_interval_over_1_6_times(looks, rng):
    schedule, doubled = Schedule((looks[0],)), 2 * looks[0]
    rulings, _ = follow_plainly(rng.normal(size=(30_000, max(looks))), looks, schedule)
    assert 0.025 < np.mean(rulings != 0) / 2 < 0.034
    for seeds in looks:
        schedule = schedule.with_look(seeds)
    widths = stats.t.isf([schedule.level(doubled), 0.025], doubled - 1)
    assert widths[0] / widths[1] < 1.6


def test_following_our_own_guess_of_the_seeds_needed(rng):
    scores = rng.normal(size=(STUDIES, 2, 200))
    assert is_rare(go_on_by_hand(scores, BEATS, SEEDS, lambda verdict: verdict.seeds_needed))
    found = go_on_by_hand(with_lead(scores, 0.6), BEATS, SEEDS, lambda one: one.seeds_needed)
    assert power(found) > 0.65  # and .43 at the first look


@pytest.mark.parametrize("looks", [(20, 40, 80), (5, 10, 20, 40, 50)])
def test_declared_looks_keep_false_support_under_3_percent(looks, rng):
    rulings, _ = follow_plainly(rng.normal(size=(20_000, looks[-1])), looks, Schedule(looks))
    assert 0.018 < np.mean(rulings == 1) < 0.03


def test_declared_looks_find_half_a_deviation_with_about_half_the_runs(rng):
    gaps, looks = rng.normal(0.5, size=(20_000, 80)), (20, 40, 80)
    rulings, used = follow_plainly(gaps, looks, Schedule(looks))
    assert (np.mean(rulings == 1) > 0.95, used.mean() < 44) == (True, True)
    scores = np.stack([gaps[:40], 0 * gaps[:40]], axis=1)
    verdicts = verdicts_of(scores, BEATS, looks={"seeds": 20, "max_seeds": 80})
    np.testing.assert_array_equal(as_numbers(verdicts), (rulings[:40], used[:40]))


def answers(rng, studies, items, lead=0.0, axes=()):
    """Draw right-or-wrong items that suit each condition differently, but as well on average."""
    ease = rng.normal(2, 2, (studies, 1, *(1 for _ in axes), 1, items))
    ease = ease + rng.normal(0, 1, (studies, 2, *axes, 1, items))
    ease[:, 0] += lead
    return (rng.random((studies, 2, *axes, SEEDS, items)) < special.expit(2 * ease)) * 1.0


def on_items(correct, judged, **about):
    return verdicts_of(correct.mean(axis=-1), judged, items={"score": correct}, **about)


@pytest.mark.parametrize("kind", ["beats", "usually_beats"])
def test_one_test_set_as_a_claim_on_new_items(kind, rng):
    correct, judged = answers(rng, STUDIES, 100), claim(kind, **A_AND_B)
    assert is_rare(on_items(correct, judged))
    assert min(rates(on_items(correct[:200], claim(kind, **A_AND_B, over_items=False)))) > 0.12
    assert power(on_items(answers(rng, FEW_STUDIES, 100, lead=1.2), judged)) > 0.6


def test_an_accuracy_near_one_on_a_hundred_items(rng):
    """Many such test sets have hardly a hard item."""
    chance = rng.beta(2.91, 0.09, (STUDIES, 1, 1, 100))  # which is .97 on average
    correct = (rng.random((STUDIES, 1, SEEDS, 100)) < chance) * 1.0
    assert is_rare(on_items(correct, claim("about", value=1.0, margin=0.03)), 0.025)
    assert power(on_items(correct[:FEW_STUDIES], claim("about", value=1.0, margin=0.1))) > 0.8


def test_the_best_grid_value_is_not_chosen_on_the_items_that_test_it(rng):
    correct = answers(rng, 300, 60, axes=(6,))
    correct[:, 1, 1:] = 0
    assert is_rare(on_items(correct, claim("beats", **A_AND_B, best_over=["lr"]), axes=("x", "lr")))


def judged_table(table, judged):
    found = convert(table, Layout.of([judged], by=[]))
    about = {"source": "a table", "has_seeds": found.has_seeds, "unit": found.unit}
    return judge(wrap(found.runs, found.parameters, [judged], **about))[0]


WIDE = claim("beats", a={"method": "ours"}, b={"method": "base"})


def wide_verdicts(scores):
    return [judged_table(pd.DataFrame({"ours": a, "base": b}), WIDE) for a, b in scores]


def test_a_wide_table_whose_columns_are_sorted(rng):
    scores = np.sort(rng.normal(size=(200, 2, SEEDS)))
    assert is_rare(wide_verdicts(scores))
    assert power(wide_verdicts(with_lead(scores, 1)[:40])) > 0.7


def test_a_wide_table_in_which_the_worst_runs_are_empty_cells(rng):
    scores = rng.normal(size=(60, 2, SEEDS))
    scores[:, 0][scores[:, 0] < -0.7] = np.nan
    assert rates(wide_verdicts(scores)) == (0, 0)


def test_many_parts_contradict_a_claim_together_where_none_would_alone(rng):
    judged = claim("beats", a={"x": 0}, b={"x": 1}, where={"y": list(range(12))})
    scores = rng.normal(size=(60, 2, 12, SEEDS))
    scores[:, 0] -= 0.35
    alone = stats.ttest_rel(scores[:, 0], scores[:, 1], axis=-1, alternative="less").pvalue
    assert np.mean(alone.min(axis=1) < 0.025 / 12) < 0.6
    assert rates(verdicts_of(scores, judged, axes=("x", "y")))[1] > 0.7


def test_rare_collapses_mislead_a_mean_as_documented_and_not_the_sign_test(rng):
    scores = rng.normal(0.9, 0.01, (STUDIES, 2, SEEDS))
    scores[:, 0][rng.random((STUDIES, SEEDS)) < 0.05] = 0.1
    usually = claim("usually_beats", **A_AND_B)
    assert power(verdicts_of(scores, usually)) < 0.035
    scores[:, 1] -= 0.04  # which makes the means equal
    assert power(verdicts_of(scores, BEATS)) == pytest.approx(0.36, abs=0.05)
    assert power(verdicts_of(scores[:FEW_STUDIES], usually)) > 0.9


def test_across_keeps_its_level_on_the_skewed_effects_of_real_data_sets(real_data, rng):
    runs = resampling.published_runs(real_data, ["resnet", "fcn"])
    assert max(resampling.false_verdicts_across(runs, 12, 600, rng)) <= 0.035


def test_the_interquartile_means_interval_covers_at_three_seeds(real_data, rng):
    runs = resampling.published_runs(real_data, ["resnet", "mlp"])
    ours, bootstrap, width = resampling.iqm_coverage(runs, 3, 200, rng)
    assert (ours >= 0.93, ours > bootstrap, width <= 1.5) == (True, True, True), (ours, width)


@pytest.mark.parametrize(("correlation", "seeds"), [(0.8, 10), (0.5, 40)])
def test_a_correlation_at_its_margin_is_seldom_judged(rng, correlation, seeds):
    errors = resampling.false_correlations(NOISES["normal"], correlation, seeds, 1000, rng)
    assert max(errors) <= 0.035


@pytest.mark.parametrize("keys", [{"across": "task"}, {"mean_over": ["task"], "average": "iqm"}])
def test_a_seed_that_is_lucky_on_every_data_set_counts_once(rng, keys):
    assert max(resampling.false_verdicts_with_shared_luck(keys, 0.9, 5, 300, rng)) <= 0.05
