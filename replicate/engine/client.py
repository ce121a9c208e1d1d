"""The driver's side of the engine.

Ray runs in a child process with a session of its own. So its chatter goes to a log, its signal
handlers and environment variables never touch the caller, and all that it starts can be ended.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from types import TracebackType
from typing import Self
from urllib.parse import urlsplit

from replicate.engine.cleanup import clean_up
from replicate.engine.environment import engine_environment, temporary_root
from replicate.engine.messages import Batch, BatchFinished, EngineError, Failure, Job, Progress
from trainables.errors import InputError
from trainables.worker.events import Event, Outcome

LOG_LINES_SHOWN = 15
SECONDS_TO_STOP = 1.5
SECONDS_TO_TIDY_UP = 6
POLL_SECONDS = 0.25


class Engine:
    """A running Ray, which takes batches and gives back their events."""

    def __init__(self, job: Job) -> None:
        self._job, self._has_job, self._open_batches = job, False, 0

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="wl-", dir=temporary_root()))
        self._log = self._folder / "engine.log"
        self._connection, theirs = Pipe()
        module = ["-P", "-m", "replicate.engine.main"]
        with theirs, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, *module, str(theirs.fileno()), str(self._folder)],
                stdin=subprocess.PIPE,  # closes when this process dies, however it dies
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env=engine_environment(
                    os.environ, self._folder, is_private=bool(self._job.hardware)
                ),
                cwd=self._folder,  # Ray puts its working folder on the workers' import path
                start_new_session=True,
            )
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            if not kind and not self._job.hardware:
                self._let_workers_tidy_up()
        finally:
            self._stop()

    def _let_workers_tidy_up(self) -> None:
        """Wait until the workers have removed their files: a cluster outlives the study."""
        with suppress(EOFError, ConnectionError):
            while self._open_batches and self._connection.poll(SECONDS_TO_TIDY_UP):
                if not isinstance(self._connection.recv(), BatchFinished):
                    return  # the study was stopped early
                self._open_batches -= 1

    def _stop(self) -> None:
        # Closing its input makes the engine clean up, where a second Ctrl-C cannot reach.
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=SECONDS_TO_STOP)
        clean_up(self._process.pid, self._folder)
        self._process.wait()
        self._connection.close()

    def events(self, batch: Batch) -> Iterator[list[Event]]:
        """Yield events as they arrive, and none now and then, until every run has an outcome."""
        awaited = len(batch.runs)
        try:
            if not self._has_job:
                self._connection.send(self._job.code)  # first, as the job may be made of it
                self._connection.send(self._job)
                self._has_job = True
            self._connection.send(batch)
            self._open_batches += 1
            while awaited:
                match self._connection.recv() if self._connection.poll(POLL_SECONDS) else None:
                    case Progress(events):
                        awaited -= sum(isinstance(event, Outcome) for event in events)
                        yield events
                    case BatchFinished():
                        self._open_batches -= 1
                    case Failure(error):
                        raise error
                    case None:
                        yield []
        except (EOFError, ConnectionError) as error:
            log = self._log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
            raise EngineError(
                "\n".join([f"Ray stopped with {awaited} runs to go. Its last words:", *log])
            ) from error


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
