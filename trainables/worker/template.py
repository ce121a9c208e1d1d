"""The template process: imports a model once, and forks a child for each run.

Each child starts from the state that the import left, and all that it changes ends with it. The
template is a new interpreter, because a worker has threads and cannot be forked.
"""

import atexit
import ctypes
import faulthandler
import gc
import multiprocessing
import os
import pickle
import resource
import signal
import socket
import stat
import sys
import traceback
from contextlib import suppress
from functools import wraps
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any, NoReturn

from trainables.own import program
from trainables.own.code import collect
from trainables.own.code_copy import CodeCopy
from trainables.own.locations import is_copy, is_users
from trainables.reads import tracing
from trainables.reads.observer import be_observed
from trainables.worker import gpu
from trainables.worker.data import open_data
from trainables.worker.execution import Execution, describe_machine
from trainables.worker.failures import debug, explain_exception
from trainables.worker.forking import can_fork
from trainables.worker.messages import Event, Exited, Failure, Ready, Started, Stop, Task, Train
from trainables.worker.random_state import LibraryImports

# What a library imports only at a run's first optimiser or random number, which is slow.
LATE_IMPORTS = {"torch": "torch._dynamo", "numpy": "numpy.random"}


class Template:
    """The model, loaded and not yet run."""

    def __init__(self, task: Task, scratch: Path, address: str) -> None:
        self._task, self._libc, code = task, ctypes.CDLL(None), task.spec.code
        self._copy = CodeCopy(code, scratch / "run") if code else None
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        faulthandler.enable(os.open(scratch / "crash", os.O_WRONLY | os.O_APPEND))

        self._libraries = LibraryImports(self._after_import)
        if self._copy:
            self._check_watched_code(self._copy)
            package, uses_kernel = (
                self._copy.code.module.partition(".")[0],
                task.surroundings.uses_kernel,
            )
            self._tracer = be_observed(scratch, address, uses_kernel, package)
            self._copy.enter()
        if task.gpu_fraction:  # before the import, which may start one of them
            gpu.restrain_other_libraries(task.gpu_fraction)
        if sys.platform == "linux":
            _make_pools_fork()
        if task.spec.command:
            task.spec.command.prepare()
        pickle.loads(task.model)  # which imports a shipped model's module
        self._preload()
        _cache_entry_points()

    def _preload(self) -> None:
        """Import what every run would. The list is fixed by the code, and not by earlier runs."""
        task = self._task
        # A command on a GPU gets a new interpreter, and `rerun` has only one run.
        if (task.spec.kind == "command" and task.gpu_fraction) or task.is_attached:
            return
        shipped = [(name, ()) for name in task.libraries if task.spec.shipped]
        with suppress(Exception):  # then each run meets the error itself
            for module, names in [*shipped, *task.spec.preloads]:
                __import__(module, fromlist=names)
            for library, module in LATE_IMPORTS.items():
                if library in sys.modules and not task.spec.shipped:
                    __import__(module)

    def serve(self, control: Connection) -> None:
        control.send(self._settle())
        if self._can_fork:  # the worker must hear of SIGTERM, and the run may need time to save
            self._on_sigterm = signal.signal(signal.SIGTERM, lambda *_: control.send(Stop()))
        while True:
            request, events = control.recv(), socket.socket(fileno=recv_handle(control))
            events.set_inheritable(False)
            if self._can_fork:
                self._fork(request, control, events)
            else:  # the worker starts another template for the next run
                self._train(request, Connection(events.detach()))

    def _settle(self) -> Ready:
        """Note what a child must be given back, or cannot share."""
        has_open_files = len(_file_offsets()) > 1  # beside the crash report
        self._files = program.open_files() if has_open_files else []
        self._flush()
        self._offsets, self._folder, self._can_fork = _file_offsets(), Path.cwd(), can_fork()
        gc.freeze()  # so that a child's collections copy no pages
        self._libraries.adopt_unseeded(_module_values())
        return Ready(self._can_fork)

    def _fork(self, request: Train, control: Connection, events: socket.socket) -> None:
        if not (pid := os.fork()):
            try:
                if not self._task.is_attached:
                    os.setpgid(0, 0)
                signal.signal(signal.SIGTERM, self._on_sigterm)
                control.close()
                atexit._clear()  # the import's handlers are the template's
                self._train(request, Connection(events.detach()))
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with events, suppress(OSError):
            events.shutdown(socket.SHUT_WR)  # the worker may be waiting in mid-message
        for descriptor, offset in self._offsets.items():
            os.lseek(descriptor, offset, os.SEEK_SET)  # a child shares these with its parent
        control.send(Exited(status))

    def _train(self, request: Train, events: Connection) -> NoReturn:
        """Train the runs, and end this process as a script would end."""
        pid, task, seeds = os.getpid(), self._task, {run.id: run.seed for run in request.runs}

        def send(event: Event) -> None:
            if os.getpid() != pid:  # a fork of the user's has returned from their function
                os._exit(0)
            if isinstance(event, Started):
                self._libraries.seed(seeds[event.run_ids[0]])
            events.send_bytes(pickle.dumps(event))

        try:
            os.chdir(self._folder)  # an earlier run may have removed it
            model, data = pickle.loads(request.model), open_data(request.data)
            device = gpu.claim(task.gpu_fraction)
            if command := task.spec.command:
                send(Started([request.runs[0].id], describe_machine(device)[0]))
                is_resumed, may_fork = request.earlier_steps is not None, device != "cuda"
                command.start(request.runs[0], data, is_resumed, may_fork)
            execution = Execution(model, data, send, device, task.checkpoint_seconds)
            execution.watched, execution.steps_before = task.watched, request.earlier_steps or ()
            execution.checkpoints, execution.explain = request.checkpoints.get, self._explain
            for outcome in execution.outcomes(request.runs):
                self._flush()
                send(outcome)
                if outcome.run_id != request.runs[-1].id:
                    events.recv_bytes()  # the worker has taken this run's log and files
            program.finish_threads_and_exit_handlers()
            self._flush()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def _explain(self, error: BaseException) -> str:
        text = explain_exception(error, self._copy)
        if self._task.debugs:
            debug(error, text, self._copy)
        return text

    def _after_import(self) -> None:
        torch: Any = sys.modules.get("torch")
        is_needed = (
            tracing.KERNEL_VARIABLE not in os.environ and tracing.SOCKET_VARIABLE in os.environ
        )
        if torch and is_needed and not hasattr(torch.save, "is_watched"):
            torch.save = self._noting_target(torch.save)  # it writes from C++, unseen

    def _noting_target(self, save: Any) -> Any:
        @wraps(save)
        def watched(obj: Any, f: Any, *rest: Any, **options: Any) -> Any:
            self._tracer.report(tracing.CREATE, f)
            return save(obj, f, *rest, **options)

        watched.is_watched = True  # type: ignore[attr-defined]
        return watched

    def _check_watched_code(self, copy: CodeCopy) -> None:
        code = copy.code
        if self._task.software and code.watched:
            here = collect(copy.folder, code.module, code.attribute, code.included, code.watched)
            if here.digest != code.digest:
                raise ImportError(f"its copy of {' or '.join(code.watched)} differs")

    def _flush(self) -> None:
        program.flush(self._files)
        self._libc.fflush(None)


