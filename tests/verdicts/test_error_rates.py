"""How often a verdict is wrong, by seeded simulation."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from replicate.verdicts import statistics
from replicate.verdicts.judge import decide, judge
from replicate.verdicts.parts import judge_parts
from replicate.verdicts.samples import Sample
from tests.verdicts.test_verdicts import A_AND_B, claim, results_of

STUDIES, SEEDS = 800, 20
LIMIT = 0.042  # .025, and three standard errors of a rate from that many studies
NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.gamma(2, size=shape) / 2**0.5,
    "collapsing": lambda rng, shape: rng.normal(size=shape) - 8 * (rng.random(shape) < 0.1),
}
GAINS = {"a": {"x": 0}, "b": {"x": 1}, "here": {"y": 0}, "there": {"y": 1}}
# Each claim is at its bound, where either verdict would be false. The numbers are the true means.
AT_THE_BOUND = {
    "beats": (claim("beats", **A_AND_B), [0, 0]),
    "beats by a margin": (claim("beats", **A_AND_B, margin=1), [1, 0]),
    "beats, unpaired": (claim("beats", **A_AND_B, paired=False), [0, 0]),
    "no_worse": (claim("no_worse", **A_AND_B, margin=1), [0, 1]),
    "about": (claim("about", **A_AND_B, margin=5), [5, 0]),
    "varies_less": (claim("varies_less", **A_AND_B), [0, 0]),
    "gains_more": (claim("gains_more", **GAINS), [0, 0, 0, 0]),
    "peaks, all flat": (claim("peaks", over="x", at=1), [0, 0, 0]),
    "peaks, one rival": (claim("peaks", over="x", at=1), [-9, 0, 0]),
}


class Drawn:
    """Stands for `Samples`, without the tables: one row of values per condition."""

    def __init__(self, judged, rows):
        self.judged, self.rows = judged, rows

    def each(self, selector):
        return [selector or {}]

    def planned_values(self, name):
        return list(range(len(self.rows)))

    def are_paired(self, samples):
        return self.judged.paired

    def take(self, selector):
        return Sample(
            selector, "", None, self.rows[int(selector["x"]) + 2 * selector.get("y", 0)], None
        )


def false_rates(judged, studies):
    rulings = [
        decide(list(judge_parts(judged, Drawn(judged, rows), 0.025)), 0.025)[0] for rows in studies
    ]
    return [rulings.count(ruling) / len(rulings) for ruling in ("supported", "contradicted")]


@pytest.mark.parametrize(("name", "shape"), list(product(AT_THE_BOUND, NOISES)))
def test_a_false_verdict_comes_at_most_one_time_in_forty(name, shape):
    judged, means = AT_THE_BOUND[name]
    draws = NOISES[shape](np.random.default_rng(1), (STUDIES, len(means), SEEDS))
    studies = (list(map(pd.Series, study)) for study in draws + np.array(means)[:, None])
    assert max(false_rates(judged, studies)) < LIMIT


def test_a_narrow_margin_is_falsely_contradicted_at_most_one_time_in_twenty():
    draws = np.random.default_rng(1).normal(size=(2000, 2, SEEDS))
    studies = (list(map(pd.Series, study)) for study in draws)
    assert false_rates(claim("about", **A_AND_B, margin=1e-6), studies)[1] < 0.062


def test_few_seeds_do_not_seem_to_vary_less_than_many():
    draws = np.random.default_rng(1).normal(size=(STUDIES, 2, SEEDS))
    studies = ([pd.Series(few[:5]), pd.Series(many)] for few, many in draws)
    assert max(false_rates(claim("varies_less", **A_AND_B, paired=False), studies)) < LIMIT


def test_mcnemar_claims_at_their_bound():
    """In half of all seeds, enough items change for one run's test to pass."""
    index = pd.MultiIndex.from_product([range(SEEDS), range(10)])
    passes = np.random.default_rng(1).random((300, SEEDS, 1)) < 0.5
    studies = (
        [pd.Series((np.arange(10) < 4 + 5 * study).ravel() * 1.0, index), pd.Series(0.0, index)]
        for study in passes
    )
    assert max(false_rates(claim("mcnemar", **A_AND_B), studies)) < 0.052


def test_the_documented_error_rate_when_only_one_side_collapses():
    rng = np.random.default_rng(2)
    gaps = NOISES["collapsing"](rng, (4000, SEEDS)) + 0.8 - rng.normal(size=(4000, SEEDS))
    found = [statistics.within(statistics.mean_of(row), (0, np.inf), 0.025) for row in gaps]
    assert np.mean([one.p_for < 0.025 for one in found]) == pytest.approx(0.08, abs=0.015)


def test_an_interval_over_items_covers_the_truth_where_one_over_seeds_does_not():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        ease = rng.normal(0, 2, 100) + rng.normal(
            0, 0.2, (SEEDS, 1)
        )  # symmetric, so the mean is .5
        correct = (rng.logistic(size=ease.shape) < ease) * 1.0
        means = statistics.mean_over_items(correct), statistics.mean_of(correct.mean(axis=1))
        intervals = [statistics.within(mean, (0, 1), 0.025).interval for mean in means]
        covered.append([low < 0.5 < high for low, high in intervals])
    both, seeds_only = np.mean(covered, axis=0)
    assert both == pytest.approx(0.95, abs=0.02)
    assert seeds_only < 0.7


def follow_plainly(gaps, looks):
    """Return each study's ruling (1, -1 or 0) and the seeds that it used."""
    level = statistics.level_per_look(looks)
    rulings, used = np.zeros(len(gaps)), np.full(len(gaps), looks[-1])
    for n in looks:
        test = stats.ttest_1samp(gaps[:, :n], 0, axis=1)
        settles = (rulings == 0) & (test.pvalue < 2 * level)
        rulings[settles], used[settles] = np.sign(test.statistic[settles]), n
    return rulings, used


@pytest.mark.parametrize("looks", [(20, 40, 80), (5, 10, 20, 40, 50)])
def test_declared_looks_keep_false_support_under_3_percent(looks):
    rulings, _ = follow_plainly(np.random.default_rng(0).normal(size=(20_000, looks[-1])), looks)
    assert 0.018 < np.mean(rulings == 1) < 0.03


def test_declared_looks_find_half_a_deviation_with_about_half_the_runs():
    gaps = np.random.default_rng(0).normal(0.5, size=(20_000, 80))
    rulings, used = follow_plainly(gaps, (20, 40, 80))
    assert np.mean(rulings == 1) > 0.95
    assert used.mean() < 44

    words = {1: "supported", 0: "inconclusive", -1: "contradicted"}
    for study, ruling, seeds in zip(gaps[:40], rulings, used, strict=False):
        looks = {"seeds": 20, "max_seeds": 80}
        (found,) = judge(results_of([study, study * 0], claim("beats", **A_AND_B), looks=looks))
        assert (found.verdict, found.n) == (words[ruling], seeds)
