"""The interface of an executor, and the part that both executors share."""

import os
import pickle
import shutil
import tempfile
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, Queue
from typing import Any, Self

from replicate.executors.backlog import Batch
from replicate.executors.hardware import Hardware
from replicate.executors.scheduling import Estimate, Schedule, make_schedules, resources_of
from replicate.options import RunOptions
from replicate.planning.plan import Plan
from replicate.planning.source import Source
from replicate.storage.store import Store
from replicate.storage.writer import unsent_folder
from trainables.contract import Run, public_values
from trainables.errors import InputError
from trainables.hashing import hash_bytes, walk_files
from trainables.own.locations import import_path
from trainables.processes import THREAD_POOLS, Janitor
from trainables.reads.observer import Surroundings
from trainables.reads.project_view import take_inventory
from trainables.worker.compatibility import software
from trainables.worker.data import DataFiles
from trainables.worker.messages import (
    Event,
    Failure,
    FileSet,
    Notice,
    Outcome,
    RunFile,
    Stop,
    Task,
    TaskFile,
)
from trainables.worker.worker import is_large

POLL_SECONDS = 0.25
SECONDS_TO_ANSWER = 10  # beyond the runs' time to save


class ExecutorError(Exception):
    """The executor stopped, or had nothing to run on, before every run had an outcome."""


