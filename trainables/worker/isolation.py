"""Trains runs in processes of their own, and gathers what each leaves: log, files and inputs."""

import os
import signal
import socket
import stat
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from trainables.contract import Result, Run
from trainables.own.code_copy import CodeCopy
from trainables.own.locations import is_copy
from trainables.own.reading import RESUMED, Files
from trainables.processes import THREAD_POOLS
from trainables.reads.accesses import Findings
from trainables.reads.fingerprints import LIBRARY
from trainables.reads.inputs import Inputs
from trainables.reads.observer import Observer
from trainables.reads.redaction import Redactor
from trainables.worker.attempt import Attempt, Outline, RunLog
from trainables.worker.compatibility import describe_versions
from trainables.worker.execution import describe_machine
from trainables.worker.failures import explain_death, explain_exit
from trainables.worker.messages import (
    Checkpoint,
    Event,
    Exited,
    Failure,
    Notice,
    Outcome,
    Ready,
    Resumption,
    RunFile,
    Saved,
    Started,
    Step,
    Stop,
    Task,
    Train,
)
from trainables.worker.resuming import Resumer
from trainables.worker.run_folder import RunFolder, Stamps, name_in_folder, send_file
from trainables.worker.template_process import TemplateProcess

SECONDS_TO_REPORT_A_HANG = 1
SECONDS_BETWEEN_CHECKS = 0.1
SECONDS_BETWEEN_LOOKS = 1  # at a command's files of metrics
LOOKS_SHARE_OF_TIME = 0.02
SECONDS_TO_AWAIT_REST = 1  # before a run is told to stop
SECONDS_UNTIL_BLOCKER_IS_NAMED = 120
# A scheduler's SIGTERM may reach a program a moment before it reaches us.
SIGTERM_SHARE_OF_TIME, MAX_SECONDS_FOR_SIGTERM = 0.05, 0.5
LOG_BYTES_IN_PROGRESS = 2**13
UNOBSERVED = (
    "warning: the kernel does not report what these runs read, so only Python's own reads count. "
    "Files that compiled code or other programs read cannot be seen, and files beside the script "
    "need `include`."
)


class ToldToStopError(Exception):
    """The worker or its run got SIGTERM. Whatever the run did after that is no result."""

    def __str__(self) -> str:
        return "the run was told to stop, by SIGTERM"


