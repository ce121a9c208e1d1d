"""Hands out a batch's runs in packs, and sees that every run gets exactly one outcome."""

import pickle
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from replicate.executors.scheduling import Schedule
from replicate.storage.locations import place
from replicate.storage.store import checkpoint_key
from trainables.contract import Result, Run
from trainables.errors import InputError
from trainables.worker.messages import Checkpoint, Event, Notice, Outcome, Pack, Task

# A dead worker may be another run's doing, or the machine's. A run fails when its worker dies
# this often with no other run in the pack, and no node lost meanwhile.
DEATHS_BEFORE_FAILURE = 2

_numbers = count()  # of packs; a trial of one batch may still fail during the next


@dataclass(frozen=True)
class Batch:
    """Runs to compute with the same resources. Their parameters are plain values."""

    schedule: Schedule
    tasks: Mapping[int, Callable[[], Task]]  # by source
    checkpointed: set[str]  # the runs that go on from a checkpoint
    checkpoint_folders: Sequence[str]  # where one may be, in the order of recency


class Backlog:
    """The runs of a batch that have no outcome yet. Any thread may call it."""

    def __init__(self, batch: Batch, send: Callable[[list[Event]], None]) -> None:
        self.batch, self.packer, self.send = batch, batch.schedule.packer(), send
        self._underway: dict[int, dict[str, Run[Any]]] = {}  # each pack's runs without an outcome
        self._alone: set[int] = set()  # the packs of a single run
        self._deaths: dict[str, int] = {}
        self._lock = threading.RLock()

    @property
    def packs_underway(self) -> int:
        return len(self._underway)

    def is_finished(self) -> bool:
        with self._lock:
            return not self._underway and self.packer.is_empty

    def take(
        self, carry: Callable[[bytes], Callable[[], bytes]], report_seconds: float
    ) -> Pack | None:
        """`carry` takes a checkpoint, and returns the function by which a worker gets it."""
        with self._lock:
            if not (runs := self.packer.take()):
                return None
            by_id, number, source = {run.id: run for run in runs}, next(_numbers), runs[0].source
            self._underway[number] = by_id
            if len(runs) == 1:
                self._alone.add(number)
        found = self._read_checkpoints(by_id.keys() & self.batch.checkpointed)
        checkpoints = {run_id: carry(content) for run_id, content in found}
        task = self.batch.tasks[source]
        return Pack(number, source, task, pickle.dumps(runs), checkpoints, report_seconds)

    def deliver(self, number: int, events: list[Event]) -> bool:
        """Pass a worker's events on, and return whether its pack is done."""
        with self._lock:
            unfinished = self._underway[number]
            for event in events:
                if isinstance(event, Checkpoint):
                    self.batch.checkpointed.add(event.run_id)
                elif isinstance(event, Outcome):
                    self.packer.observe(unfinished.pop(event.run_id), event.seconds)
            if not unfinished:
                del self._underway[number]
        self.send(events)
        return not unfinished

    def recover(self, number: int, cause: str, was_node_lost: bool = False) -> None:
        """Retry a dead worker's runs in two halves, which closes in on a run at fault."""
        with self._lock:
            runs = list(self._underway.pop(number, {}).values())
            if runs and number in self._alone and not was_node_lost:
                run_id = runs[0].id
                self._deaths[run_id] = self._deaths.get(run_id, 0) + 1
                if self._deaths[run_id] == DEATHS_BEFORE_FAILURE:
                    error = f"{cause}\nThe worker process died or could not start."
                    self.send([Outcome(run_id, Result("failed", error=error))])
                    return
            self.packer.put_back(runs[len(runs) // 2 :])
            self.packer.put_back(runs[: len(runs) // 2])

    def _read_checkpoints(self, run_ids: set[str]) -> Iterator[tuple[str, bytes]]:
        try:
            for run_id in run_ids:
                folders = map(place, self.batch.checkpoint_folders)
                contents = ((folder / checkpoint_key(run_id)).read() for folder in folders)
                if content := next(filter(None, contents), None):
                    yield run_id, content
        except (OSError, InputError):  # from the start, the result is the same
            self.send([Notice("Some checkpoints cannot be read, so their runs start anew.")])
