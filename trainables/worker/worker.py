"""A worker: trains pack after pack of one model, and reports what happens. It needs no Ray."""

import pickle
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from threadpoolctl import threadpool_limits

from trainables.contract import Run
from trainables.worker import gpu
from trainables.worker.compatibility import describe_versions, differences
from trainables.worker.events import (
    Checkpoint,
    Event,
    Outcome,
    Refusal,
    RunFile,
    Started,
    Step,
    Underway,
)
from trainables.worker.execution import Execution, train_here
from trainables.worker.gpu_probe import BUSY, probe
from trainables.worker.isolation import CannotImportError, Isolation
from trainables.worker.shared_data import PlacedData, unpack_data
from trainables.worker.task import Task

INSTALL_ADVICE = "Install the driver's versions on every node"
LARGE_BYTES = 2**18
SECONDS_BETWEEN_SIGNS_OF_LIFE = 2


@dataclass(frozen=True)
class WorkerSetup:
    """What every worker of a batch gets."""

    task: Task
    data: Any  # under Tune, a reference to it
    drivers_software: Mapping[str, str]
    environment: Mapping[str, str]
    must_probe: bool  # its GPU, which takes seconds; a cluster's node may have joined late


@dataclass(frozen=True)
class Assignment:
    """A pack, as a worker gets it."""

    number: int
    runs: bytes = field(repr=False)  # pickled, which spares Tune's deep copies
    # Under Tune by reference, because Tune sends it all back with every result.
    checkpoints: Mapping[str, Callable[[], bytes]]
    linger_seconds: float  # how long an event waits for company on its way to the driver

    def checkpoint_of(self, run_id: str) -> bytes | None:
        return self.checkpoints[run_id]() if run_id in self.checkpoints else None


class Worker:
    """Trains from a thread, so that the core stays busy while the results are collected."""

    def __init__(self, setup: WorkerSetup, node: str) -> None:
        self._task, self._isolation, self._node = setup.task, None, node
        self._thread: threading.Thread | None = None
        self._latest: dict[str, Any] = {}
        self._objection = _why_unfit(setup)
        if self._objection:
            return
        if self._task.is_isolated:
            self._isolation = Isolation(self._task, setup.data)
        else:
            self._device, data = gpu.claim(self._task.gpu_fraction), setup.data
            self._model = pickle.loads(self._task.model)
            self._data = unpack_data(data.folder) if isinstance(data, PlacedData) else data
            threadpool_limits(1)

    def close(self) -> None:
        if self._isolation:
            self._isolation.close()

    def start(self, assignment: Assignment) -> None:
        if self._objection:
            return
        if self._thread:  # it may still be putting the last pack's folder back
            self._thread.join()
        runs = pickle.loads(assignment.runs)
        self._unreported, self._linger_seconds = len(runs), assignment.linger_seconds
        self._events: SimpleQueue[Event | BaseException] = SimpleQueue()
        self._room_for_large = threading.Semaphore(2)
        self._training: tuple[Sequence[str], float] | None = None
        self._thread = threading.Thread(target=self._train, args=(runs, assignment), daemon=True)
        self._thread.start()

    def report(self) -> tuple[list[Event], bool]:
        """Wait a moment for events. Return them, and whether the pack is done."""
        if self._objection:
            return [self._refusal(self._objection)], True
        events: list[Event] = []
        deadline = time.monotonic() + max(self._linger_seconds, SECONDS_BETWEEN_SIGNS_OF_LIFE)
        while self._unreported and not (events and _is_urgent(events[-1], self._linger_seconds)):
            try:
                events.append(self._take(timeout=max(deadline - time.monotonic(), 0)))
            except Empty:
                break
            deadline = min(deadline, time.monotonic() + self._linger_seconds)
        if self._unreported and (training := self._training):
            run_ids, began = training
            glimpse = self._isolation.glimpse() if self._isolation else (self._latest, "")
            events.append(Underway(run_ids, (time.monotonic() - began) / len(run_ids), *glimpse))
        return events, not self._unreported

    def _train(self, runs: Sequence[Run[Any]], assignment: Assignment) -> None:
        try:
            if self._isolation:
                self._isolation.train(runs, self._emit, assignment.checkpoint_of)
                return
            task, device = self._task, self._device
            execution = Execution(
                self._model, self._data, self._emit, device, task.checkpoint_seconds
            )
            execution.checkpoints = assignment.checkpoint_of
            for outcome in train_here(execution, runs, describe_versions(*task.libraries)):
                self._emit(outcome)
        except CannotImportError as error:  # or this node would fail every run, and the fastest
            self._events.put(self._refusal(f"{error}. {INSTALL_ADVICE}"))
        except BaseException as error:  # which would otherwise leave `report` waiting
            self._events.put(error)

    def _emit(self, event: Event) -> None:
        if isinstance(event, Started):
            self._training, self._latest = (event.run_ids, time.monotonic()), {}
            return
        if isinstance(event, Step):
            is_alone = self._training and len(self._training[0]) == 1
            self._latest = dict(event.row) if is_alone else {}
            return
        if isinstance(event, Outcome):
            self._training = None
        if _is_large(event):  # a stack's checkpoints would otherwise pile up in memory
            self._room_for_large.acquire()
        self._events.put(event)

    def _take(self, timeout: float) -> Event:
        event = self._events.get(timeout=timeout)
        if isinstance(event, BaseException):
            raise RuntimeError(f"the training thread ended with {event!r}") from event
        if _is_large(event):
            self._room_for_large.release()
        self._unreported -= isinstance(event, Outcome)
        return event

    def _refusal(self, reason: str) -> Refusal:
        return Refusal(f"the node {self._node} is refused: {reason}.")


def _why_unfit(setup: WorkerSetup) -> str | None:
    if mismatches := differences(setup.drivers_software):
        return f"{'; '.join(mismatches)}. {INSTALL_ADVICE}"
    for card in probe() if setup.must_probe else ():
        if card.problem not in ("", BUSY):  # which may be another trial's doing
            return str(card)
    return None


def _is_large(event: Event) -> bool:
    if isinstance(event, RunFile):
        return len(event.content) > LARGE_BYTES
    has_weights = isinstance(event, Outcome) and bool(event.result.weights)
    return has_weights or isinstance(event, Checkpoint)


def _is_urgent(event: Event, linger_seconds: float) -> bool:
    """A long run's result would find no company by waiting, and could only get lost."""
    if isinstance(event, Outcome) and (
        event.result.status == "failed" or event.seconds >= linger_seconds
    ):
        return True
    return isinstance(event, Refusal) or _is_large(event)
