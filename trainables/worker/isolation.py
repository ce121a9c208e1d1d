"""Trains runs in processes of their own, and gathers what each leaves: log, files and inputs."""

import os
import signal
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from trainables.contract import Result, Run, as_columns
from trainables.own.code_copy import CodeCopy
from trainables.own.locations import is_copy
from trainables.processes import THREAD_POOLS, start_child
from trainables.reads.accesses import Findings
from trainables.reads.fingerprints import LIBRARY
from trainables.reads.inputs import Inputs
from trainables.reads.observer import Observer
from trainables.reads.redaction import Redactor
from trainables.worker.compatibility import describe_versions
from trainables.worker.execution import describe_machine
from trainables.worker.failures import explain_death
from trainables.worker.messages import (
    Checkpoint,
    Event,
    Exited,
    Failure,
    Notice,
    Outcome,
    Ready,
    Started,
    Step,
    Task,
    Train,
)
from trainables.worker.run_folder import RunFolder, keep_files

SECONDS_TO_REPORT_A_HANG = 1
KEPT_AT_EACH_END = 128 * 2**10
LOG_BYTES_IN_PROGRESS = 2**13
UNOBSERVED = (
    "warning: the kernel does not report what these runs read, so only Python's own reads count. "
    "Files that compiled code or other programs read cannot be seen, and files beside the script "
    "need `include`."
)


class RunLog:
    """What a run prints. Of a long log it keeps the start and the end."""

    def __init__(self, start: bytes = b"") -> None:
        self._start, self._end, self._skipped = bytearray(), bytearray(), 0
        self.add(start)

    def add(self, printed: bytes) -> None:
        room = KEPT_AT_EACH_END - len(self._start)
        self._start += printed[:room]
        self._end += printed[room:]
        if (excess := len(self._end) - KEPT_AT_EACH_END) > 0:
            del self._end[:excess]
            self._skipped += excess

    def __bytes__(self) -> bytes:
        gap = f"\n[{self._skipped:,} bytes are left out here]\n" if self._skipped else ""
        return bytes(self._start + gap.encode() + self._end)


class TemplateProcess:
    """The worker's handle on one template process, and on the output of its children."""

    def __init__(self, task: Task, observer: Observer, environment: Mapping[str, str]) -> None:
        self.log, self._is_attached = RunLog(), task.is_attached
        # The writing end stays open here, or the pipe would read as ready once all writers end.
        self._output, self._their_output = os.pipe()
        os.set_blocking(self._output, False)
        self._process, self._control = start_child(
            "trainables.worker.template",
            environment,
            observer.scratch / "run",
            None if task.is_attached else self._their_output,
            process_group=None if task.is_attached else 0,
        )
        self.pid = self._process.pid
        self._events: Connection | None = None  # from the child that is training
        self._control.send((task, observer.scratch, observer.address))

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def train(self, request: Train) -> None:
        """Each child gets a new connection, as one that is killed may leave half a message."""
        self._events, theirs = Pipe()
        with theirs, suppress(OSError):  # `receive` will say that it has exited
            self._control.send(request)
            send_handle(self._control, theirs.fileno(), self.pid)

    def acknowledge(self) -> None:
        with suppress(ConnectionError):
            assert self._events
            self._events.send_bytes(b"")

    def receive(self, deadline: float | None = None) -> Event | Ready | Exited | None:
        """Wait for the next message, and return None if the deadline comes first."""
        while True:
            seconds = 1 if deadline is None else min(max(deadline - time.monotonic(), 0), 1)
            ready = wait([self._output, self._control, *filter(None, [self._events])], seconds)
            if self._output in ready:
                self.read_output()
            try:
                # A child's events were sent before its exit was, and so they come first.
                if self._events and self._events in ready:
                    return self._events.recv()  # type: ignore[no-any-return]
            except (EOFError, OSError):
                self._events = None
                continue
            with suppress(EOFError, ConnectionError):
                if self._control in ready:
                    return self._control.recv()  # type: ignore[no-any-return]
            if self._control in ready or not self.is_alive:
                return Exited(self._process.wait())
            if deadline is not None and time.monotonic() >= deadline:
                return None

    def read_output(self) -> None:
        with suppress(BlockingIOError):
            self.log.add(os.read(self._output, 2**16))  # all that a pipe holds

    def signal(self, pid: int, number: int) -> None:
        with suppress(OSError):
            (os.kill if self._is_attached else os.killpg)(pid, number)

    def kill(self) -> None:
        if self.is_alive or not self._is_attached:
            self.signal(self.pid, signal.SIGKILL)
        self._process.wait()

    def close(self) -> None:
        self.kill()
        self._control.close()
        os.close(self._output)
        os.close(self._their_output)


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
    last: Outcome | None = None  # held until the process has ended, and closed its files


