"""The template process: imports a model once, and forks a child for each run.

Each child starts from the state that the import left, and takes all that it changes with it. The
template is a new interpreter, because a Ray worker has threads and cannot be forked.
"""

import atexit
import ctypes
import faulthandler
import gc
import os
import pickle
import resource
import signal
import socket
import stat
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from trainables.own import script_end, tracing
from trainables.own.code import collect
from trainables.own.code_copy import CodeCopy
from trainables.own.locations import is_copy, is_users
from trainables.worker import gpu
from trainables.worker.causes import explain_exception
from trainables.worker.events import Event, Outcome, Refusal, Started
from trainables.worker.execution import Execution
from trainables.worker.generators import LibraryImports
from trainables.worker.shared_data import unpack_data
from trainables.worker.task import Exited, Forked, Preload, Ready, Task, Train

# Once these have computed anything, they wait for threads that a child would lack.
THREADED_LIBRARIES = ("jax", "polars", "tensorflow")


class Template:
    """The model, loaded and not yet run."""

    def __init__(self, task: Task, scratch: Path, data_folder: Path, events: socket.socket) -> None:
        self._task, self._events, self._libc = task, events, ctypes.CDLL(None)
        self._copy = CodeCopy(task.code, scratch / "run") if task.code else None
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        faulthandler.enable(os.open(scratch / "crash", os.O_WRONLY | os.O_APPEND))

        package = task.code.module.partition(".")[0] if task.code else ""
        self._tracer = tracing.Tracer(str(scratch / "journal"), package, str(data_folder))
        self._libraries = LibraryImports(self._after_import)
        if self._copy:
            self._check_watched_code(self._copy)
            os.environ[tracing.JOURNAL_VARIABLE] = str(scratch / "journal")
            self._tracer.start()
            self._copy.enter()
        self._model, self._data = pickle.loads(task.model), unpack_data(data_folder)

    def settle(self) -> Ready:
        """Note what a child must be given back or cannot share, after any import."""
        has_open_files = len(_file_offsets()) > 2  # beside the journal and the crash report
        self._files = _open_files() if has_open_files else []
        self._flush()
        self._offsets = _file_offsets()
        self._can_fork = _can_fork()
        gc.freeze()  # so that a child's collections copy no pages
        values = _module_values()
        self._libraries.adopt_unseeded(values)
        texts = [str(value) for value in values if isinstance(value, str | Path)]
        return Ready([text for text in texts if text.startswith(("/", "~/"))])

    def serve(self, control: Connection) -> None:
        control.send(self.settle())
        while True:
            request = control.recv()
            if isinstance(request, Preload):
                for name in request.modules:
                    with suppress(Exception):  # then the run will meet the error itself
                        import_module(name)
                control.send(self.settle())
            elif self._can_fork:
                self._fork(request, control)
            else:  # the worker starts another template for the next run
                control.send(Forked(os.getpid()))
                self._train(request)

    def _fork(self, request: Train, control: Connection) -> None:
        if not (pid := os.fork()):
            try:
                if not self._task.is_attached:
                    os.setpgid(0, 0)
                control.send(Forked(os.getpid()))
                control.close()
                atexit._clear()  # the import's handlers are the template's
                self._train(request)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)  # its DataLoader workers and pools
        for descriptor, offset in self._offsets.items():
            os.lseek(descriptor, offset, os.SEEK_SET)  # a child shares these with its parent
        control.send(Exited(status))

    def _train(self, request: Train) -> NoReturn:
        """Train the runs, and end this process as a script would end."""
        pid, task = os.getpid(), self._task
        try:
            make = self._model.make_parameters
            runs = [replace(run, parameters=make(run.parameters)) for run in request.runs]
            seeds = {run.id: run.seed for run in runs}

            def send(event: Event) -> None:
                if os.getpid() != pid:  # a fork of the user's has returned from their function
                    os._exit(0)
                if isinstance(event, Started):
                    self._libraries.seed(seeds[event.run_ids[0]])
                content = pickle.dumps(event)
                self._events.sendall(len(content).to_bytes(8) + content)

            device = gpu.claim(task.gpu_fraction)
            execution = Execution(self._model, self._data, send, device, task.checkpoint_seconds)
            execution.checkpoints, execution.explain = request.checkpoints.get, self._explain
            for outcome in execution.outcomes(runs):
                self._hand_over(outcome, send, is_last=outcome.run_id == runs[-1].id)
            script_end.finish_threads_and_exit_handlers()
            self._flush()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def _hand_over(self, outcome: Outcome, send: Any, is_last: bool) -> None:
        self._flush()
        send(outcome)
        if not is_last:  # wait until the worker has taken this run's log and files
            self._events.recv(1)

    def _explain(self, error: BaseException) -> str:
        text = explain_exception(error, self._copy)
        if self._task.debugs:
            from trainables.worker.debugger import debug

            debug(error, text, self._copy)
        return text

    def _after_import(self, name: str) -> None:
        self._tracer.note(tracing.IMPORT, name)
        torch: Any = sys.modules.get("torch")
        if torch and self._copy and not hasattr(torch.save, "is_watched"):
            torch.save = self._noting_target(torch.save)  # it writes from C++, unseen

    def _noting_target(self, save: Any) -> Any:
        @wraps(save)
        def watched(obj: Any, f: Any, *rest: Any, **options: Any) -> Any:
            self._tracer.note_path(tracing.OVERWRITE, f)
            return save(obj, f, *rest, **options)

        watched.is_watched = True  # type: ignore[attr-defined]
        return watched

    def _check_watched_code(self, copy: CodeCopy) -> None:
        code = copy.code
        if self._task.checks_code and code.watched:
            here = collect(copy.folder, code.module, code.attribute, code.included, code.watched)
            if here.digest != code.digest:
                raise ImportError(f"its copy of {' or '.join(code.watched)} differs")

    def _flush(self) -> None:
        script_end.flush(self._files)
        self._libc.fflush(None)


