"""The worker's handle on a template process, and the output of its children."""

import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import send_handle

from trainables.processes import start_child
from trainables.reads.observer import Observer
from trainables.worker.messages import Event, Exited, Ready, Stop, Task, Train


class TemplateProcess:
    """One running template. All that it and its children print goes to `on_output`, in order."""

    def __init__(self, task: Task, observer: Observer, environment: Mapping[str, str]) -> None:
        self.import_log, self._is_attached = bytearray(), task.is_attached
        self.on_output: Callable[[bytes], object] = self.import_log.extend
        # Under `rerun` a function gets the terminal. A command's output is read on its way there.
        has_terminal = task.is_attached and not task.spec.command
        # The writing end stays open here, or the pipe would read as ready once all writers end.
        self._output, self._their_output = os.pipe()
        os.set_blocking(self._output, False)
        self._process, self._control = start_child(
            "trainables.worker.template",
            environment,
            observer.scratch / "run",
            None if has_terminal else self._their_output,
            process_group=None if task.is_attached else 0,
        )
        self.pid = self._process.pid
        self._events: Connection | None = None  # from the child that is training
        self._control.send((replace(task, data=None), observer.scratch, observer.address))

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

    def receive(self, deadline: float | None = None) -> Event | Ready | Exited | Stop | None:
        """Wait for the next message. With a deadline, return None at it or after any output."""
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
            if deadline is not None and (ready or time.monotonic() >= deadline):
                return None

    def read_output(self) -> None:
        with suppress(BlockingIOError):
            output = os.read(self._output, 2**16)  # all that a pipe holds
            if self._is_attached:
                sys.stdout.write(output.decode(errors="replace"))
                sys.stdout.flush()
            self.on_output(output)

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
