"""Hands out a batch's runs in packs, and sees that every run gets exactly one outcome."""

import math
import pickle
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, product
from pathlib import Path
from typing import Any

from replicate.executors.scheduling import Schedule
from replicate.storage.locations import place
from replicate.storage.places import LocalPlace
from replicate.storage.store import checkpoint_key, resume_key
from trainables.contract import Result, Run
from trainables.errors import InputError
from trainables.files import link_whole
from trainables.worker.messages import (
    Checkpoint,
    Event,
    FileSet,
    Notice,
    Outcome,
    Pack,
    Resumption,
    Saved,
    Task,
)
from trainables.worker.run_folder import PIECE_BYTES

# A dead worker may be another run's doing, or the machine's. A run fails when its worker dies
# this often with no other run in the pack, and no node lost meanwhile.
DEATHS_BEFORE_FAILURE = 2
SHARE_AFTER_A_CHECKPOINT = 0.25  # of a death, as the run may well get further next time

SECONDS_TO_STORE = 60

Carry = Callable[[bytes], Callable[[], bytes]]

_numbers = count()  # of packs; a trial of one batch may still fail during the next


@dataclass(frozen=True)
class Batch:
    """Runs to compute with the same resources. Their parameters are plain values."""

    schedule: Schedule
    tasks: Mapping[int, Callable[[], Task]]  # by source
    # The runs that go on from a checkpoint. A function's or a command's has sets of files.
    checkpointed: dict[str, Sequence[FileSet]]
    checkpoint_folders: Sequence[str]  # where one may be, in the order of recency
    scratch: Path
    is_remote: bool  # whether the workers may be on other machines


class Backlog:
    """The runs of a batch that have no outcome yet. Any thread may call it."""

    def __init__(self, batch: Batch, send: Callable[[list[Event]], None]) -> None:
        self.batch, self.packer, self.send = batch, batch.schedule.packer(), send
        self._underway: dict[int, dict[str, Run[Any]]] = {}  # each pack's runs without an outcome
        self._alone: set[int] = set()  # the packs of a single run
        self._deaths: dict[str, float] = defaultdict(float)
        self._advanced: set[str] = set()  # by a checkpoint, since their last death
        self._saved_at: dict[str, float] = {}
        self.is_stopped = False  # and then it hands out no more
        self._lock = threading.RLock()

    @property
    def packs_underway(self) -> int:
        return len(self._underway)

    def is_finished(self) -> bool:
        with self._lock:
            return not self._underway and self.packer.is_empty

    def take(self, carry: Carry, report_seconds: float) -> Pack | None:
        """`carry` takes a checkpoint, and returns the function by which a worker gets it."""
        with self._lock:
            if self.is_stopped or not (runs := self.packer.take()):
                return None
            by_id, number, source = {run.id: run for run in runs}, next(_numbers), runs[0].source
            self._underway[number] = by_id
            if len(runs) == 1:
                self._alone.add(number)
        resumed = by_id.keys() & self.batch.checkpointed
        checkpoints = {key: found for key in resumed if (found := self._load(key, carry))}
        task = self.batch.tasks[source]
        return Pack(number, source, task, pickle.dumps(runs), checkpoints, report_seconds)

    def deliver(self, number: int, events: list[Event]) -> bool:
        """Pass a worker's events on, and return whether its pack is done."""
        with self._lock:
            unfinished = self._underway[number]
            for event in events:
                if isinstance(event, Checkpoint):
                    self.batch.checkpointed[event.run_id] = ()
                    self._advanced.add(event.run_id)
                elif isinstance(event, Saved):
                    self.batch.checkpointed[event.run_id] = event.sets
                    self._saved_at[event.run_id] = time.monotonic()
                    self._advanced.update([event.run_id] if event.is_newer else ())
                elif isinstance(event, Outcome):
                    if event.run_id in self.batch.checkpointed:
                        shutil.rmtree(self.batch.scratch / event.run_id, ignore_errors=True)
                    self.packer.observe(unfinished.pop(event.run_id), event.seconds)
            if not unfinished:
                del self._underway[number]
        self.send(events)
        return not unfinished

    def recover(self, number: int, cause: str, was_node_lost: bool = False) -> None:
        """Retry a dead worker's runs in two halves, which closes in on a run at fault."""
        with self._lock:
            runs = list(self._underway.pop(number, {}).values())
            if runs and number in self._alone and not (was_node_lost or self.is_stopped):
                run_id = runs[0].id
                self._deaths[run_id] += SHARE_AFTER_A_CHECKPOINT if run_id in self._advanced else 1
                self._advanced.discard(run_id)
                if self._deaths[run_id] >= DEATHS_BEFORE_FAILURE:
                    error = f"{cause}\nThe worker process died or could not start."
                    self.send([Outcome(run_id, Result("failed", error=error))])
                    return
            self.packer.put_back(runs[len(runs) // 2 :])
            self.packer.put_back(runs[: len(runs) // 2])

    def _load(self, run_id: str, carry: Carry) -> Callable[[], bytes] | Resumption | None:
        """Return what a run goes on from. From the start, its result is the same."""
        try:
            if self.batch.checkpointed[run_id]:
                return self._resumption(run_id, carry)
            folders = map(place, self.batch.checkpoint_folders)
            contents = ((folder / checkpoint_key(run_id)).read() for folder in folders)
            return carry(content) if (content := next(filter(None, contents), None)) else None
        except (OSError, InputError):
            self.send([Notice("Some checkpoints cannot be read, so their runs start anew.")])
            return None

    def _resumption(self, run_id: str, carry: Carry) -> Resumption:
        # The driver may still be storing the files of a run whose worker has just died.
        deadline = self._saved_at.get(run_id, -math.inf) + SECONDS_TO_STORE
        sets, folder = self.batch.checkpointed[run_id], self.batch.scratch / run_id
        while not self._fetch(run_id, sets[0], folder) and time.monotonic() < deadline:
            time.sleep(0.1)
        if not (whole := [one for one in sets if self._fetch(run_id, one, folder)]):
            raise FileNotFoundError(run_id)
        paths = {token: folder / token for one in whole for token in one.tokens.values()}
        if not self.batch.is_remote:
            return Resumption(whole, paths)
        pieces = {}
        for token, path in paths.items():
            with path.open("rb") as file:
                pieces[token] = list(map(carry, iter(partial(file.read, PIECE_BYTES), b"")))
        shutil.rmtree(folder)
        return Resumption(whole, pieces)

    def _fetch(self, run_id: str, files: FileSet, folder: Path) -> bool:
        """Link or download a set's files, as the store's own may be deleted at any time."""
        for token, origin in product(files.tokens.values(), self.batch.checkpoint_folders):
            if not (folder / token).exists():
                with suppress(FileNotFoundError, InputError):
                    if isinstance(stored := place(origin) / resume_key(run_id, token), LocalPlace):
                        link_whole(stored.path, folder / token)
                    else:
                        stored.read_to(folder / token)
        return all((folder / token).exists() for token in files.tokens.values())
