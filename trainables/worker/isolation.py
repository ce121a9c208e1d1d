"""Trains runs in processes of their own, and gathers what each leaves: log, files and inputs."""

import os
import shutil
import signal
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainables.contract import Result, Run, as_columns
from trainables.own.code_copy import LEFT_BEHIND, CodeCopy
from trainables.own.fingerprints import LIBRARY
from trainables.own.inputs import Inputs, InputWatch, Note, Write, take_notes
from trainables.own.locations import is_copy
from trainables.own.tracing import IMPORT, NOT_COPIED
from trainables.worker.causes import explain_death
from trainables.worker.compatibility import describe_versions
from trainables.worker.events import Checkpoint, Event, Notice, Outcome, Refusal, Started, Step
from trainables.worker.execution import describe_machine
from trainables.worker.kept_files import keep_files
from trainables.worker.run_folder import RunFolder
from trainables.worker.run_log import RunLog
from trainables.worker.shared_data import Packed, place_data
from trainables.worker.task import Exited, Forked, Preload, Ready, Task, Train
from trainables.worker.template_client import Janitor, TemplateClient

SECONDS_TO_REPORT_A_HANG = 1
LOG_BYTES_IN_GLIMPSE = 2**13


class CannotImportError(Exception):
    """The template could not load the model."""


@dataclass
class _Child:
    """What is known of the process that is training some runs."""

    waiting: dict[str, Run[Any]]  # those without an outcome so far
    pid: int = 0
    training: Sequence[str] = ()
    began: float = field(default_factory=time.monotonic)
    deadline: float | None = None
    timeout: float | None = None  # once it has been stopped for that
    steps: dict[str, dict[float, Any]] = field(default_factory=lambda: defaultdict(dict))
    notes: list[Note] = field(default_factory=list)
    last: Outcome | None = None  # held until the process has ended, and closed its files