class Isolation:
    """Trains the runs of one module, each in a fork of a process that has only imported it.

    A run finds the same process state and the same folder whichever runs came before it, and its
    processes end with it. docs/own-models.md says what else a run may rely on.
    """

    def __init__(self, task: Task, within: Path, environment: Mapping[str, str]) -> None:
        self._task, self._observer = task, Observer(within)
        self._scratch, self._janitor = self._observer.scratch, self._observer.janitor
        self._environment = _environment_of_runs(task, self._observer.environment(environment))
        self._redactor = Redactor(environment)
        self._template: TemplateProcess | None = None
        self._copy: CodeCopy | None = None
        self._preloads, self._has_remarked = task.spec.preloads, False

    def close(self) -> None:
        if self._template:
            self._template.close()
        self._observer.close()

    def end_of_log(self) -> str:
        """Return the last of what the run under way has printed. Any thread may ask."""
        template = self._template
        tail = bytes(template.log)[-LOG_BYTES_IN_PROGRESS:] if template else b""
        return self._in_users_terms(tail.decode(errors="replace"))

    def train(
        self,
        task: Task,
        data: Path | None,
        runs: Sequence[Run[Any]],
        emit: Callable[[Event], None],
        checkpoint_of: Callable[[str], bytes | None],
    ) -> None:
        """Emit an outcome for each run. A `Model` class trains them all in one process."""
        self._task, self._emit = task, emit
        units = deque([[run] for run in runs] if task.spec.is_plain else [list(runs)])
        while units:
            unit = units.popleft()
            checkpoints = {run.id: saved for run in unit if (saved := checkpoint_of(run.id))}
            child = self._supervise(Train(task.model, data, unit, checkpoints))
            # After a crash, go on with the rest. A stack is halved to find the run at fault.
            rest = list(child.waiting.values())
            half = len(rest) // 2 if len(child.training) > 1 else 0
            units.extendleft(part for part in (rest[half:], rest[:half]) if part)

    def _supervise(self, request: Train) -> _Child:
        template = self._start_template()
        child = _Child({run.id: run for run in request.runs})
        if self._copy:
            with self._observer.lock:
                data_folder = str(request.data.parent) if request.data else ""
                self._observer.accesses.begin_run(request.runs[0].id, data_folder)
        template.train(request)
        try:
            while not isinstance(message := template.receive(child.deadline), Exited):
                self._take(message, child, template)
        finally:
            if child.pid and not template.is_alive:
                template.signal(child.pid, signal.SIGKILL)
        self._janitor.watch(*self._groups(template.pid))

        if self._copy and self._observer.accesses.run.has_detached:
            self._observer.end_strays(but=template.pid)

        if child.last:
            self._finish(child.last, child, template)
        elif len(child.training) == 1 or not (child.training or child.timeout):
            self._finish(self._failure(message.status, child), child, template)
        else:
            self._end_observing(has_finished=False)
            self._folder.new_files()
        self._folder.restore()
        if message.status < 0:  # it may have held a lock that the import made
            template.kill()
        if (self._scratch / "crash").stat().st_size:
            os.truncate(self._scratch / "crash", 0)
        return child

    def _take(self, message: Any, child: _Child, template: TemplateProcess) -> None:
        timeout = self._task.timeout
        match message:
            case Started(run_ids, pid):
                self._janitor.watch(*self._groups(template.pid, pid))
                child.pid, child.training, child.began = pid, run_ids, time.monotonic()
                child.deadline = child.began + timeout * len(run_ids) if timeout else None
                self._emit(message)
            case Step(run_id, row):
                child.steps[run_id][row["step"]] = row
                self._emit(message)
            case Checkpoint():
                with self._observer.lock:
                    inputs = self._observer.accesses.inputs_so_far() if self._copy else None
                self._emit(replace(message, inputs=inputs))
            case Outcome() if len(child.waiting) == 1:
                child.last = message
            case Outcome():
                self._finish(message, child, template)
                child.training, child.deadline = (), None
                template.acknowledge()
            case _ if message:
                self._emit(message)
        if child.deadline and time.monotonic() >= child.deadline:
            # SIGABRT has the process say where it is.
            template.signal(child.pid, signal.SIGKILL if child.timeout else signal.SIGABRT)
            child.timeout, child.deadline = timeout, time.monotonic() + SECONDS_TO_REPORT_A_HANG

    def _failure(self, status: int, child: _Child) -> Outcome:
        report = (self._scratch / "crash").read_text(errors="replace")
        error = self._in_users_terms(explain_death(status, report, child.timeout))
        run_id = child.training[0] if child.training else next(iter(child.waiting))
        result, seconds = Result("failed", error=error), time.monotonic() - child.began
        return Outcome(run_id, result, seconds, *describe_machine(None), timeout=child.timeout)

    def _finish(self, outcome: Outcome, child: _Child, template: TemplateProcess) -> None:
        """Emit a run's files, and then its outcome with all else that it has left."""
        run, result = child.waiting.pop(outcome.run_id), outcome.result
        if result.status == "failed" and run.wants_curve:
            result = replace(result, curve=as_columns(list(child.steps[run.id].values())))
        template.read_output()
        log, template.log = template.log, RunLog(self._import_log)

        seen = self._end_observing(has_finished=result.status != "failed")
        if seen.faults:
            result = Result("failed", error=" ".join(seen.faults))
        if result.status == "failed" and (causes := [*seen.causes, *seen.remarks]):
            result = replace(result, error=f"{result.error} ({causes[0]})")
        elif seen.remarks and not self._has_remarked:
            self._has_remarked = True
            self._emit(Notice(f"warning: {seen.remarks[0]}"))

        unkept: list[str] = []
        written = {path: stamp for path, stamp in self._folder.new_files().items() if is_copy(path)}
        for event in keep_files(run, written, self._copy.folder, unkept) if self._copy else ():
            if isinstance(event, Notice):
                log.add(f"{event.text}\n".encode())
            self._emit(event)

        libraries = list(self._task.libraries)
        if self._copy:
            keys = [key.partition(":") for key in seen.inputs.fingerprints]
            libraries = sorted(name for kind, _, name in keys if kind == LIBRARY)
        if result.error:
            result = replace(result, error=self._in_users_terms(result.error))
        self._emit(
            replace(
                outcome,
                result=result,
                versions=describe_versions(*libraries),
                log=self._in_users_terms(bytes(log).decode(errors="replace")),
                inputs=seen.inputs,
                writes=seen.writes,
                cpus=self._task.cpus,
                unkept=unkept,
            )
        )

    def _end_observing(self, has_finished: bool) -> Findings:
        if not self._copy:
            return Findings(Inputs(), {}, [], [], [])
        with self._observer.lock:
            return self._observer.accesses.end(has_finished)

    def _start_template(self) -> TemplateProcess:
        """Return the template process, after starting one in a new folder if there is none."""
        if self._template and self._template.is_alive:
            return self._template
        if self._template:
            self._template.close()
        task = replace(self._task, spec=replace(self._task.spec, preloads=self._preloads))
        (self._scratch / "crash").write_bytes(b"")
        self._copy = self._observer.prepare(task.spec.code, task.spec.script, task.surroundings)
        self._folder = RunFolder(self._scratch / "run", self._scratch / "backup")
        template = self._template = TemplateProcess(task, self._observer, self._environment)
        self._janitor.watch(*self._groups(template.pid))

        answer = template.receive()
        seen = self._end_observing(has_finished=True)
        if not isinstance(answer, Ready):
            cause = (
                str(answer.error) if isinstance(answer, Failure) else "the import ended its process"
            )
            raise ImportError(self._in_users_terms(" ".join([cause, *seen.faults]).rstrip(".")))
        if task.spec.kind == "command" and self._preloads and not answer.can_fork:
            self._preloads = ()  # the script would be forked from a process with threads
            template.kill()
            return self._start_template()
        if self._copy and not self._observer.accesses.kernel_observes:
            self._emit(Notice(UNOBSERVED))
        template.read_output()
        self._import_log = bytes(template.log)  # a script would print this each time
        self._folder.remember_start()
        return template

    def _groups(self, *pids: int) -> Sequence[int]:
        return () if self._task.is_attached else pids

    def _in_users_terms(self, text: str) -> str:
        return self._redactor.redact_text(self._copy.in_users_terms(text) if self._copy else text)


def _environment_of_runs(task: Task, inherited: Mapping[str, str]) -> dict[str, str]:
    return {
        **inherited,
        **dict.fromkeys(THREAD_POOLS, str(task.cpus)),
        **({} if task.gpu_fraction else {"CUDA_VISIBLE_DEVICES": ""}),
        "PYTHONHASHSEED": "0",
        "PYTHONIOENCODING": "utf-8",
    }
