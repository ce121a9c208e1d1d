"""The driver's side of the engine.

The engine is a child process with a session of its own. So Ray's chatter goes to a log, its signal
handlers and environment variables never touch the caller, and all that it starts can be ended.
"""

import logging
import math
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path
from types import TracebackType
from typing import Self
from urllib.parse import urlsplit

from platformdirs import user_state_path

from replicate.engine.cleanup import clean_up
from replicate.engine.environment import engine_environment, temporary_root
from replicate.engine.messages import (
    Batch,
    BatchFinished,
    EngineError,
    Failure,
    Job,
    Progress,
    RayIsUp,
    StartingRay,
)
from replicate.engine.packing import MIN_LINGER_SECONDS
from trainables.errors import InputError
from trainables.own.code_copy import is_users_class
from trainables.worker.events import Checkpoint, Event, Outcome

LOG_LINES_SHOWN = 15
SECONDS_TO_STOP = 1.5
SECONDS_TO_TIDY_UP = 6
POLL_SECONDS = 0.25
SECONDS_FOR_LAST_EVENTS = MIN_LINGER_SECONDS + POLL_SECONDS
SECONDS_TO_START = 180
ATTEMPTS_TO_START = 3

log = logging.getLogger(__name__)


class Engine:
    """A running engine, which takes batches and gives back their events."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __enter__(self) -> Self:
        self._start()
        return self

    def _start(self) -> None:
        self._has_job, self._open_batches = False, 0
        self._ray_deadline: float | None = None  # while a private Ray is starting
        self._folder = Path(tempfile.mkdtemp(prefix="wl-", dir=temporary_root()))
        self._log = self._folder / "engine.log"
        self._connection, theirs = Pipe()
        module = ["-P", "-m", "replicate.engine.main"]
        with theirs, self._log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, *module, str(theirs.fileno()), str(self._folder)],
                stdin=subprocess.PIPE,  # closes when this process dies, however it dies
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=engine_environment(
                    os.environ, self._folder, is_private=bool(self._job.hardware)
                ),
                cwd=self._folder,  # Ray puts its working folder on the workers' import path
                start_new_session=True,
            )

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
        left, checkpointed = {run.id: run for run in batch.runs}, set(batch.checkpointed)
        for attempts_left in reversed(range(ATTEMPTS_TO_START)):
            try:
                for events in self._converse(
                    replace(batch, runs=list(left.values()), checkpointed=checkpointed)
                ):
                    for event in events:
                        if isinstance(event, Outcome):
                            del left[event.run_id]
                        elif isinstance(event, Checkpoint):
                            checkpointed.add(event.run_id)
                    yield events
                return
            except (EOFError, OSError) as error:
                logs = self._keep_logs()
                if not self._ray_deadline or not attempts_left:
                    last_words = self._log.read_text(errors="replace").splitlines()
                    heading = "Ray did not start" if self._ray_deadline else "The engine stopped"
                    lines = [f"{heading}. {logs} Its last words:", *last_words[-LOG_LINES_SHOWN:]]
                    raise EngineError("\n".join(lines)) from error
                log.warning(f"Ray did not start. The study goes on, without it if it can. {logs}")
                self._job = replace(self._job, seconds_worth_tune=math.inf)
                self._stop()
                self._start()

    def _converse(self, batch: Batch) -> Iterator[list[Event]]:
        job, awaited = self._job, len(batch.runs)
        if not self._has_job:
            # A user's class comes first, as the job is made of it.
            classes = (one.code for one in job.subjects if is_users_class(one.model))
            self._connection.send(next(classes, None))
            self._connection.send(job)
            self._has_job = True
        self._connection.send(batch)
        self._open_batches += 1
        while awaited:
            try:
                has_reply = self._connection.poll(POLL_SECONDS)
            except KeyboardInterrupt:  # only here is no message half read, or half stored
                yield from self._last_events()
                raise
            match self._connection.recv() if has_reply else None:
                case StartingRay():
                    self._ray_deadline = time.monotonic() + SECONDS_TO_START
                case RayIsUp():
                    self._ray_deadline = None
                case Progress(events):
                    awaited -= sum(isinstance(event, Outcome) for event in events)
                    yield events
                case BatchFinished():
                    self._open_batches -= 1
                case Failure(EngineError() as error) if job.hardware:
                    raise EngineError(f"{error} {self._keep_logs()}")
                case Failure(error):
                    raise error
                case None:
                    yield []
            if awaited and self._ray_deadline and time.monotonic() > self._ray_deadline:
                raise TimeoutError

    def _last_events(self) -> Iterator[list[Event]]:
        """Wait for the results that workers hold back, to send several at once."""
        deadline = time.monotonic() + SECONDS_FOR_LAST_EVENTS
        with suppress(EOFError, OSError):
            while (left := deadline - time.monotonic()) > 0 and self._connection.poll(left):
                if isinstance(reply := self._connection.recv(), Progress):
                    yield reply.events

    def _keep_logs(self) -> str:
        """Copy the logs out of the temporary folder, and say where they are."""
        kept = user_state_path("wordlearn-replicate") / "ray-logs" / self._folder.name
        try:
            kept.mkdir(mode=0o700, parents=True, exist_ok=True)
            for file in [self._log, *self._folder.glob("session_latest/logs/*.*")]:
                shutil.copy(file, kept)
        except OSError as error:
            return f"Its logs could not be kept: {error.strerror}."
        return f"Its logs are kept in {kept}."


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
