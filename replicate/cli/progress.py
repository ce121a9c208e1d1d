"""The one progress display: a bar on a terminal, plain lines elsewhere."""

import time
from collections.abc import Mapping, Sequence
from datetime import timedelta

from rich.console import Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from replicate.cli.console import out
from trainables.worker.messages import Advance, Event, Outcome

SECONDS_BETWEEN_LINES = 10
RUNS_SHOWN = 8


class BatchProgress:
    """Shows how many runs are done, and how long the rest of their batch will take."""

    def __init__(self, costs: Mapping[str, float], reused: int, computed_before: int = 0) -> None:
        self.computed = self.failed = 0
        self._before = reused + computed_before
        self._costs, self._reused = costs, reused
        self._shares: dict[str, float] = {}  # of the runs under way
        self._cost_left, self._cost_done = sum(costs.values()), 0.0
        self._first: tuple[float, float] | None = None  # the time and cost at the first report
        self._last_line = 0.0
        self.underway: Sequence[str] = ()  # a line for each run that is training
        self._bar = Progress(
            BarColumn(bar_width=20), TextColumn("{task.description}", markup=False), console=out
        )
        self._live = Live(console=out, transient=True, get_renderable=self._render)
        self._task = self._bar.add_task("", total=1)
        self._show("training" if computed_before else "starting")
        if out.is_interactive:
            self._live.start()

    def close(self) -> None:
        if out.is_interactive:
            self._live.stop()

    def advance(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Advance):
                if event.run_id not in self._shares:  # what a checkpoint held sets no pace
                    self._cost_done -= event.share_done * self._costs[event.run_id]
                self._move(event.run_id, event.share_done)
            elif isinstance(event, Outcome):
                self._move(event.run_id, 1)
                del self._shares[event.run_id]
                self.failed += event.result.status == "failed"
                self.computed += event.result.status != "failed"
        if self._shares or self.computed or self.failed:
            self._first = self._first or (time.monotonic(), self._cost_done)
            self._show(self._time_left(*self._first))
        elif self.underway:
            self._show(f"{len(self.underway)} training")

    def _render(self) -> Group:
        lines = [f"  {line}" for line in self.underway[:RUNS_SHOWN]]
        if more := len(self.underway[RUNS_SHOWN:]):
            lines.append(f"  and {more} more")
        texts = [Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in lines]
        return Group(self._bar, *texts)

    def _move(self, run_id: str, share: float) -> None:
        cost = (share - self._shares.get(run_id, 0)) * self._costs[run_id]
        self._shares[run_id] = share
        self._cost_done += cost
        self._cost_left -= cost

    def _time_left(self, since: float, cost_then: float) -> str:
        """Estimate it from the pace since the first report, which leaves out the start-up."""
        elapsed, done = time.monotonic() - since, self._cost_done - cost_then
        if elapsed < 2 or done <= 0:
            return "time left unknown"
        left = timedelta(seconds=round(max(self._cost_left, 0) * elapsed / done))
        return f"{left} left"

    def _show(self, ending: str) -> None:
        done, planned = self._before + self.computed, self._before + len(self._costs)
        line = f"{done}/{planned} done, {self._reused} reused, {self.failed} failed, {ending}"
        if out.is_interactive:
            share = self._cost_done / (self._cost_done + self._cost_left)
            self._bar.update(self._task, completed=share, description=line)
        elif not self._last_line or time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            out.print(f"{line}; run {self.underway[0]}" if self.underway else line)
