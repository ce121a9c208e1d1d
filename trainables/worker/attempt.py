"""Follows one child of a template: its log, steps and files, and when it has to end."""

import signal
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psutil

from trainables.contract import Result, Run, as_columns
from trainables.errors import InputError
from trainables.own.curve import Diverged
from trainables.own.reading import Files, MetricReader
from trainables.stopping import Referee, Stopped
from trainables.worker.messages import Outcome, Task
from trainables.worker.resuming import descendants

KEPT_AT_EACH_END = 64 * 2**20
CUT = "bytes of the log are left out here]"
METRICS_DRAWN, POINTS_DRAWN = 6, 150

Outline = Mapping[str, Sequence[tuple[float, float]]]


class RunLog:
    """What a run prints. Of a very long log it keeps the start and the end."""

    def __init__(self) -> None:
        self._start, self._end, self._skipped = bytearray(), bytearray(), 0

    def add(self, printed: bytes) -> None:
        room = KEPT_AT_EACH_END - len(self._start)
        self._start += printed[:room]
        self._end += printed[room:]
        if (excess := len(self._end) - KEPT_AT_EACH_END) > 0:
            del self._end[:excess]
            self._skipped += excess

    def tail(self, size: int) -> bytes:
        return bytes(self._start[-size:] + self._end[-size:])[-size:]

    def __bytes__(self) -> bytes:
        gap = f"\n[{self._skipped:,} {CUT}\n" if self._skipped else ""
        return bytes(self._start + gap.encode() + self._end)


class Attempt:
    """What is known of the process that is training some runs."""

    def __init__(self, runs: Sequence[Run[Any]], task: Task) -> None:
        self.waiting = {run.id: run for run in runs}  # those without an outcome so far
        self.training: Sequence[str] = ()
        self.pid, self.device, self.began = 0, "", time.monotonic()
        self.deadline: float | None = None
        self.told_at = 0.0  # when `tell_to_stop` sent SIGTERM
        self.timeout: float | None = None  # once it has been stopped for that
        self.last: Outcome | None = None  # held until the process has ended, and closed its files
        self.log = RunLog()
        self.steps: dict[str, dict[float, dict[str, float]]] = defaultdict(dict)
        # A command's result, once its output has decided that it need not go on.
        self.early_result: Result | None = None
        self._run, self._outline = runs[0], dict[str, Sequence[tuple[float, float]]]()
        self._referee = Referee(runs[0].stop) if runs[0].stop else None
        self._reader = None
        if command := task.spec.command:
            on_step = self._referee.observe if self._referee else None
            self._reader = MetricReader(command, runs[0].parameters, task.watched, on_step)

    def add_output(self, output: bytes) -> None:
        self.log.add(output)
        if not self._reader or self.early_result:
            return
        try:
            self._reader.feed(output)
        except Stopped:
            assert self._referee
            self.early_result = Result("stopped", curve=as_columns(self._referee.rows()))
        except Diverged:
            self.early_result = self._reader.printed.result(self._run.wants_curve)
        except (InputError, TypeError, ValueError) as error:
            self.early_result = Result("failed", error=f"Its output cannot be read: {error}")

    def look_at_files(self, files: Files) -> None:
        """Read a running command's metrics, to draw them and to stop a poor run."""
        if not self._reader or self.early_result:
            return
        with suppress(OSError, InputError, TypeError, ValueError):  # its end will say why
            curve, source = self._reader.curve(files)
            self._outline = dict(curve.outline(METRICS_DRAWN, POINTS_DRAWN))
            if source and curve.divergence:
                self.early_result = curve.result(self._run.wants_curve)
            elif source and self._run.stop:
                stop = self._run.stop.first_stop(curve.columns())
                if stop and stop[0] < (curve.last_step or 0):  # whose row is then whole
                    self.early_result = Result("stopped", curve=curve.columns(until=stop[0]))

    def result_of_command(self, files: Files) -> tuple[Result, list[str]]:
        assert self._reader
        self._reader.printed.on_step = None  # the run is whole, and the driver applies the rule
        try:
            return self._reader.result(files, self._run.wants_curve)
        except (InputError, TypeError, ValueError) as error:
            return Result(error=f"Its metrics cannot be read: {error}"), []

    def with_curve_so_far(self, result: Result, run: Run[Any]) -> Result:
        steps = as_columns(list(self.steps[run.id].values()))
        return replace(
            result, curve=(self._reader.printed.columns() or None) if self._reader else steps
        )

    def outline(self) -> Outline:
        """Give some points of the curve of the run under way. Any thread may ask."""
        if self._reader or len(self.training) != 1:
            return self._outline
        return outline_of(list(self.steps[self.training[0]].values()))

    def tell_to_stop(self) -> list[psutil.Process]:
        """Send SIGTERM to the run's programs, and return them.

        Not to a pool's or a DataLoader's workers, whose death would keep their parent from saving.
        """
        told = []
        for process in descendants(self.pid):
            with suppress(psutil.Error):
                words, parent = process.cmdline(), process.parent()
                is_helper = (
                    process.pid != self.pid
                    and parent
                    and (words == parent.cmdline() or "multiprocessing" in " ".join(words))
                )
                told += [] if is_helper else [process]
        for process in told:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGTERM)
        self.told_at = time.time()
        return told


def outline_of(rows: Sequence[Mapping[str, float]]) -> Outline:
    points: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for row in rows[:: -1 - len(rows) // (10 * POINTS_DRAWN)][::-1]:
        for name, value in list(row.items()):
            if (
                name != "step"
                and isinstance(value, int | float)
                and (name in points or len(points) < METRICS_DRAWN)
            ):
                points[name].append((row["step"], value))
    return {name: some[:: -1 - len(some) // POINTS_DRAWN][::-1] for name, some in points.items()}
