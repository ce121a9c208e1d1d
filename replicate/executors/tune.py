"""The Tune executor, on the driver's side.

Ray runs under a child process with a session of its own, the engine. So Ray's output goes to a log,
its signal handlers and variables never touch the caller, and all that it starts can be ended.
"""

import logging
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_state_path

from replicate.executors.backlog import Batch
from replicate.executors.base import Executor, ExecutorError, worker_environment
from replicate.executors.cleanup import clean_up
from replicate.executors.environment import engine_environment, temporary_root
from replicate.executors.hardware import Hardware
from trainables.errors import InputError
from trainables.processes import start_child
from trainables.worker.messages import Failure, Notice, Stop

LOG_LINES_SHOWN = 15
SECONDS_TO_STOP = 1.5
SECONDS_TO_TIDY_UP = 6
SECONDS_TO_START = 180

log = logging.getLogger(__name__)


class TuneExecutor(Executor):
    """Has Ray Tune train each pack as a trial, on a private Ray or on a cluster."""

    def start(self) -> None:
        is_private = not self._options.address
        self._ray_folder = Path(tempfile.mkdtemp(prefix="wl-", dir=temporary_root()))
        self._log = self._ray_folder / "engine.log"
        with self._log.open("wb") as output:
            self._engine, self._connection = start_child(
                "replicate.executors.engine",
                engine_environment(os.environ, self._ray_folder, is_private),
                self._ray_folder,  # Ray puts its working folder on the workers' import path
                output.fileno(),
                stdin=subprocess.PIPE,  # closes when this process dies, however it dies
                start_new_session=True,
            )
        local = (self.hardware, worker_environment(self._folder)) if is_private else (None, None)
        try:
            self._connection.send((self._options, *local))
            self.hardware = self._await_hardware(SECONDS_TO_START if is_private else None)
        except (EOFError, OSError):
            raise self._stopped("Ray did not start") from None
        self._relaying = self._in_thread(self._relay)

    def _await_hardware(self, seconds: float | None) -> Hardware:
        """Wait until Ray is up. The engine may say meanwhile that it waits for nodes."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while self._connection.poll(deadline and max(deadline - time.monotonic(), 0)):
            if isinstance(message := self._connection.recv(), Hardware):
                return message
            for event in message:
                if isinstance(event, Failure):
                    raise event.error
                if isinstance(event, Notice):
                    log.info(event.text)
        raise TimeoutError

    def _submit(self, batch: Batch) -> None:
        with suppress(OSError):  # `_relay` will say why
            self._connection.send(batch)

    def _tell_workers_to_stop(self) -> None:
        with suppress(OSError):
            self._connection.send(Stop())

    def _relay(self) -> None:
        with suppress(EOFError, OSError):
            while (events := self._connection.recv()) is not None:
                self._receive(events)
            return
        if self._engine.stdin and not self._engine.stdin.closed:
            raise self._stopped("The engine stopped")

    def _end_workers(self, is_finished: bool) -> None:
        try:
            # A cluster outlives the study, so its workers get time to remove their files.
            if is_finished and self._options.address:
                with suppress(OSError):
                    self._connection.send(None)
                self._relaying.join(SECONDS_TO_TIDY_UP)
        finally:
            # Closing its input makes the engine clean up, where a second Ctrl-C cannot reach.
            with suppress(subprocess.TimeoutExpired):
                self._engine.communicate(timeout=SECONDS_TO_STOP)
            clean_up(self._engine.pid, self._ray_folder)
            self._engine.wait()

    def _stopped(self, heading: str) -> ExecutorError:
        """Copy the logs out of the temporary folder, and make an error that says where they are."""
        kept = user_state_path("wordlearn-replicate") / "ray-logs" / self._ray_folder.name
        try:
            kept.mkdir(mode=0o700, parents=True, exist_ok=True)
            for file in [self._log, *self._ray_folder.glob("session_latest/logs/*.*")]:
                shutil.copy(file, kept)
            logs = f"Its logs are kept in {kept}."
        except OSError as error:
            logs = f"Its logs could not be kept: {error.strerror}."
        last_words = self._log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        return ExecutorError("\n".join([f"{heading}. {logs}", *last_words]))


def check_reachable(address: str) -> None:
    """Refuse an address where nothing answers. Ray would retry it for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except ValueError:
        raise InputError(f"--address takes HOST:PORT or auto; got {address!r}.") from None
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}.") from error
