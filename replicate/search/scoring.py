"""From the records of a search's runs to scores, and to the bars that later runs must clear."""

import json
import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from replicate.planning.search_space import Search
from replicate.storage.record import Record
from trainables.errors import InputError, unknown_name
from trainables.stopping import Scores, StopRule, scores_by_step

MIN_CURVES_FOR_A_BAR = 3
SHARE_OF_STEPS_UNJUDGED = 0.1

log = logging.getLogger(__name__)


def mean_score(records: Sequence[Record], search: Search) -> float:
    """Score runs that have all ended well."""
    if search.step == "best":
        best = max if search.goal == "maximize" else min
        return statistics.fmean(best(curve_of(record, search).values()) for record in records)
    measured = [json.loads(record.metrics) for record in records]
    for name in search.metrics:
        if lacking := [metrics for metrics in measured if name not in metrics]:
            raise unknown_name("final metric", name, lacking[0])
        if any(isinstance(metrics[name], str) for metrics in measured):
            raise InputError(f"the search's metric {name} is text, and must be a number.")
    return statistics.fmean(metrics[name] for metrics in measured for name in search.metrics)


def curve_of(record: Record, search: Search) -> Scores:
    curve = json.loads(record.curve or "{}")
    if scores := scores_by_step(curve, search.metrics):
        return scores
    setting = 'step = "best"' if search.step == "best" else "on_steps"
    reported = ", ".join(name for name in curve if name != "step") or "nothing"
    raise InputError(
        f"{setting} needs {' and '.join(search.metrics)} step by step, and run {record.run_id} "
        f"reported {reported} that way. Yield or log it at each step."
    )


@cache
def _warn_of_unlike_steps() -> None:
    log.warning(
        "on_steps stops no more runs, as the candidates report different steps. Number the steps "
        "by something that the search does not change, such as the epoch."
    )


def median_rule(curves: Sequence[Scores], search: Search) -> StopRule | None:
    """Set the bar at the median of these whole curves, wherever enough of them have the step."""
    assert search.early_stopping
    longest = max((list(curve) for curve in curves), key=len)
    if any(list(curve) != longest[: len(curve)] for curve in curves):
        _warn_of_unlike_steps()
        return None
    by_step = defaultdict(list)
    for curve in curves:
        for step, score in curve.items():
            by_step[step].append(score)
    steps = sorted(step for step in by_step if len(by_step[step]) >= MIN_CURVES_FOR_A_BAR)
    if (first := search.early_stopping.from_step) is None and steps:
        first = steps[min(math.ceil(SHARE_OF_STEPS_UNJUDGED * len(steps)), len(steps) - 1)]
    # A stop at the last step would save nothing, and would waste a whole run.
    bars = {step: statistics.median(by_step[step]) for step in steps[:-1] if step >= (first or 0)}
    return StopRule(search.metrics, search.sign, bars) if bars else None
