"""The one Tune trainable. A trial trains a pack of runs of any model."""

import os
import pickle
import platform
import shutil
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray import tune
from threadpoolctl import threadpool_limits

from trainables.contract import Run
from trainables.own.code import Code
from trainables.worker import gpu
from trainables.worker.events import Checkpoint, Event, Notice, Outcome, Refusal
from trainables.worker.execution import Execution
from trainables.worker.fingerprint import differences, fingerprint


@dataclass(frozen=True)
class WorkerSetup:
    fingerprint: Mapping[str, str]
    libraries: Sequence[str]
    code: Code | None  # a user's model; what follows can be unpickled only once it is installed
    model: bytes
    data: "ray.ObjectRef[Any]"  # its arrays are read in place, from the node's one copy
    gpu_fraction: float
    checkpoint_seconds: float
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Assignment:
    runs: bytes = field(repr=False)  # pickled, which also spares Tune's deep copies
    # By reference, because Tune sends a trial's config back with every result.
    checkpoints: "Mapping[str, ray.ObjectRef[bytes]]"
    linger_seconds: float  # how long an event waits for company on its way to the driver


class PackTrainable(tune.Trainable):
    """Trains in a thread, so that the core stays busy while Tune collects the results."""

    def setup(self, config: dict[str, Any], worker: WorkerSetup) -> None:  # type: ignore[override]
        os.environ.update(worker.environment)
        self.reset_config(config)
        self._worker = worker
        self._scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="wordlearn-")
        self._mismatches = differences(worker.fingerprint, fingerprint(worker.libraries))
        if worker.code and not worker.code.is_intact_here():
            self._mismatches.append(f"its copy of {' or '.join(worker.code.watched)} differs")
        if self._mismatches:
            return
        self._device = gpu.claim(worker.gpu_fraction)
        try:
            if worker.code:
                with chdir(worker.code.install()):
                    worker.code.load()
        except ImportError as error:  # or this node would fail every run, and the fastest
            self._mismatches.append(f"it cannot import the model ({error})")
            return
        self._model, self._data = pickle.loads(worker.model), ray.get(worker.data)
        threadpool_limits(1)

    def cleanup(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._assignment: Assignment | None = new_config["assignment"]
        return True

    def step(self) -> dict[str, Any]:
        if self._mismatches:
            node = f"{platform.node()} ({ray.util.get_node_ip_address()})"
            reason = f"the node {node} is refused: {'; '.join(self._mismatches)}."
            return {"events": [Refusal(reason)], "done": True}
        # Not in `setup`: Tune may discard a new actor for one that has come free meanwhile.
        if self._assignment:
            self._start(self._assignment)
            self._assignment = None
        events = [self._take(timeout=None)]
        deadline = time.monotonic() + self._linger_seconds
        while self._unreported and not _is_failure(events[-1]) and not _is_large(events[-1]):
            try:
                events.append(self._take(timeout=max(deadline - time.monotonic(), 0)))
            except Empty:
                break
        return {"events": events, "done": not self._unreported}

    def _start(self, assignment: Assignment) -> None:
        runs = pickle.loads(assignment.runs)
        self._unreported, self._linger_seconds = len(runs), assignment.linger_seconds
        self._events: SimpleQueue[Event | BaseException] = SimpleQueue()
        self._room_for_large = threading.Semaphore(2)
        if self._device == "cpu":
            self._events.put(Notice("warning: PyTorch finds no card behind a GPU; using the CPU."))
        threading.Thread(target=self._train, args=(runs, assignment), daemon=True).start()

    def _train(self, runs: Sequence[Run[Any]], assignment: Assignment) -> None:
        try:
            execution = Execution(
                self._model,
                self._data,
                self._emit,
                self._device,
                self._worker.checkpoint_seconds,
                {
                    run_id: partial(_fetch, reference)
                    for run_id, reference in assignment.checkpoints.items()
                },
            )
            for outcome in execution.outcomes(runs):
                self._emit(outcome)
        except BaseException as error:  # such as SystemExit, which would leave `step` waiting
            self._events.put(error)

    def _emit(self, event: Event) -> None:
        if _is_large(event):  # a stack's checkpoints would otherwise pile up in memory
            self._room_for_large.acquire()
        self._events.put(event)

    def _take(self, timeout: float | None) -> Event:
        event = self._events.get(timeout=timeout)
        if isinstance(event, BaseException):
            raise RuntimeError(f"the training thread ended with {event!r}") from event
        if _is_large(event):
            self._room_for_large.release()
        self._unreported -= isinstance(event, Outcome)
        return event


def _fetch(reference: "ray.ObjectRef[bytes]") -> bytes:
    return ray.get(reference)


def _is_large(event: Event) -> bool:
    has_weights = isinstance(event, Outcome) and bool(event.result.weights)
    return has_weights or isinstance(event, Checkpoint)


def _is_failure(event: Event) -> bool:
    return isinstance(event, Outcome) and event.result.status == "failed"
