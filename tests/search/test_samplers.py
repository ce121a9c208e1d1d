"""The samplers, the Gaussian process behind the default one, and the choice of a winner."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from replicate.planning.search_space import Search
from replicate.search.candidate import Candidate, Contest
from replicate.search.gaussian_process import GaussianProcess
from replicate.search.points import identity
from replicate.search.sampler import fitted_winner, propose
from tests import lab

MIXED = {
    "lr": {"log_uniform": [1e-5, 1.0]},
    "width": {"log_integer": [1, 512]},
    "shift": {"uniform": [-1.0, 1.0]},
    "kind": {"choice": ["a", None, [1, 2]]},
    "size": {"choice": [64, 16, 32]},
}


def search_of(space, **keys):
    return Search(metric="m", goal="maximize", candidates=99, space=space, **keys)


def follow(search, score, count):
    contest = Contest([], search.space, start=search.start_of("", search.space))
    while len(contest.candidates) < count:
        for point in propose(search, contest):
            found = score(point)
            state = "failed" if found is None else "complete"
            contest.candidates.append(Candidate(len(contest.candidates), point, state, score=found))
    return contest.candidates


def test_the_fit_is_scikit_learns_at_the_most_probable_kernel():
    rng = np.random.default_rng(0)
    rows = rng.random((25, 3))
    scores = np.sin(5 * rows[:, 0]) + rows[:, 1] + rng.normal(0, 0.1, 25)
    ours = GaussianProcess(rows, scores, np.zeros(3, bool))
    relevance, signal, noise = ours._kernel
    kernel = ConstantKernel(signal) * Matern(relevance**-0.5, nu=2.5)
    theirs = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None, normalize_y=True)
    predicted = theirs.fit(rows, scores).predict(rows)
    assert ours.fitted * scores.std() + scores.mean() == pytest.approx(predicted)
    assert relevance.argmax() == 0

    logs = rng.normal(size=5)
    numerical = optimize.approx_fprime(logs, lambda at: ours._surprise(at)[0])
    assert ours._surprise(logs)[1] == pytest.approx(numerical, abs=1e-4)


@settings(max_examples=6)
@given(st.sampled_from(["gp", "random"]), st.integers(0, 99), st.integers(1, 5))
def test_points_lie_in_their_space_and_none_comes_twice(sampler, seed, batch):
    search = search_of(MIXED, sampler=sampler, sampler_seed=seed, batch=batch)
    tried = follow(search, lambda point: None if point["shift"] > 0.5 else point["lr"], 20)
    assert len({identity(one.values) for one in tried}) == len(tried)
    assert all(search.space[name].has(value) for one in tried for name, value in one.values.items())


def test_the_default_finds_a_bowls_bottom_far_better_than_random_points():
    def bowl(point):
        return (
            -((np.log10(point["lr"]) + 3) ** 2) - 4 * point["shift"] ** 2 - (point["kind"] != "a")
        )

    best = {
        sampler: np.median(
            [
                max(
                    one.score
                    for one in follow(search_of(MIXED, sampler=sampler, sampler_seed=n), bowl, 32)
                )
                for n in range(5)
            ]
        )
        for sampler in ("gp", "random")
    }
    assert best["gp"] > best["random"] / 5


def test_quasi_random_points_fill_each_eighth_of_a_range():
    tried = follow(search_of({"x": {"uniform": [0.0, 8.0]}}, sampler="random"), lambda _: 0, 8)
    assert sorted(int(one.values["x"]) for one in tried) == list(range(8))


def test_a_lucky_run_among_poor_neighbours_does_not_win():
    search, points = search_of({"x": {"uniform": [-1.0, 1.0]}}), np.linspace(-1, 1, 31)
    scores = -(points**2) + np.random.default_rng(0).normal(0, 0.1, 31)
    scores[3] = scores.max() + 0.05
    pairs = zip(points, scores, strict=True)
    tried = [Candidate(0, {"x": x}, "complete", score=score) for x, score in pairs]
    assert abs(fitted_winner(search, search.space, tried).values["x"]) < 0.4


STUDY = """
variants = { a.side = 0, b.side = 1 }
[search]
metric = "score"
goal = "maximize"
candidates = 3
space.depth.integer = [1, 9]
variants = { a.lr.log_uniform = [1e-4, 0.1], b.lr.log_uniform = [0.01, 10] }
"""
MODEL = "def train(seed, side, lr, depth):\n    return {'score': lr}"


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random"])
def test_a_start_is_tried_first_wherever_it_fits(replicate, computed, saved, sampler):
    start = "[{ lr = 0.012345, depth = 2 }, { lr = 1 }, { depth = 7, variant = 'a' }]"
    lab.write(MODEL, f"{STUDY}sampler = '{sampler}'\nstart = {start}")
    a, b = (rows for _, rows in lab.run().candidates.groupby("variant"))
    assert (a.lr.iloc[0], a.depth.tolist()[:2], b.lr.tolist()[:2]) == (
        0.012345,
        [2, 7],
        [0.012345, 1],
    )


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("start = [{ lr = 50 }]", "lies in no space"),
        ("start = [{ depth = 1.5 }]", "lies in no space"),
        ("start = [{ depth = 2, variant = 'c' }]", "unknown variant 'c'"),
        ("sampler = 'cmaes'", "'gp', 'tpe' or 'random'"),
    ],
)
def test_a_bad_start_or_sampler_is_named(replicate, keys, cause):
    lab.write(MODEL, STUDY + keys)
    status, printed = replicate("run", "lab/mine.toml")
    assert (status, cause in printed) == (2, True)


def test_starts_that_are_filled_in_alike_are_tried_once():
    space = {"p": {"choice": ["u", "w"]}, "q": {"choice": ["v", "x"]}}
    start = [{"p": "u"}, {"q": "v"}, {"p": "u", "q": "v"}, {"p": "u", "q": "x"}]
    assert (
        len({identity(one.values) for one in follow(search_of(space, start=start), lambda _: 0, 4)})
        == 4
    )
