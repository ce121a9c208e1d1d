"""Simulated studies on many data sets, whose runs are drawn from a published table."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from replicate.verdicts.judge import judge
from tests.verdicts.simulation import as_results, rates, verdicts_of
from tests.verdicts.test_verdicts import A_AND_B, claim

AXES = {"axes": ("x", "task")}


def published_runs(folder, methods):
    """Give methods × data sets × runs."""
    table = pd.read_csv(folder / "benchmarks/results-uea.csv")
    wide = table.pivot_table("accuracy", ["classifier_name", "dataset_name"], "iteration")
    return np.array([wide.loc[method].to_numpy() for method in methods])


def drawn(runs, studies, seeds, rng):
    picks = rng.integers(runs.shape[-1], size=(studies, *runs.shape[:-1], seeds))
    return np.take_along_axis(runs[None], picks, -1)


def false_verdicts_across(runs, tasks, studies, rng):
    """Each drawn data set has its two methods swapped by chance, so neither leads in most."""
    scores = drawn(runs, studies, 3, rng)
    scores = np.take_along_axis(scores, rng.integers(runs.shape[1], size=(studies, 1, tasks, 1)), 2)
    scores = np.where(rng.random((studies, 1, tasks, 1)) < 0.5, scores, scores[:, ::-1])
    return rates(verdicts_of(scores, claim("beats", **A_AND_B, across="task"), **AXES))


def iqm_coverage(runs, seeds, studies, rng):
    """Return our coverage, the percentile bootstrap's, and the ratio of their mean widths."""

    def difference(scores):
        means = stats.trim_mean(scores.reshape(*scores.shape[:-2], -1), 0.25, axis=-1)
        return means[..., 0] - means[..., 1]

    truth, scores = difference(runs.repeat(4, -1)), drawn(runs, studies, seeds, rng)
    iqm = claim("beats", **A_AND_B, mean_over=["task"], average="iqm")
    ours = np.array([(one.low, one.high) for one in verdicts_of(scores, iqm, **AXES)], float)
    theirs = np.array(
        [np.quantile(difference(drawn(one, 400, seeds, rng)), [0.025, 0.975]) for one in scores]
    )
    covered = [((ends[:, 0] <= truth) & (truth <= ends[:, 1])).mean() for ends in (ours, theirs)]
    return *covered, np.diff(ours).mean() / np.diff(theirs).mean()


def false_correlations(noise, correlation, seeds, studies, rng):
    a, other = noise(rng, (2, studies, seeds))
    results = as_results(a[:, None], claim("correlates", a="score", b="other", margin=correlation))
    b = correlation * a + np.sqrt(1 - correlation**2) * other
    return rates(judge(replace(results, runs=results.runs.assign(other=b.ravel()))))


def false_verdicts_with_shared_luck(keys, share, seeds, studies, rng):
    """Two equal methods on eight tasks, with this share of a run's variance common to its seed."""
    common, own = rng.normal(size=(studies, 2, 1, seeds)), rng.normal(size=(studies, 2, 8, seeds))
    scores = np.sqrt(share) * common + np.sqrt(1 - share) * own
    return rates(verdicts_of(scores, claim("beats", **A_AND_B, **keys), **AXES))
