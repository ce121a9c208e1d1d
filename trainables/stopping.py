"""The rule by which a search stops a poor run, on the steps that the run reports anyway.

A worker applies it as the steps arrive, and the driver applies it to stored curves. Both come to
the same step, so a search takes the same course whether a run was stopped or was stored whole.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]
Scores = dict[float, float]  # by step, in order
Stop = tuple[float, float]  # a step, and the best score until then


class Stopped(BaseException):
    """Ends a run that has fallen behind. A user's `except Exception` must not catch this."""


def score_of(row: Row, metrics: Sequence[str]) -> float | None:
    """Average a step's metrics, or return None unless it has a finite number for each."""
    values = [row.get(name) for name in metrics]
    numbers = [value for value in values if isinstance(value, int | float) and math.isfinite(value)]
    return sum(numbers) / len(numbers) if len(numbers) == len(values) else None


def scores_by_step(curve: Mapping[str, Sequence[Any]], metrics: Sequence[str]) -> Scores:
    names = [name for name in ("step", *metrics) if name in curve]
    cells = zip(*(curve[name] for name in names), strict=True) if "step" in curve else ()
    rows = (dict(zip(names, row, strict=True)) for row in cells)
    return {row["step"]: score for row in rows if (score := score_of(row, metrics)) is not None}


@dataclass(frozen=True, eq=False)
class StopRule:
    """Stops a run at the first step where its best score so far is worse than the bar."""

    metrics: Sequence[str]
    sign: int  # 1 where higher is better, and -1 where lower is
    bars: Scores

    def better(self, first: float | None, second: float) -> float:
        return second if first is None or self.sign * (second - first) > 0 else first

    def is_behind(self, step: float, best: float) -> bool:
        return step in self.bars and self.sign * (best - self.bars[step]) < 0

    def first_stop(self, curve: Mapping[str, Sequence[Any]]) -> Stop | None:
        """Find where a run with this curve stops, if it does."""
        best = None
        for step, score in scores_by_step(curve, self.metrics).items():
            if self.is_behind(step, best := self.better(best, score)):
                return step, best
        return None


class Referee:
    """Applies a rule to one run while it trains."""

    def __init__(self, rule: StopRule) -> None:
        self._rule = rule
        self._rows: dict[float, dict[str, Any]] = {}
        self._best: float | None = None
        self._unjudged: float | None = None  # the latest step with a score, which may still change
        self.stopped_at: float | None = None

    def observe(self, row: Row, is_final: bool) -> None:
        """Take a step, and raise `Stopped` if the run is to end."""
        step = row["step"]
        if self.stopped_at is None:
            self._rows.setdefault(step, {}).update(row)
            if score_of(self._rows[step], self._rule.metrics) is not None:
                if self._unjudged is not None and step > self._unjudged:
                    self._judge(self._unjudged)
                self._unjudged = step
                if is_final:
                    self._judge(step)
        if self.stopped_at is not None:
            raise Stopped

    def rows(self) -> list[Row]:
        """List the steps up to the stop."""
        assert self.stopped_at is not None
        return [self._rows[step] for step in sorted(self._rows) if step <= self.stopped_at]

    def _judge(self, step: float) -> None:
        score, self._unjudged = score_of(self._rows[step], self._rule.metrics), None
        if score is not None and self.stopped_at is None:
            self._best = self._rule.better(self._best, score)
            if self._rule.is_behind(step, self._best):
                self.stopped_at = step
