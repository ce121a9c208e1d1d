"""The driver's side of the engine.

Ray runs in a child process with a session of its own. So its chatter goes to a log, its signal
handlers and environment variables never touch the caller, and all that it starts can be ended.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from urllib.parse import urlsplit

from replicate.engine.cleanup import clean_up
from replicate.engine.environment import engine_environment, temporary_root
from replicate.packing import Pack
from replicate.resources import Resources
from trainables.contract import DataInfo, Model
from trainables.errors import InputError
from trainables.execution import Outcome

LOG_LINES_SHOWN = 15


class EngineError(Exception):
    """Ray stopped before every run had an outcome."""


@dataclass(frozen=True)
class Job:
    model: Model[Any, Any]
    data: DataInfo
    packs: Sequence[Pack]
    resources: Resources


class Engine:
    def __init__(self, job: Job) -> None:
        self._job = job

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
                env=engine_environment(os.environ, self._folder, self._job.resources),
                start_new_session=True,
            )
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        clean_up(self._process.pid, self._folder)
        self._connection.close()
        self._process.communicate()

    def outcomes(self) -> Iterator[list[Outcome]]:
        """Yield outcomes as they arrive, until every run has one."""
        awaited = sum(len(pack.runs) for pack in self._job.packs)
        try:
            self._connection.send(self._job)
            while awaited:
                outcomes = self._connection.recv()
                awaited -= len(outcomes)
                yield outcomes
        except (EOFError, ConnectionError) as error:
            log = self._log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
            raise EngineError(
                "\n".join([f"Ray stopped with {awaited} runs to go. Its last words:", *log])
            ) from error


def check_reachable(address: str) -> None:
    """Ray retries a dead address for minutes, so knock first."""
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