class Isolation:
    """A worker's way to train a user's model. docs/own-models.md says what a run may rely on."""

    def __init__(self, task: Task, data: Packed, import_path: str | None = None) -> None:
        self._task = task
        self._import_path = import_path or os.environ.get("PYTHONPATH", "")
        self._scratch = Path(tempfile.mkdtemp(prefix="wordlearn-")).resolve()
        self._janitor = Janitor(self._scratch)
        self._data_folder = place_data(data, self._scratch)
        self._copy = task.code and CodeCopy(task.code, self._scratch / "run")
        self._template: TemplateClient | None = None
        self._missed_on_import: list[Note] = []
        self._latest: dict[str, Any] = {}
        # A library may read a variable as it is imported, and so must not be imported too early.
        sources = task.code.files.values() if task.code else ()
        self._may_set_variables = any(b"environ" in source for source in sources)

    def close(self) -> None:
        if self._template:
            self._template.close()
        self._janitor.dismiss()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def glimpse(self) -> tuple[dict[str, Any], str]:
        """Return the latest metrics and the log's end of the run under way. Any thread may ask."""
        template = self._template
        tail = bytes(template.log)[-LOG_BYTES_IN_GLIMPSE:] if template else b""
        return self._latest, self._in_users_terms(tail.decode(errors="replace"))

    def train(
        self,
        runs: Sequence[Run[Any]],
        emit: Callable[[Event], None],
        checkpoint_of: Callable[[str], bytes | None] = lambda run_id: None,
    ) -> None:
        """Emit an outcome for each run, whose parameters are plain values by public name."""
        self._emit = emit
        is_per_run = self._task.has_process_per_run
        units = deque([[run] for run in runs] if is_per_run else [list(runs)])
        while units:
            unit = units.popleft()
            checkpoints = {run.id: saved for run in unit if (saved := checkpoint_of(run.id))}
            child = self._supervise(Train(unit, checkpoints))
            # After a crash, go on with the rest. A stack is halved to find the run at fault.
            rest = list(child.waiting.values())
            half = len(rest) // 2 if len(child.training) > 1 else 0
            units.extendleft(part for part in (rest[half:], rest[:half]) if part)

    def _supervise(self, request: Train) -> _Child:
        template = self._start_template()
        child = _Child({run.id: run for run in request.runs})
        if self._watch:
            values = [value for run in request.runs for value in run.parameters.values()]
            self._watch.before_runs(values)
        template.send(request)
        try:
            while not isinstance(message := template.receive(child.deadline), Exited):
                self._take(message, child, template)
        finally:
            if child.pid and not template.is_alive:
                template.signal(child.pid, signal.SIGKILL)
        self._janitor.watch(*self._groups(template.pid))

        if child.last:
            self._finish(child.last, child, template)
        elif len(child.training) <= 1:
            self._finish(self._failure(message.status, child), child, template)
        self._folder.new_files()
        self._folder.restore()
        if (self._scratch / "crash").stat().st_size:
            os.truncate(self._scratch / "crash", 0)
        self._preload(child.notes, template)
        return child

    def _take(self, message: Any, child: _Child, template: TemplateClient) -> None:
        match message:
            case None:  # SIGABRT has the process say where it is
                template.signal(child.pid, signal.SIGKILL if child.timeout else signal.SIGABRT)
                child.timeout = self._task.timeout
                child.deadline = time.monotonic() + SECONDS_TO_REPORT_A_HANG
            case Forked(pid):
                child.pid = pid
                self._janitor.watch(*self._groups(template.pid, pid))
            case Started(run_ids):
                child.training, child.began, self._latest = run_ids, time.monotonic(), {}
                if self._task.timeout:
                    child.deadline = child.began + self._task.timeout * len(run_ids)
                self._emit(message)
            case Step(run_id, row):
                child.steps[run_id][row["step"]] = row
                self._latest = {**self._latest, **row}
            case Checkpoint():
                self._emit(replace(message, inputs=self._inputs_so_far(child)[0]))
            case Outcome() if len(child.waiting) == 1:
                child.last = message
            case Outcome():
                self._finish(message, child, template)
                child.training = ()
                template.acknowledge()
            case _:
                self._emit(message)

    def _failure(self, status: int, child: _Child) -> Outcome:
        report = (self._scratch / "crash").read_text(errors="replace")
        error = self._in_users_terms(explain_death(status, report, child.timeout))
        run_id = child.training[0] if child.training else next(iter(child.waiting))
        result, seconds = Result("failed", error=error), time.monotonic() - child.began
        return Outcome(run_id, result, seconds, *describe_machine(None), timeout=child.timeout)

    def _finish(self, outcome: Outcome, child: _Child, template: TemplateClient) -> None:
        """Emit a run's files, and then its outcome with all else that it has left."""
        run, result = child.waiting.pop(outcome.run_id), outcome.result
        if result.status == "failed" and run.wants_curve:
            result = replace(result, curve=as_columns(list(child.steps[run.id].values())))
        template.read_output()
        log, template.log = template.log, self._new_log()

        unkept: list[str] = []
        written = {path: stamp for path, stamp in self._folder.new_files().items() if is_copy(path)}
        for event in keep_files(run, written, self._copy.folder, unkept) if self._copy else ():
            if isinstance(event, Notice):
                log.add(f"{event.text}\n".encode())
            self._emit(event)

        inputs, writes = self._inputs_so_far(child)
        if result.status != "failed":  # whose error says it
            self._name_files_left_behind(child.notes)
        libraries = list(self._task.libraries)
        if inputs:
            keys = [key.partition(":") for key in inputs.fingerprints]
            libraries = sorted(name for kind, _, name in keys if kind == LIBRARY)
        self._emit(
            replace(
                outcome,
                result=result,
                versions=describe_versions(*libraries),
                log=self._in_users_terms(bytes(log).decode(errors="replace")),
                inputs=inputs,
                writes=writes,
                cpus=self._task.cpus,
                unkept=unkept,
            )
        )

    def _name_files_left_behind(self, notes: Sequence[Note]) -> None:
        """Warn of files that the run looked for in vain, and that a script would have found."""
        for note in [*self._missed_on_import, *notes]:
            if note.kind == NOT_COPIED and not Path(note.name).exists():
                users = self._in_users_terms(note.name)
                if Path(users).exists():
                    self._emit(Notice(f"warning: a run looked for {users}. {LEFT_BEHIND}"))
        self._missed_on_import = []

    def _inputs_so_far(self, child: _Child) -> tuple[Inputs | None, dict[str, Write]]:
        child.notes += take_notes(self._scratch / "journal")
        return self._watch.after_run(child.notes) if self._watch else (None, {})

    def _start_template(self) -> TemplateClient:
        """Return the template, after starting one in a new folder if there is none."""
        if self._template and self._template.is_alive:
            return self._template
        if self._template:
            self._template.close()
        task, scratch = self._task, self._scratch
        shutil.rmtree(scratch / "run", ignore_errors=True)
        (scratch / "run" / "tmp").mkdir(parents=True)
        for name in ("journal", "crash"):
            (scratch / name).write_bytes(b"")
        if self._copy:
            self._copy.write()
        self._folder = RunFolder(scratch / "run", scratch / "backup")
        self._watch = task.code and InputWatch(
            task.code, str(scratch), task.store, task.data_inputs
        )
        self._loaded: set[str] = set()
        template = self._template = TemplateClient(
            task, scratch, self._data_folder, self._import_path
        )
        self._janitor.watch(*self._groups(template.pid))
        self._await_import(template)
        self._import_log = bytes(template.log)  # a script would print this each time
        return template

    def _await_import(self, template: TemplateClient) -> None:
        match template.receive():
            case Ready(texts):
                template.read_output()
                notes = take_notes(self._scratch / "journal")
                self._loaded.update(note.name.partition(".")[0] for note in notes)
                if self._watch:
                    self._watch.add_import(notes, texts)
                self._folder.remember_start()
                self._missed_on_import += notes
            case Refusal(text):
                raise CannotImportError(self._in_users_terms(text))
            case _:
                raise CannotImportError("importing the model ended its process")

    def _preload(self, notes: Sequence[Note], template: TemplateClient) -> None:
        """Have the template import what this run had to, which can save each later one seconds."""
        late = [note.name for note in notes if note.kind == IMPORT]
        if self._may_set_variables:
            late = [name for name in late if name.partition(".")[0] in self._loaded]
        if late and template.is_alive:
            template.send(Preload(late))
            self._await_import(template)
            template.log = self._new_log()

    def _new_log(self) -> RunLog:
        log = RunLog()
        log.add(self._import_log)
        return log

    def _groups(self, *pids: int) -> Sequence[int]:
        return () if self._task.is_attached else pids

    def _in_users_terms(self, text: str) -> str:
        return self._copy.in_users_terms(text) if self._copy else text