def _make_pools_fork() -> None:
    """From Python 3.14 on, a pool's workers would import the module anew, and draw other data.

    `set_start_method` would make a user's own call of it fail.
    """
    default: Any = multiprocessing.context._default_context
    default._default_context = multiprocessing.get_context("fork")


def _cache_entry_points() -> None:
    """Scan the installed packages' entry points once. scikit-learn would do so in every run."""
    if metadata := sys.modules.get("importlib.metadata"):
        scan, path, found = metadata.entry_points, list(sys.path), metadata.entry_points()

        @wraps(scan)
        def entry_points(**filters: Any) -> Any:
            return found.select(**filters) if filters and sys.path == path else scan(**filters)

        metadata.entry_points = entry_points  # type: ignore[attr-defined]


def _descriptors() -> dict[int, os.stat_result]:
    found = {}
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            found[descriptor] = os.fstat(descriptor)
    return found


def _file_offsets() -> dict[int, int]:
    files = [key for key, found in _descriptors().items() if stat.S_ISREG(found.st_mode)]
    return {key: os.lseek(key, 0, os.SEEK_CUR) for key in files if key > 2}


def _module_values() -> list[Any]:
    """List what the variables of the user's modules hold."""
    values = []
    for module in list(sys.modules.values()):
        variables = vars(module) if type(module) is type(sys) else {}
        file = variables.get("__file__")
        if isinstance(file, str) and (is_copy(file) or is_users(file)):
            values += [value for name, value in variables.items() if not name.startswith("__")]
    return values


def _reset_signals() -> None:
    """Undo what the worker blocked or ignored, as Ray does with SIGINT."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python's own
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def main(control: Connection) -> None:
    _reset_signals()
    try:
        template = Template(*control.recv())
    except BaseException as error:
        cause = f"it cannot import the model ({type(error).__name__}: {error})"
        control.send(Failure(ImportError(cause)))
        return
    with suppress(EOFError, KeyboardInterrupt):
        template.serve(control)
