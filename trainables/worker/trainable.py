"""The one Tune trainable. A trial trains a pack of runs of any model."""

import os
import pickle
import platform
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray import tune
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
from trainables.worker.isolation import CannotImportError, Isolation
from trainables.worker.task import Task

LARGE_BYTES = 2**18
SECONDS_BETWEEN_SIGNS_OF_LIFE = 2


@dataclass(frozen=True)
class WorkerSetup:
    """What every trial of a batch gets."""

    task: Task
    data: "ray.ObjectRef[Any]"  # its arrays are read in place, from the node's one copy
    drivers_software: Mapping[str, str]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Assignment:
    """What one trial gets."""

    runs: bytes = field(repr=False)  # pickled, which spares Tune's deep copies
    # By reference, because Tune sends a trial's config back with every result.
    checkpoints: "Mapping[str, ray.ObjectRef[bytes]]"
    linger_seconds: float  # how long an event waits for company on its way to the driver

    def checkpoint_of(self, run_id: str) -> bytes | None:
        return ray.get(self.checkpoints[run_id]) if run_id in self.checkpoints else None


class PackTrainable(tune.Trainable):
    """Trains from a thread, so that the core stays busy while Tune collects the results."""

    def setup(self, config: dict[str, Any], worker: WorkerSetup) -> None:  # type: ignore[override]
        os.environ.update(worker.environment)
        self.reset_config(config)
        self._task, self._isolation = worker.task, None
        self._mismatches = differences(worker.drivers_software)
        if self._mismatches:
            return
        if self._task.is_isolated:
            self._isolation = Isolation(self._task, ray.get(worker.data))
        else:
            self._device = gpu.claim(self._task.gpu_fraction)
            self._model, self._data = pickle.loads(self._task.model), ray.get(worker.data)
            threadpool_limits(1)

    def cleanup(self) -> None:
        if self._isolation:
            self._isolation.close()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._assignment: Assignment | None = new_config["assignment"]
        return True

    def step(self) -> dict[str, Any]:
        if self._mismatches:
            return {"events": [_refusal("; ".join(self._mismatches))], "done": True}
        # Not in `setup`: Tune may discard a new actor for one that has come free meanwhile.
        if self._assignment:
            self._start(self._assignment)
            self._assignment = None
        events: list[Event] = []
        deadline = time.monotonic() + max(self._linger_seconds, SECONDS_BETWEEN_SIGNS_OF_LIFE)
        while self._unreported and not (events and _is_urgent(events[-1])):
            try:
                events.append(self._take(timeout=max(deadline - time.monotonic(), 0)))
            except Empty:
                break
            deadline = min(deadline, time.monotonic() + self._linger_seconds)
        if self._unreported and (training := self._training):
            run_ids, began = training
            glimpse = self._isolation.glimpse() if self._isolation else ({}, "")
            events.append(Underway(run_ids, (time.monotonic() - began) / len(run_ids), *glimpse))
        return {"events": events, "done": not self._unreported}

    def _start(self, assignment: Assignment) -> None:
        runs = pickle.loads(assignment.runs)
        self._unreported, self._linger_seconds = len(runs), assignment.linger_seconds
        self._events: SimpleQueue[Event | BaseException] = SimpleQueue()
        self._room_for_large = threading.Semaphore(2)
        self._training: tuple[Sequence[str], float] | None = None
        # The last pack's thread may still be putting its folder back.
        before, self._thread = (
            getattr(self, "_thread", None),
            threading.Thread(target=self._train, args=(runs, assignment), daemon=True),
        )
        if before:
            before.join()
        self._thread.start()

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
            self._events.put(_refusal(str(error)))
        except BaseException as error:  # which would otherwise leave `step` waiting
            self._events.put(error)

    def _emit(self, event: Event) -> None:
        if isinstance(event, Started):
            self._training = event.run_ids, time.monotonic()
            return
        if isinstance(event, Step):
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


def _refusal(reason: str) -> Refusal:
    node = f"{platform.node()} ({ray.util.get_node_ip_address()})"
    return Refusal(f"the node {node} is refused: {reason}.")


def _is_large(event: Event) -> bool:
    if isinstance(event, RunFile):
        return len(event.content) > LARGE_BYTES
    has_weights = isinstance(event, Outcome) and bool(event.result.weights)
    return has_weights or isinstance(event, Checkpoint)


def _is_urgent(event: Event) -> bool:
    has_failed = isinstance(event, Outcome) and event.result.status == "failed"
    return has_failed or isinstance(event, Refusal) or _is_large(event)
