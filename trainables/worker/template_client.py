"""The worker's side of a template process: starting it, hearing from it, and ending it."""

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from trainables.own.tracing import JOURNAL_VARIABLE, SITECUSTOMIZE
from trainables.worker.events import Event, Refusal
from trainables.worker.run_log import RunLog
from trainables.worker.task import THREAD_POOLS, Exited, Forked, Preload, Ready, Task, Train

Message = Event | Ready | Forked | Exited

# Outlives a worker that is killed, to end its runs and remove its folder. It is told the process
# groups as they change, and acts when its input closes.
JANITOR = """exec 3<&0
(while read -r line; do groups=$line; done <&3; kill -KILL $groups; rm -rf "$0") &"""


class Janitor:
    """Sees to it that nothing of a worker's runs is left, however the worker ends."""

    def __init__(self, scratch: Path) -> None:
        theirs, self._pipe = os.pipe()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = ["/bin/sh", "-c", JANITOR, str(scratch)]
        subprocess.call(command, stdin=theirs, start_new_session=True, **quiet)  # type: ignore[arg-type]
        os.close(theirs)

    def watch(self, *groups: int) -> None:
        with suppress(OSError):
            os.write(self._pipe, " ".join(f"-{group}" for group in groups).encode() + b"\n")

    def dismiss(self) -> None:
        self.watch()
        os.close(self._pipe)


class TemplateClient:
    """One running template, and the output of its children."""

    def __init__(self, task: Task, scratch: Path, data_folder: Path, import_path: str) -> None:
        self.log, self._is_attached = RunLog(), task.is_attached
        self._control, their_control = Pipe()
        self._events, their_events = socket.socketpair()
        self._output, their_output = os.pipe()
        self._unread = bytearray()
        os.set_blocking(self._output, False)
        self._events.setblocking(False)
        descriptors = [their_control.fileno(), their_events.fileno()]
        output = None if task.is_attached else their_output
        with their_control, their_events:
            self._process = subprocess.Popen(
                [sys.executable, "-Pum", "trainables.worker.template", *map(str, descriptors)],
                stdin=None if task.is_attached else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
                cwd=scratch / "run",
                env=_environment(task, scratch, import_path),
                process_group=None if task.is_attached else 0,
            )
        self._kept_open = their_output  # or the pipe would read as ready for ever once all end
        self.pid = self._process.pid
        self._control.send((task, scratch, data_folder))

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: Preload | Train) -> None:
        self._unread.clear()  # a child that was killed may have left half a message
        with suppress(ConnectionError):  # `receive` will say that it has exited
            self._control.send(request)

    def acknowledge(self) -> None:
        with suppress(ConnectionError):
            self._events.send(b"!")

    def receive(self, deadline: float | None = None) -> Message | None:
        """Wait for the next message, and return None if the deadline comes first."""
        while deadline is None or time.monotonic() < deadline:
            size = int.from_bytes(self._unread[:8])
            if len(self._unread) >= 8 + size:
                event: Event = pickle.loads(memoryview(self._unread)[8 : 8 + size])
                del self._unread[: 8 + size]
                return event
            waiting = select.poll()
            for source in (self._control, self._events, self._output):
                waiting.register(source, select.POLLIN)
            wait = None if deadline is None else 1000 * max(deadline - time.monotonic(), 0)
            ready = {descriptor for descriptor, _ in waiting.poll(wait)}
            if self._output in ready:
                self.read_output()
            # A child's events were sent before its exit was, and so they come first.
            if not self._read_events() and self._control.fileno() in ready:
                return self._read_control()
        return None

    def read_output(self) -> None:
        with suppress(BlockingIOError):
            self.log.add(os.read(self._output, 2**20))  # all that a pipe can hold

    def signal(self, pid: int, number: int) -> None:
        with suppress(OSError):
            (os.kill if self._is_attached else os.killpg)(pid, number)

    def close(self) -> None:
        if self.is_alive or not self._is_attached:
            self.signal(self.pid, signal.SIGKILL)
        self._process.wait()
        self._control.close()
        self._events.close()
        os.close(self._output)
        os.close(self._kept_open)

    def _read_events(self) -> bool:
        try:
            content = self._events.recv(2**18)
        except (BlockingIOError, ConnectionError):
            return False
        self._unread += content
        return bool(content)

    def _read_control(self) -> Ready | Forked | Exited | Refusal:
        try:
            message: Ready | Forked | Exited | Refusal = self._control.recv()
        except (EOFError, ConnectionError):
            return Exited(self._process.wait())
        return message


def _environment(task: Task, scratch: Path, import_path: str) -> dict[str, str]:
    hooks = scratch / "hooks"
    hooks.mkdir(exist_ok=True)
    (hooks / "sitecustomize.py").write_text(SITECUSTOMIZE)
    environment = os.environ | dict.fromkeys(THREAD_POOLS, str(task.cpus))
    for name in (JOURNAL_VARIABLE, "PYTHONBREAKPOINT"):  # the latter is Ray's debugger
        environment.pop(name, None)
    if not task.gpu_fraction:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return environment | {
        "PYTHONHASHSEED": "0",
        "PYTHONIOENCODING": "utf-8",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(hooks), import_path])),
        "TMPDIR": str(scratch / "run" / "tmp"),
    }