class Executor(ABC):
    """Computes the runs of one command, on workers that it keeps from one call to the next.

    Both executors promise the same, and tests/executors/test_contract.py holds them to it:

    - Every run gets exactly one outcome. A run that kills its worker fails, and the others go on.
    - A run finds the same signals, environment and working folder.
    - A run that `stop` or SIGTERM reaches gets time to save, and has no outcome.
    - After the `with` block, or the death of this process, no process or temporary file is left.
    """

    def __init__(self, plan: Plan, store: Store, options: RunOptions, hardware: Hardware) -> None:
        """`hardware` is this machine's. A cluster's replaces it in `start`."""
        self._plan, self._store, self._options, self.hardware = plan, store, options, hardware
        self._folder = Path(tempfile.mkdtemp(prefix="wl-")).resolve()
        self._janitor = Janitor(self._folder)
        self._stop_by: float | None = None
        self._token = uuid.uuid4().hex
        self._inbox: Queue[list[Event]] = Queue()
        self._tasks: dict[tuple[int, float], Callable[[], Task]] = {}
        self._data: dict[object, DataFiles | None] = {}  # functions and commands share theirs

    @abstractmethod
    def start(self) -> None:
        """Get ready for the first run."""

    @abstractmethod
    def _submit(self, batch: Batch) -> None:
        """Begin to compute a batch. Its events go to `_receive`, from any thread."""

    @abstractmethod
    def _end_workers(self, is_finished: bool) -> None: ...

    @abstractmethod
    def _tell_workers_to_stop(self) -> None:
        """Hand out no more packs, and pass on a `Stop` once the workers have sent all they have."""

    def run(
        self,
        runs: Sequence[Run[Any]],
        estimates: Mapping[str, Estimate],
        checkpointed: Mapping[str, Sequence[FileSet]],
    ) -> Iterator[list[Event]]:
        """Yield events as they arrive, and none now and then, until every run has an outcome."""
        plain = [replace(run, parameters=public_values(run.parameters)) for run in runs]
        folders = str(unsent_folder(self._store)), str(self._store.file("").absolute())
        for schedule in make_schedules(self._plan, plain, estimates, self.hardware, self._options):
            if self._stop_by:
                return
            sources = {run.source for run in schedule.runs}
            tasks = {source: self._task(source, schedule) for source in sources}
            is_remote = bool(self._options.address)
            self._submit(
                Batch(schedule, tasks, dict(checkpointed), folders, self._folder, is_remote)
            )
            if is_remote:
                yield [Notice(f"Work: {schedule}")]
            yield from self._events_until(outcomes=len(schedule.runs))

    def stop(self) -> None:
        """Tell the runs under way to stop. `run` yields what they leave, and then ends."""
        if not self._stop_by:
            self._stop_by = time.monotonic() + self._options.grace_seconds + SECONDS_TO_ANSWER
            self._tell_workers_to_stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            self._end_workers(is_finished=error is None)
        finally:
            self._janitor.dismiss()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _receive(self, events: list[Event]) -> None:
        self._inbox.put(events)
        if any(map(is_large, events)):  # which must not pile up in memory
            self._inbox.join()

    def _in_thread(self, action: Callable[[], None]) -> threading.Thread:
        """Start an action whose error is raised in the driver's loop."""

        def guarded() -> None:
            try:
                action()
            except Exception as error:
                self._inbox.put([Failure(error)])

        (thread := threading.Thread(target=guarded, daemon=True)).start()
        return thread

    def _events_until(self, outcomes: int) -> Iterator[list[Event]]:
        while outcomes and not (self._stop_by and time.monotonic() > self._stop_by):
            events = self._take_events()
            outcomes -= sum(isinstance(event, Outcome) for event in events)
            yield [whole for event in events if (whole := self._assembled(event))]
            for event in events:
                if isinstance(event, Failure):
                    raise event.error
                if isinstance(event, Stop):
                    return
                if self._stop_by and is_large(event):  # files are still arriving
                    self._stop_by = max(self._stop_by, time.monotonic() + SECONDS_TO_ANSWER)

    def _take_events(self) -> list[Event]:
        events = []
        with suppress(Empty):
            for _ in range(max(1, self._inbox.qsize())):
                events += self._inbox.get(timeout=POLL_SECONDS)
                self._inbox.task_done()
        return events

    def _assembled(self, event: Event) -> Event | None:
        """Gather a large file's pieces on disk, and return it with its last."""
        if not isinstance(event, RunFile) or (event.is_last and not event.offset):
            return event
        assert isinstance(event.content, bytes)
        path = self._folder / hash_bytes(f"{event.run_id}/{event.name}".encode())
        with path.open("ab" if event.offset else "wb") as file:
            file.write(event.content)
        if not event.is_last:
            return None
        return replace(event, content=path.rename(self._folder / uuid.uuid4().hex), offset=0)

    def _task(self, position: int, schedule: Schedule) -> Callable[[], Task]:
        """Write a source's task to a file once, from which the workers or the engine read it."""
        if (key := (position, schedule.gpu_fraction)) not in self._tasks:
            source, options = self._plan.sources[position], self._options
            gpu_libraries = ["torch"] if schedule.gpu_fraction else []
            task = replace(
                make_task(source, self._data_of(source), self._surroundings(source)),
                libraries=[*source.model.libraries, *gpu_libraries],
                cpus=resources_of(source.spec, options)[1],
                gpu_fraction=schedule.gpu_fraction,
                checkpoint_seconds=options.checkpoint_seconds,
                timeout=self._plan.study.timeout,
                watched=self._plan.study.watched,
                resume=self._plan.study.resumed_files,
                grace_seconds=options.grace_seconds,
                handover=None if options.address else self._folder,
                software=software(source.model.libraries) if options.address else None,
            )
            (file := self._folder / f"task-{len(self._tasks)}").write_bytes(pickle.dumps(task))
            self._tasks[key] = TaskFile(file)
        return self._tasks[key]

    def _surroundings(self, source: Source) -> Surroundings:
        study, store = self._plan.study, str(self._store.root.absolute())
        named = study.resume if isinstance(study.resume, list) else ()
        around = Surroundings(study.observe, store, self._token, never_supplied=named)
        if not (self._options.address and (code := source.spec.code)):
            return replace(around, snapshots=str(self._folder / "snapshots"))
        folders = {str(Path(code.folder, name).parent) for name in code.files}
        return replace(around, inventory=take_inventory(set(filter(os.path.isdir, folders))))

    def _data_of(self, source: Source) -> DataFiles | None:
        key = source.data.path if source.spec.is_plain else source.keys
        if key not in self._data:
            self._data[key] = data_files(source, self._folder)
        return self._data[key]


def make_task(source: Source, data: DataFiles | None, around: Surroundings) -> Task:
    model, spec = source.model, replace(source.spec)  # without the model that it has cached
    return Task(spec, pickle.dumps(model), data, model.libraries, surroundings=around)


def data_files(source: Source, folder: Path) -> DataFiles | None:
    """Write a source's data into a temporary folder, from which runs read it."""
    if not source.spec.is_plain:
        return DataFiles.of_object(source.data_set, folder)
    if not (path := source.data_set):
        return None
    named = path.resolve() if path.is_dir() else path
    parent, entry = named.parent, named.name
    names = [os.path.relpath(file, parent) for file in walk_files(str(named))]
    sizes = {name: (parent / name).stat().st_size for name in (names if path.is_dir() else [entry])}
    copy = DataFiles(parent, entry, sizes).copied_to(folder)
    if source.model.load_data(path)[1].hash != source.data.hash:
        raise InputError(f"{path} changed after the study was planned.")
    return copy


def worker_environment(folder: Path) -> dict[str, str]:
    """Return the environment of this machine's workers, which is the user's with few changes."""
    ours = {"PYTHONPATH": import_path(), "TMPDIR": str(folder)}
    return os.environ | dict.fromkeys(THREAD_POOLS, "1") | ours