class Isolation:
    """Trains the runs of one module, each in a fork of a process that has only imported it.

    A run finds the same process state and the same folder whichever runs came before it, and its
    processes end with it. docs/own-models.md says what else a run may rely on.
    """

    def __init__(self, task: Task, within: Path, environment: Mapping[str, str]) -> None:
        self._task, self._observer = task, Observer(within)
        self._scratch, self._janitor = self._observer.scratch, self._observer.janitor
        # Bound and not listening, the port is given to nobody else, and a run can still take it.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))
        self._environment = _environment_of_runs(
            task, self._observer.environment(environment), self._port.getsockname()[1]
        )
        self._redactor = Redactor(environment)
        if code := task.spec.code:
            self._redactor.learn_from_code(code)
        self._template: TemplateProcess | None = None
        self._copy: CodeCopy | None = None
        self._preloads, self._has_remarked = task.spec.preloads, False
        self.attempt: Attempt | None = None  # while a run's process lives
        self.must_stop = False  # any thread may set this

    def close(self) -> None:
        if self._template:
            self._template.close()
        self._observer.close()
        self._port.close()

    def progress(self) -> tuple[str, Outline]:
        """Return the end of the log and the curves of the run under way. Any thread may ask."""
        if not (attempt := self.attempt):
            return "", {}
        return self._in_users_terms(attempt.log.tail(LOG_BYTES_IN_PROGRESS)), attempt.outline()

    def train(
        self,
        task: Task,
        data: Path | None,
        runs: Sequence[Run[Any]],
        emit: Callable[[Event], None],
        checkpoints: Mapping[str, Callable[[], bytes] | Resumption],
    ) -> None:
        """Emit an outcome for each run. A `Model` class trains them all in one process."""
        self._task, self._emit, self._checkpoints = task, emit, dict(checkpoints)
        units = deque([[run] for run in runs] if task.spec.is_plain else [list(runs)])
        while units:
            attempt = self._supervise(units.popleft(), data)
            # After a crash, go on with the rest. A stack is halved to find the run at fault.
            rest = list(attempt.waiting.values())
            half = len(rest) // 2 if len(attempt.training) > 1 else 0
            units.extendleft(part for part in (rest[half:], rest[:half]) if part)

    def _supervise(self, runs: Sequence[Run[Any]], data: Path | None) -> Attempt:
        template, attempt = self._start_template(), Attempt(runs, self._task)
        if self.must_stop:
            raise ToldToStopError
        request = self._prepare(attempt, template, data)
        self.attempt = attempt
        try:
            template.train(request)
            status = self._follow(attempt, template)
        finally:
            self._end_processes(attempt, template)
        template.read_output()
        if self._was_told(attempt, template):
            self._save_at_end(attempt, status)
            raise ToldToStopError

        if attempt.last or len(attempt.training) == 1 or not (attempt.training or attempt.timeout):
            self._finish(attempt.last or self._outcome(attempt, status), attempt, status)
        else:
            self._end_observing(has_finished=False)
            self._folder.new_files()
        self.attempt = None
        self._folder.restore()
        if status < 0 and not attempt.early_result:  # it may have held a lock that the import made
            template.kill()
        if (self._scratch / "crash").stat().st_size:
            os.truncate(self._scratch / "crash", 0)
        return attempt

    def _prepare(self, attempt: Attempt, template: TemplateProcess, data: Path | None) -> Train:
        """Put back the files of a run that is resumed, and return the request to train."""
        task, runs = self._task, list(attempt.waiting.values())
        saved = {run.id: self._checkpoints[run.id] for run in runs if run.id in self._checkpoints}
        states = {run_id: fetch() for run_id, fetch in saved.items() if callable(fetch)}
        steps, self._resumer = None, None
        if self._copy:
            with self._observer.lock:
                self._observer.accesses.begin_run(runs[0].id, str(data.parent) if data else "")
        if self._copy and task.resume and task.spec.is_plain:
            earlier = next((one for one in saved.values() if isinstance(one, Resumption)), None)
            self._resumer = Resumer(
                runs[0].id, task, self._copy.folder, self._scratch / "resume", earlier
            )
            if self._resumer.sets:
                log, steps = self._resumer.restore()
                attempt.add_output(log + f"\n{RESUMED}\n".encode())
        attempt.add_output(bytes(template.import_log))  # a script would print this each time
        template.on_output = attempt.add_output
        self._is_told, self._told = False, list[psutil.Process]()
        return Train(task.model, data, runs, states, steps)

    def _follow(self, attempt: Attempt, template: TemplateProcess) -> int:
        """Take the child's messages until it has ended, and return its status."""
        self._next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS
        self._next_save = self._save_was_due = time.monotonic() + self._task.checkpoint_seconds
        while not isinstance(
            message := template.receive(time.monotonic() + SECONDS_BETWEEN_CHECKS), Exited
        ):
            self._take(message, attempt, template)
            if attempt.pid:
                self._check(attempt, template)
        if self._told:  # a wrapper's shell may have ended before the script that it started
            psutil.wait_procs(self._told, max((attempt.deadline or 0) - time.monotonic(), 0))
        return message.status

    def _take(self, message: Any, attempt: Attempt, template: TemplateProcess) -> None:
        match message:
            case Started(run_ids, device, pid):
                self._janitor.watch(*self._groups(template.pid, pid))
                attempt.pid, attempt.training, attempt.device = pid, run_ids, device
                attempt.began, timeout = time.monotonic(), self._task.timeout
                if timeout and not self._is_told:
                    attempt.deadline = attempt.began + timeout * len(run_ids)
                self._emit(message)
            case Step(run_id, row):
                attempt.steps[run_id].setdefault(row["step"], {}).update(row)
            case Checkpoint():
                self._emit(replace(message, inputs=self._inputs_so_far()))
            case Stop():  # the run has had its own SIGTERM
                self.must_stop = self._is_told = True
                attempt.deadline = time.monotonic() + self._task.grace_seconds
            case Outcome() if self._is_told:
                template.acknowledge()
            case Outcome() if len(attempt.waiting) == 1:
                attempt.last = message
            case Outcome():
                template.read_output()
                self._finish(message, attempt, 0)
                attempt.training, attempt.deadline, attempt.log = (), None, RunLog()
                attempt.log.add(bytes(template.import_log))
                template.acknowledge()
            case _ if message:
                self._emit(message)

    def _check(self, attempt: Attempt, template: TemplateProcess) -> None:
        """Do what is due: end the run, tell it to stop, save its files, or read them."""
        now = time.monotonic()
        if attempt.early_result or (self._is_told and now >= (attempt.deadline or 0)):
            template.signal(attempt.pid, signal.SIGKILL)
        elif self.must_stop and not (self._is_told or attempt.last):
            until = now + SECONDS_TO_AWAIT_REST
            while not self._save(attempt, is_urgent=True) and time.monotonic() < until:
                time.sleep(0.02)
            self._is_told, self._told = True, attempt.tell_to_stop()
            attempt.deadline = time.monotonic() + self._task.grace_seconds
        elif attempt.deadline and now >= attempt.deadline:
            # SIGABRT has the process say where it is.
            template.signal(attempt.pid, signal.SIGKILL if attempt.timeout else signal.SIGABRT)
            attempt.timeout, attempt.deadline = self._task.timeout, now + SECONDS_TO_REPORT_A_HANG
        elif self._resumer and now >= self._next_save and not self._is_told:
            if self._save(attempt):
                self._next_save = self._save_was_due = time.monotonic() + max(
                    self._task.checkpoint_seconds, SECONDS_BETWEEN_CHECKS
                )
            else:
                self._next_save = now + SECONDS_BETWEEN_CHECKS + 5 * (time.monotonic() - now)
            if self._resumer.blocker and now - self._save_was_due > SECONDS_UNTIL_BLOCKER_IS_NAMED:
                self._emit(
                    Notice(
                        f"warning: runs cannot be saved while {self._resumer.blocker} "
                        "is open for writing. Name only the checkpoint's files in `resume`."
                    )
                )
        elif self._task.spec.command and now >= self._next_look:
            with suppress(FileNotFoundError):
                attempt.look_at_files(self._files(self._written_so_far()))
            pause = (time.monotonic() - now) / LOOKS_SHARE_OF_TIME
            self._next_look = time.monotonic() + max(SECONDS_BETWEEN_LOOKS, pause)

    def _end_processes(self, attempt: Attempt, template: TemplateProcess) -> None:
        """End what the run has left running, such as its DataLoader workers and pools."""
        if attempt.pid and not self._task.is_attached:
            template.signal(attempt.pid, signal.SIGKILL)
        self._janitor.watch(*self._groups(template.pid))
        if self._copy and self._observer.accesses.run.has_detached:
            self._observer.end_strays(but=template.pid)

    def _was_told(self, attempt: Attempt, template: TemplateProcess) -> bool:
        """Whether SIGTERM came before the run's end, from us or from anyone else."""
        if self._is_told or not self._copy:
            return self._is_told and not attempt.last
        seen = self._observer.accesses.run
        if seen.has_detached and not attempt.early_result and template.is_alive:
            seconds = SIGTERM_SHARE_OF_TIME * (time.monotonic() - attempt.began)
            message = template.receive(time.monotonic() + min(seconds, MAX_SECONDS_FOR_SIGTERM))
            self.must_stop |= isinstance(message, Stop)
        return attempt.pid in seen.told or (self.must_stop and seen.has_detached)

    def _save(self, attempt: Attempt, is_urgent: bool = False, has_ended: bool = False) -> bool:
        """Send the files to resume from, if they have changed. Return False to be called again."""
        if not (resumer := self._resumer):
            return True
        (run_id,) = attempt.waiting

        def history() -> tuple[bytes, list[dict[str, float]]]:
            steps = [row for _, row in sorted(attempt.steps[run_id].items())]
            return self._in_users_terms(bytes(attempt.log)).encode(), steps

        seconds, before = resumer.seconds_before + time.monotonic() - attempt.began, resumer.sets
        try:
            taken = resumer.save(
                self._written_so_far,
                None if has_ended else attempt.pid,
                history,
                seconds,
                is_urgent,
            )
        except FileNotFoundError:
            return False
        except OSError as error:
            self._emit(
                Notice(f"warning: a run's files to resume from cannot be copied: {error.strerror}.")
            )
            return True
        if taken and resumer.sets is not before:
            for event in taken[0]:
                self._emit(event)
            self._emit(Saved(run_id, resumer.sets, self._inputs_so_far() or Inputs(), taken[1]))
        return bool(taken)

    def _save_at_end(self, attempt: Attempt, status: int) -> None:
        """A run that a signal has ended in mid-write keeps the set before."""
        is_in_time = attempt.told_at and time.monotonic() < (attempt.deadline or 0)
        signalled = attempt.told_at if is_in_time else time.time()
        if self._resumer and not (
            status < 0 and self._resumer.was_writing_at(signalled, self._written_so_far())
        ):
            self._save(attempt, has_ended=True)

    def _outcome(self, attempt: Attempt, status: int) -> Outcome:
        """Make the outcome of a command, or of a run whose process has ended without one."""
        result = attempt.early_result
        if (
            self._task.spec.command
            and attempt.pid
            and not result
            and status >= 0
            and not attempt.timeout
        ):
            if status:
                result = Result(
                    "failed",
                    error=explain_exit(status, self._in_users_terms(attempt.log.tail(2**14))),
                )
            else:
                result, warnings = attempt.result_of_command(self._files(self._written_so_far()))
                for warning in warnings:
                    self._emit(Notice(f"warning: {self._in_users_terms(warning)}"))
        if not result:
            report = (self._scratch / "crash").read_text(errors="replace")
            result = Result("failed", error=explain_death(status, report, attempt.timeout))
        run_id, (device, host) = (
            next(iter([*attempt.training, *attempt.waiting])),
            describe_machine(None),
        )
        seconds = time.monotonic() - attempt.began
        return Outcome(
            run_id, result, seconds, attempt.device or device, host, timeout=attempt.timeout
        )

    def _finish(self, outcome: Outcome, attempt: Attempt, status: int) -> None:
        """Emit a run's files, and then its outcome with all else that it has left."""
        run, result, resumer = attempt.waiting[outcome.run_id], outcome.result, self._resumer
        fallback = (
            resumer.fallback()
            if resumer and result.status == "failed" and not outcome.timeout
            else None
        )
        if result.status == "failed" and not fallback:
            self._save_at_end(attempt, status)
        seen = self._end_observing(has_finished=result.status != "failed")
        written = self._folder.new_files()
        if fallback:
            self._emit(
                Notice(f"Run {run.id} failed from its checkpoint, and tries the state before.")
            )
            self._checkpoints[run.id] = fallback
            return
        del attempt.waiting[run.id]

        result = self._with_findings(result, seen)
        if result.status == "failed" and run.wants_curve:
            result = attempt.with_curve_so_far(result, run)
        libraries = list(self._task.libraries)
        if self._copy:
            keys = [key.partition(":") for key in seen.inputs.fingerprints]
            libraries = sorted(name for kind, _, name in keys if kind == LIBRARY)
        self._emit(
            replace(
                outcome,
                result=result,
                seconds=outcome.seconds + (resumer.seconds_before if resumer else 0),
                versions=describe_versions(*libraries),
                log=self._in_users_terms(bytes(attempt.log)),
                inputs=seen.inputs,
                writes=seen.writes,
                cpus=self._task.cpus,
                unkept=self._send_files(run, written),
                resumes=resumer.resumes if resumer else 0,
            )
        )

    def _with_findings(self, result: Result, seen: Findings) -> Result:
        if seen.faults:
            result = Result("failed", error=" ".join(seen.faults[:3]))
        if result.status == "failed" and (causes := [*seen.causes, *seen.remarks]):
            result = replace(result, error=f"{result.error} ({causes[0]})")
        elif seen.remarks and not self._has_remarked:
            self._has_remarked = True
            self._emit(Notice(f"warning: {seen.remarks[0]}"))
        return replace(result, error=result.error and self._in_users_terms(result.error))

    def _send_files(self, run: Run[Any], written: Stamps) -> list[str]:
        """Emit the files to keep, and return the names of those that `keep` leaves out."""
        if not self._copy:
            return []
        unkept, files = [], self._resumer.earlier_metric_files() if self._resumer else {}
        for path, (mode, _, _) in sorted(written.items()):
            if not is_copy(path):
                continue
            if not run.keeps(name := name_in_folder(path, self._copy.folder)):
                unkept.append(name)
            elif stat.S_ISREG(mode):
                files[name] = Path(path)
            else:
                self._emit(
                    Notice(f"warning: {name} is not kept, as it is a link or no regular file.")
                )
        for name, file in files.items():
            may_move = self._task.spec.is_plain and self._folder.is_new(str(file))
            for event in send_file(RunFile(run.id, name, b""), file, self._task.handover, may_move):
                self._emit(event)
        return unkept

    def _written_so_far(self) -> Stamps:
        found = self._folder.files_so_far().items()
        with self._observer.lock:
            is_supplied = self._observer.accesses.is_supplied
            return {path: stamp for path, stamp in found if is_copy(path) and not is_supplied(path)}

    def _files(self, written: Stamps) -> Files:
        assert self._copy
        paths = {name_in_folder(path, self._copy.folder): Path(path) for path in written}
        paths |= self._resumer.earlier_metric_files() if self._resumer else {}
        sizes = {name: path.stat().st_size for name, path in paths.items()}
        return Files(sizes, lambda name: paths[name].read_bytes())

    def _inputs_so_far(self) -> Inputs | None:
        with self._observer.lock:
            return self._observer.accesses.inputs_so_far() if self._copy else None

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
        self._folder.remember_start()
        return template

    def _groups(self, *pids: int) -> Sequence[int]:
        return () if self._task.is_attached else pids

    def _in_users_terms(self, given: str | bytes) -> str:
        text = given if isinstance(given, str) else given.decode(errors="replace")
        return self._redactor.redact_text(self._copy.in_users_terms(text) if self._copy else text)


def _environment_of_runs(task: Task, inherited: Mapping[str, str], port: int) -> dict[str, str]:
    return {
        **inherited,
        **dict.fromkeys(THREAD_POOLS, str(task.cpus)),
        **({} if task.gpu_fraction else {"CUDA_VISIBLE_DEVICES": ""}),
        **dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), str(port)),  # PyTorch's, and torchrun's
        "PYTHONHASHSEED": "0",
        "PYTHONIOENCODING": "utf-8",
    }
