"""From the records of a search's runs to scores, and to the medians that later runs must reach."""

import json
import math
import statistics
from bisect import insort
from collections.abc import Sequence
from itertools import repeat

from replicate.planning.search_space import Search
from replicate.storage.record import Record
from trainables.curve_scores import average, count_column, is_average
from trainables.errors import InputError, unknown_name
from trainables.stopping import Scores, StopRule, scores_by_step

MIN_CURVES_FOR_A_BAR = 3
SHARE_OF_STEPS_UNJUDGED = 0.1


def mean_score(records: Sequence[Record], search: Search) -> float:
    """Score runs that have all ended well."""
    for record in records:
        if record.is_unread:
            raise InputError(f"the search cannot score run {record.run_id}. {record.error}")
    if is_average(search.step):
        return statistics.fmean(
            _average(one, name, search) for one in records for name in search.metrics
        )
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


def _average(record: Record, metric: str, search: Search) -> float:
    curve_of(record, search)  # which says what a run lacks
    curve = json.loads(record.curve or "")
    counts = curve.get(count_column(metric), repeat(1))
    pairs = [pair for pair in zip(curve[metric], counts, strict=False) if pair[0] is not None]
    return average(search.step, *zip(*pairs, strict=True))


def curve_of(record: Record, search: Search) -> Scores:
    curve = json.loads(record.curve or "{}")
    if scores := scores_by_step(curve, search.metrics):
        return scores
    setting = "on_steps" if search.step == "last" else f"step = {search.step!r}".replace("'", '"')
    reported = ", ".join(name for name in curve if name != "step") or "nothing"
    raise InputError(
        f"{setting} needs {' and '.join(search.metrics)} step by step, and run {record.run_id} "
        f"reported {reported} that way. Yield or log it at each step."
    )


class Medians:
    """The scores of the whole runs of one seed and condition."""

    def __init__(self) -> None:
        self._by_step: dict[float, list[float]] = {}  # each sorted, which makes its median quick
        self.has_unlike_steps = False

    def add(self, curve: Scores) -> None:
        pairs = zip(self._by_step, curve, strict=False)  # a run may end before others do
        self.has_unlike_steps |= any(known != step for known, step in pairs)
        for step, score in curve.items():
            insort(self._by_step.setdefault(step, []), score)

    def rule(self, search: Search) -> StopRule | None:
        """Set the bar at the median, wherever enough curves have the step."""
        assert search.early_stopping
        by_step = self._by_step
        steps = sorted(step for step in by_step if len(by_step[step]) >= MIN_CURVES_FOR_A_BAR)
        if self.has_unlike_steps or not steps:
            return None
        if (first := search.early_stopping.from_step) is None:
            first = steps[min(math.ceil(SHARE_OF_STEPS_UNJUDGED * len(steps)), len(steps) - 1)]
        # A stop at the last step would save nothing, and would waste a whole run.
        bars = {step: statistics.median(by_step[step]) for step in steps[:-1] if step >= first}
        return StopRule(search.metrics, search.sign, bars) if bars else None
