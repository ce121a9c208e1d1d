"""The one progress display: a bar on a terminal, plain lines elsewhere."""

import time
from collections.abc import Mapping
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from replicate.console import out
from trainables.execution import Outcome

SECONDS_BETWEEN_LINES = 10


class StudyProgress:
    def __init__(self, costs: Mapping[str, float], reused: int) -> None:
        self.computed = self.failed = 0
        self._costs, self._reused = costs, reused
        self._total_cost, self._cost_done = sum(costs.values()), 0.0
        self._first: tuple[float, float] | None = None  # the time and cost at the first result
        self._last_line = 0.0
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=out,
            disable=not out.is_interactive,
            transient=True,
        )
        self._task = self._bar.add_task(self._line("starting Ray"), total=self._total_cost)

    def __enter__(self) -> Self:
        if out.is_interactive:
            self._bar.start()
        self._show("starting Ray")
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if out.is_interactive:
            self._bar.stop()

    def advance(self, outcomes: list[Outcome]) -> None:
        failures = sum(outcome.result.status == "failed" for outcome in outcomes)
        self.failed += failures
        self.computed += len(outcomes) - failures
        self._cost_done += sum(self._costs[outcome.run_id] for outcome in outcomes)
        self._first = self._first or (time.monotonic(), self._cost_done)
        self._show(self._time_left(*self._first))

    def _time_left(self, since: float, cost_then: float) -> str:
        """From the pace since the first result, which leaves out the start-up."""
        elapsed, done = time.monotonic() - since, self._cost_done - cost_then
        if elapsed < 2 or done <= 0:
            return "time left unknown"
        left = max(self._total_cost - self._cost_done, 0) * elapsed / done
        return f"{timedelta(seconds=round(left))} left"

    def _line(self, ending: str) -> str:
        done, planned = self._reused + self.computed, self._reused + len(self._costs)
        return f"{done}/{planned} done, {self._reused} reused, {self.failed} failed, {ending}"

    def _show(self, ending: str) -> None:
        if out.is_interactive:
            self._bar.update(self._task, completed=self._cost_done, description=self._line(ending))
        elif not self._last_line or time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            out.print(self._line(ending))
