"""The bars that a search's runs must clear: the medians of earlier whole runs, step by step."""

import math
import statistics
from bisect import insort

from replicate.planning.search_space import Search
from trainables.stopping import Scores, StopRule

MIN_CURVES_FOR_A_BAR = 3
SHARE_OF_STEPS_UNJUDGED = 0.1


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
