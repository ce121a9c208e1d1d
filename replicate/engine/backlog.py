"""Hands out a batch's runs in packs, and sees that every run gets exactly one outcome."""

import pickle
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from replicate.engine.messages import Batch, Failure, Job, Progress, Send
from replicate.engine.packing import linger_seconds
from replicate.engine.scheduling import Schedule
from replicate.storage.locations import place
from replicate.storage.store import checkpoint_key
from trainables.contract import Result, Run, public_values
from trainables.errors import InputError
from trainables.worker.events import Checkpoint, Event, Notice, Outcome, Refusal
from trainables.worker.worker import Assignment

# A dead worker may be another run's doing, or the machine's. A run fails when its worker dies
# this often with no other run in the pack, and no node lost meanwhile.
DEATHS_BEFORE_FAILURE = 2

# Takes a checkpoint, and returns the function by which a worker gets it.
Carry = Callable[[bytes], Callable[[], bytes]]


@dataclass
class _Underway:
    """A pack that a worker has."""

    runs: dict[str, Run[Any]]  # without an outcome so far
    was_alone: bool


class Backlog:
    """The runs of a batch that have no outcome yet. Local workers and Tune may share it."""

    def __init__(self, job: Job, batch: Batch, schedule: Schedule, send: Send) -> None:
        self.packer, self.send = schedule.packer(), send
        self._underway: dict[int, _Underway] = {}  # by the assignment's number
        self._numbers = count()
        self._deaths: dict[str, int] = {}
        self._checkpointed = batch.checkpointed
        self._places: Sequence[str] = str(job.unsent), f"{job.store}/_store"
        self._lock = threading.RLock()

    @property
    def packs_underway(self) -> int:
        return len(self._underway)

    def is_finished(self) -> bool:
        with self._lock:
            return not self._underway and self.packer.is_empty

    def assign(self, carry: Carry) -> Assignment | None:
        with self._lock:
            if not (pack := self.packer.take()):
                return None
            runs = {run.id: run for run in pack}
            number = next(self._numbers)
            self._underway[number] = _Underway(runs, was_alone=len(pack) == 1)
        checkpoints = self._fetch_checkpoints(runs.keys() & self._checkpointed, carry)
        plain = [replace(run, parameters=public_values(run.parameters)) for run in pack]
        linger = linger_seconds(self.packer.workers)
        return Assignment(number, pickle.dumps(plain), checkpoints, linger)

    def deliver(self, number: int, events: list[Event]) -> None:
        with self._lock:
            unfinished = self._underway[number].runs
            for event in events:
                if isinstance(event, Refusal):
                    self.refuse(event.text)
                elif isinstance(event, Checkpoint):
                    self._checkpointed.add(event.run_id)
                elif isinstance(event, Outcome):
                    self.packer.observe(unfinished.pop(event.run_id), event.seconds)
            self.send(Progress(events))
            if not unfinished:
                del self._underway[number]

    def refuse(self, reason: str) -> None:
        self.send(Failure(InputError(reason)))

    def recover(self, number: int, cause: str, was_node_lost: bool = False) -> None:
        """Retry a dead worker's runs in two halves, which closes in on a run at fault."""
        with self._lock:
            if not (underway := self._underway.pop(number, None)):
                return
            runs = list(underway.runs.values())
            if underway.was_alone and not was_node_lost:
                run_id = runs[0].id
                self._deaths[run_id] = self._deaths.get(run_id, 0) + 1
                if self._deaths[run_id] == DEATHS_BEFORE_FAILURE:
                    error = f"{cause}\nThe worker process died or could not start."
                    self.send(Progress([Outcome(run_id, Result("failed", error=error))]))
                    return
            self.packer.put_back(runs[len(runs) // 2 :])
            self.packer.put_back(runs[: len(runs) // 2])

    def _fetch_checkpoints(self, run_ids: set[str], carry: Carry) -> dict[str, Callable[[], bytes]]:
        found = {}
        try:
            for run_id in run_ids:
                files = (place(root) / checkpoint_key(run_id) for root in self._places)
                if content := next(filter(None, (file.read() for file in files)), None):
                    found[run_id] = carry(content)
        except (OSError, InputError):  # from the start, the result is the same
            notice = Notice("Some checkpoints cannot be read, so their runs start anew.")
            self.send(Progress([notice]))
        return found
