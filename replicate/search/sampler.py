"""Asks Optuna for a batch of candidates, as a pure function of those before it."""

import sys
import warnings
from collections.abc import Iterator, Sequence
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

from replicate.planning.search_space import Dimension, Search, Space
from replicate.search.candidate import Candidate
from replicate.search.points import Point, identity, nearest_untried


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # about experimental options, and lists
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def propose(search: Search, space: Space, earlier: Sequence[Candidate]) -> list[Point]:
    """Return a batch of new points, or fewer if the space has no more."""
    with quiet_optuna():
        distributions = {name: distribution(dimension) for name, dimension in space.items()}
        sampler = optuna.samplers.TPESampler(
            seed=int(
                np.random.SeedSequence([search.sampler_seed, len(earlier)]).generate_state(1)[0]
            ),
            n_startup_trials=max(4, 2 * len(space)),
            constant_liar=True,  # so that the candidates of one batch spread out
        )
        study = optuna.create_study(direction=search.goal, sampler=sampler)
        study.add_trials([_as_trial(candidate, distributions) for candidate in earlier])
        asked = [study.ask(distributions).params for _ in range(search.batch)]
    tried, points = {identity(candidate.values) for candidate in earlier}, []
    for proposed in asked:
        if (point := nearest_untried(proposed, space, tried)) is None:
            break
        tried.add(identity(point))
        points.append(point)
    return points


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
