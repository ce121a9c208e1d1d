"""A worker: trains pack after pack, of any of a study's models. It needs no Ray."""

import os
import pickle
import platform
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from trainables.contract import Run
from trainables.errors import InputError
from trainables.processes import Janitor
from trainables.worker import gpu
from trainables.worker.attempt import outline_of
from trainables.worker.compatibility import describe_versions, differences
from trainables.worker.data import open_data
from trainables.worker.execution import Execution
from trainables.worker.gpu_probe import BUSY, probe
from trainables.worker.isolation import Isolation, ToldToStopError
from trainables.worker.messages import (
    Checkpoint,
    Event,
    Failure,
    Outcome,
    Pack,
    Resumption,
    RunFile,
    Saved,
    Started,
    Step,
    Task,
    Underway,
)

INSTALL_ADVICE = "Install the driver's versions on every node"
LARGE_BYTES = 2**18
SECONDS_BETWEEN_SIGNS_OF_LIFE = 2
MAX_TEMPLATES = 4  # each holds its model's libraries in memory


class Worker:
    """Trains one pack at a time in a thread, and hands over the events when asked.

    A shipped model trains in this process, which keeps its kernels and its CUDA context. A user's
    model trains through an `Isolation`. Runs get `environment`, whichever executor has the worker.
    """

    def __init__(self, environment: Mapping[str, str], node: str = "") -> None:
        self._environment, self._node = environment, node or platform.node()
        self._scratch = Path(tempfile.mkdtemp("", "wordlearn-", environment.get("TMPDIR") or None))
        self._scratch = self._scratch.resolve()
        self._janitor = Janitor(self._scratch)
        self._tasks: dict[int, Task] = {}
        self._isolations: dict[Hashable, Isolation] = {}  # the most recently used one last
        self._isolation: Isolation | None = None  # of the pack under way
        self._thread: threading.Thread | None = None
        self._must_stop = False
        self._events: SimpleQueue[Event | BaseException] = SimpleQueue()
        self.unreported = 0  # the pack's runs whose outcome `report` has not returned yet

    def close(self) -> None:
        for isolation in self._isolations.values():
            isolation.close()
        self._janitor.dismiss()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def train(
        self,
        task: Task,
        runs: Sequence[Run[Any]],
        emit: Callable[[Event], None],
        checkpoints: Mapping[str, Callable[[], bytes] | Resumption],
    ) -> None:
        """Train runs, whose parameters are plain values, and return when each has its outcome."""
        data = task.data.fetch(self._scratch) if task.data else None
        self._isolation = self._isolation_for(task) if task.is_isolated else None
        if self._isolation:
            self._isolation.must_stop |= self._must_stop
            self._isolation.train(task, data, runs, emit, checkpoints)
            return
        from threadpoolctl import threadpool_limits

        device, model = gpu.claim(task.gpu_fraction), pickle.loads(task.model)
        threadpool_limits(1)
        execution = Execution(model, open_data(data), emit, device, task.checkpoint_seconds)
        execution.checkpoints = lambda key: (
            fetch() if callable(fetch := checkpoints.get(key)) else None
        )
        for outcome in execution.outcomes(runs):
            emit(replace(outcome, versions=describe_versions(*task.libraries)))

    def start(self, pack: Pack) -> None:
        if self._thread:  # it may still be restoring the last pack's folder
            self._thread.join()
        runs = pickle.loads(pack.runs)
        self.unreported, self._report_seconds = len(runs), pack.report_seconds
        self._room_for_large = threading.Semaphore(2)
        self._training: tuple[Sequence[str], float] | None = None
        self._rows: list[Mapping[str, float]] = []
        if self._must_stop:
            self._events.put(ToldToStopError())
        self._thread = threading.Thread(target=self._train_pack, args=(pack, runs), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Give the run under way time to save, and then have `report` raise `ToldToStopError`."""
        self._must_stop = True
        if isolation := self._isolation:
            isolation.must_stop = True
        if self.unreported and not (isolation and isolation.attempt):
            self._events.put(ToldToStopError())

    def report(self) -> list[Event]:
        """Wait a moment for the pack's events, and return them."""
        events: list[Event] = []
        deadline = time.monotonic() + max(self._report_seconds, SECONDS_BETWEEN_SIGNS_OF_LIFE)
        while self.unreported and not (events and _is_urgent(events[-1], self._report_seconds)):
            try:
                event = self._events.get(timeout=max(deadline - time.monotonic(), 0))
            except Empty:
                break
            if isinstance(event, BaseException):
                if not events:
                    raise event if isinstance(event, Exception) else RuntimeError(repr(event))
                self._events.put(event)  # for the next call, so that these are not lost
                return events
            if is_large(event):
                self._room_for_large.release()
            self.unreported -= isinstance(event, Outcome)
            events.append(event)
            deadline = min(deadline, time.monotonic() + self._report_seconds)
        if self.unreported and (training := self._training):
            events.append(self._underway(*training))
        return events

    def _underway(self, run_ids: Sequence[str], began: float) -> Underway:
        seconds = (time.monotonic() - began) / len(run_ids)
        log, curves = (
            self._isolation.progress() if self._isolation else ("", outline_of(self._rows[:]))
        )
        last_steps = [points[-1][0] for points in curves.values() if points]
        latest = {name: points[-1][1] for name, points in curves.items() if points}
        return Underway(
            run_ids, seconds, ({"step": max(last_steps)} if latest else {}) | latest, log, curves
        )

    def _train_pack(self, pack: Pack, runs: Sequence[Run[Any]]) -> None:
        try:
            if pack.source not in self._tasks:
                self._tasks[pack.source] = pack.task()
                _check_fit(self._tasks[pack.source])
            self.train(self._tasks[pack.source], runs, self._emit, pack.checkpoints)
        except ImportError as error:  # or this node would fail every run, and the fastest
            self._refuse(f"{error}. {INSTALL_ADVICE}")
        except InputError as error:
            self._refuse(str(error))
        except BaseException as error:  # which would otherwise leave `report` waiting
            self._events.put(error)

    def _refuse(self, reason: str) -> None:
        self._events.put(Failure(InputError(f"the node {self._node} is refused: {reason}.")))

    def _isolation_for(self, task: Task) -> Isolation:
        """Functions of one module share a template process, whatever their data."""
        spec, code = task.spec, task.spec.code
        key = (code.folder, code.module, code.digest, spec.preloads) if code else None, spec.shipped
        isolation = self._isolations.pop(key, None)
        if not isolation:
            if len(self._isolations) == MAX_TEMPLATES:
                self._isolations.pop(next(iter(self._isolations))).close()
            isolation = Isolation(task, self._scratch, self._environment)
        self._isolations[key] = isolation
        return isolation

    def _emit(self, event: Event) -> None:
        if isinstance(event, Started):
            self._training, self._rows = (event.run_ids, time.monotonic()), []
        elif isinstance(event, Step):
            if self._training and len(self._training[0]) == 1:
                self._rows.append(event.row)
        else:
            if isinstance(event, Outcome):
                self._training = None
            if is_large(event):  # a stack's checkpoints would otherwise pile up in memory
                self._room_for_large.acquire()
            self._events.put(event)


def _check_fit(task: Task) -> None:
    """Refuse a cluster's node that has other software than the driver, or an unusable GPU."""
    if task.software is None:
        return
    if mismatches := differences(task.software):
        raise InputError(f"{'; '.join(mismatches)}. {INSTALL_ADVICE}")
    for card in probe() if task.gpu_fraction else ():  # the node may have joined late
        if card.problem not in ("", BUSY):  # which may be another trial's doing
            raise InputError(str(card))


def is_large(event: Event) -> bool:
    if isinstance(event, RunFile):
        return (
            isinstance(event.content, Path) or len(event.content) > LARGE_BYTES or event.offset > 0
        )
    if isinstance(event, Outcome):
        return bool(event.result.weights) or len(event.log) > LARGE_BYTES
    return isinstance(event, Checkpoint)


def _is_urgent(event: Event, report_seconds: float) -> bool:
    """Whether to send at once. After a long run, no further event will come soon."""
    if isinstance(event, Outcome) and (
        event.result.status == "failed" or event.seconds >= report_seconds
    ):
        return True
    return isinstance(event, Failure | Saved) or is_large(event)


def main(connection: Connection) -> None:
    """Be a local worker: answer each pack with lists of events, until the connection closes."""
    worker = Worker(dict(os.environ))
    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    with suppress(EOFError, ConnectionError):
        while True:
            worker.start(connection.recv())
            while worker.unreported:
                connection.send(worker.report())
