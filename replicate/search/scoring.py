"""From the records of a search's runs to scores."""

import json
import statistics
from collections.abc import Sequence

from replicate.planning.search_space import Search
from replicate.storage.record import Record
from trainables.errors import InputError, unknown_name
from trainables.stopping import Scores, scores_by_step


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
