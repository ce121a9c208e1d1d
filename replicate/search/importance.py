"""Which parameters set a search's best candidates apart, and how sure that is."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.importance import PedAnovaImportanceEvaluator
from optuna.trial import create_trial

from replicate.planning.search_space import Dimension, Space
from replicate.search.tpe import distribution, quiet_optuna

BEST_SHARE = 0.25
RESAMPLES = 40
SHOWN_PERCENTILES = (5, 95)


class Importance(NamedTuple):
    """A parameter's share, and the range of that share over resampled candidates."""

    share: float
    low: float
    high: float


def importances(space: Space, ranked: Sequence[Mapping[str, Any]]) -> dict[str, Importance]:
    """Apply Optuna's PED-ANOVA to points from best to worst. It needs only their order."""
    choices = [name for name, dimension in space.items() if dimension.choice]
    # A table's cell may spell a choice otherwise than the study file does.
    ranked = [{**point, **{name: str(point[name]) for name in choices}} for point in ranked]
    seen = {name: Dimension(choice=sorted({point[name] for point in ranked})) for name in choices}
    with quiet_optuna():
        distributions = {name: distribution(one) for name, one in (space | seen).items()}
        trials = [
            create_trial(value=rank, params=dict(point), distributions=distributions)
            for rank, point in enumerate(ranked)
        ]

        def shares(positions: Any) -> list[float]:
            study = optuna.create_study(direction="minimize")
            study.add_trials(trials[position] for position in positions)
            evaluator = PedAnovaImportanceEvaluator(target_quantile=BEST_SHARE)
            found = optuna.importance.get_param_importances(study, evaluator=evaluator)
            return [found[name] for name in space]

        draws = np.random.default_rng(0).integers(len(trials), size=(RESAMPLES, len(trials)))
        lows, highs = np.percentile(list(map(shares, draws)), SHOWN_PERCENTILES, axis=0)
        found = zip(shares(range(len(trials))), lows.tolist(), highs.tolist(), strict=True)
    return {name: Importance(*numbers) for name, numbers in zip(space, found, strict=True)}
