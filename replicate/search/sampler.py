"""Asks Optuna for a batch of candidates, as a pure function of those before it."""

import warnings
from collections.abc import Sequence
from typing import Any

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
from replicate.search.candidate import Candidate

# Readable in a table. Also, a last bit that differs between machines then changes no run's id.
DIGITS = 3


def propose(search: Search, earlier: Sequence[Candidate]) -> list[dict[str, Any]]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # about experimental options, and lists
            space = {name: _distribution(dimension) for name, dimension in search.space.items()}
            sampler = optuna.samplers.TPESampler(
                seed=int(
                    np.random.SeedSequence([search.sampler_seed, len(earlier)]).generate_state(1)[0]
                ),
                n_startup_trials=max(4, 2 * len(space)),
                constant_liar=True,  # so that the candidates of one batch spread out
            )
            study = optuna.create_study(direction=search.goal, sampler=sampler)
            study.add_trials([_as_trial(candidate, space) for candidate in earlier])
            asked = [study.ask(space).params for _ in range(search.batch)]
    finally:
        optuna.logging.set_verbosity(verbosity)
    return [{name: _rounded(point[name], search.space[name]) for name in space} for point in asked]


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choice:
        return CategoricalDistribution(dimension.choice)
    low, high = dimension.extremes
    if dimension.integer:
        return IntDistribution(low, high)
    return FloatDistribution(low, high, log=bool(dimension.log_uniform))


def _as_trial(candidate: Candidate, space: dict[str, BaseDistribution]) -> FrozenTrial:
    """TPE ranks pruned trials below complete ones, and those without any value last."""
    is_stopped = candidate.state == "stopped" and candidate.first_look is not None
    return create_trial(
        state=TrialState.COMPLETE if candidate.state == "complete" else TrialState.PRUNED,
        value=candidate.score,
        params=candidate.values,
        distributions=space,
        intermediate_values={0: candidate.first_look or 0.0} if is_stopped else {},
    )


def _rounded(value: Any, dimension: Dimension) -> Any:
    if dimension.choice or dimension.integer:
        return value
    low, high = dimension.extremes
    resolution = min(value, high - low) if dimension.log_uniform else high - low
    return min(max(round(value, DIGITS - 1 - int(np.floor(np.log10(resolution)))), low), high)