def _descriptors() -> dict[int, os.stat_result]:
    found = {}
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            found[descriptor] = os.fstat(descriptor)
    return found


def _file_offsets() -> dict[int, int]:
    files = [key for key, found in _descriptors().items() if stat.S_ISREG(found.st_mode)]
    return {key: os.lseek(key, 0, os.SEEK_CUR) for key in files if key > 2}


def _open_files() -> list[Any]:
    """Find the files that the import left open, such as a log."""
    gc.unfreeze()
    return script_end.open_files()


def _can_fork() -> bool:
    """Whether a child would work: not once the import has started CUDA, threads or processes."""
    if sys.platform != "linux":
        return False
    # tqdm's monitor only redraws bars.
    threads = [one for one in threading.enumerate() if not type(one).__module__.startswith("tqdm")]
    has_native_threads = len(list(Path("/proc/self/task").iterdir())) > threading.active_count()
    targets = [os.path.realpath(f"/proc/self/fd/{descriptor}") for descriptor in _descriptors()]
    multiprocessing = sys.modules["multiprocessing"]
    return not (
        len(threads) > 1
        or multiprocessing.active_children()
        or (has_native_threads and sys.modules.keys() & THREADED_LIBRARIES)
        or any(target.startswith(("/dev/nvidia", "/dev/dxg", "/dev/kfd")) for target in targets)
    )


def _module_values() -> list[Any]:
    """List what the variables of the user's modules hold."""
    values = []
    for module in list(sys.modules.values()):
        variables = vars(module) if type(module) is type(sys) else {}
        file = variables.get("__file__")
        if isinstance(file, str) and (is_copy(file) or is_users(file)):
            values += [value for name, value in variables.items() if not name.startswith("__")]
    return values


def main(control: Connection, events: socket.socket) -> None:
    for descriptor in (control.fileno(), events.fileno()):
        os.set_inheritable(descriptor, False)
    try:
        template = Template(*control.recv(), events)  # type: ignore[call-arg]
    except BaseException as error:
        control.send(Refusal(f"it cannot import the model ({type(error).__name__}: {error})"))
        return
    with suppress(EOFError, KeyboardInterrupt):
        template.serve(control)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))
    os._exit(0)
