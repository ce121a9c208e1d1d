"""Asks Optuna's TPE sampler for points."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial

from replicate.planning.search_space import Dimension, Search
from replicate.search.candidate import Candidate, Contest
from replicate.search.points import Point


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # about experimental options, and lists
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def propose(search: Search, contest: Contest, count: int) -> list[Point]:
    space, earlier = contest.space, contest.candidates
    entropy = [search.sampler_seed, len(earlier), *([contest.repeat] if contest.repeat else [])]
    with quiet_optuna():
        distributions = {name: distribution(dimension) for name, dimension in space.items()}
        sampler = optuna.samplers.TPESampler(
            seed=int(np.random.SeedSequence(entropy).generate_state(1)[0]),
            n_startup_trials=max(4, 2 * len(space)),
            multivariate=True,  # which is the default only from Optuna 5 on
            constant_liar=True,  # so that the candidates of one batch spread out
        )
        study = optuna.create_study(direction=search.goal, sampler=sampler)
        study.add_trials([_as_trial(candidate, distributions) for candidate in earlier])
        return [study.ask(distributions).params for _ in range(count)]


def distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choice:
        return CategoricalDistribution(dimension.choice)
    low, high = dimension.extremes
    kind = IntDistribution if dimension.is_whole else FloatDistribution
    return kind(low, high, log=dimension.is_log)


def _as_trial(candidate: Candidate, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    """TPE ranks pruned trials below complete ones, by how far they came and then by their value."""
    is_stopped = candidate.state == "stopped" and candidate.first_look is not None
    step = sys.maxsize if candidate.stopped_at is None else int(candidate.stopped_at)
    return create_trial(
        state=TrialState.COMPLETE if candidate.state == "complete" else TrialState.PRUNED,
        value=candidate.score,
        params=candidate.values,
        distributions=distributions,
        intermediate_values={step: candidate.first_look or 0.0} if is_stopped else {},
    )
