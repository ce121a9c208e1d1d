"""Trains packs on this machine's cores at once, while Ray is not up or not worth starting."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from multiprocessing import Pipe

from replicate.engine.backlog import Backlog
from trainables.worker.worker import Assignment, WorkerSetup

LAST_WORDS_BYTES = 2**12


class _Process:
    """The process of a worker for one source of runs."""

    def __init__(self, setup: WorkerSetup, environment: Mapping[str, str]) -> None:
        self._unsent: list[WorkerSetup] = [setup]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", "trainables.worker.local", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=environment,
            )

    def train(self, assignment: Assignment, backlog: Backlog) -> bool:
        """Return whether the process has survived."""
        is_done = False
        try:
            for message in [*self._unsent, assignment]:
                self._connection.send(message)
            self._unsent = []
            while not is_done:
                events, is_done = self._connection.recv()
                backlog.deliver(assignment.number, events)
        except (EOFError, OSError):  # the latter also if it died in mid-message
            status = self._process.wait()
            self._log.seek(max(0, self._log.seek(0, 2) - LAST_WORDS_BYTES))
            last_words = self._log.read().decode(errors="replace")
            cause = f"{last_words}The worker ended with status {status}."
            backlog.recover(assignment.number, cause)
        return is_done

    def close(self) -> None:
        self._connection.close()
        self._process.wait()
        self._log.close()


class LocalWorkers:
    """Workers that outlast a batch, so that a search pays for its imports once."""

    def __init__(self, cores: int, sources_kept: int, environment: Mapping[str, str]) -> None:
        self._sources_kept, self._environment = sources_kept, environment
        self._threads = ThreadPoolExecutor(cores)
        self._slots: list[dict[int, _Process]] = [{} for _ in range(cores)]  # by source
        self._feeding: list[Future[None]] = []
        self._are_retiring = False

    def start(self, backlog: Backlog, source: int, setup: WorkerSetup) -> None:
        self._are_retiring = False
        slots = self._slots[: backlog.packer.workers]
        self._feeding = [
            self._threads.submit(self._feed, slot, backlog, source, setup) for slot in slots
        ]

    def count_busy(self, patience: float | None = 0) -> int:
        """Wait up to `patience` seconds for all to finish, and count those that have not."""
        finished, busy = wait(self._feeding, patience, "FIRST_EXCEPTION")
        for one in finished:
            one.result()
        return len(busy)

    def retire(self) -> None:
        """Have each end after its pack, as Tune takes over its core and its memory."""
        self._are_retiring = True

    def _feed(
        self, slot: dict[int, _Process], backlog: Backlog, source: int, setup: WorkerSetup
    ) -> None:
        while not self._are_retiring and (assignment := backlog.assign(_by_value)):
            process = slot.pop(source, None)
            while len(slot) >= self._sources_kept:
                slot.pop(next(iter(slot))).close()
            process = process or _Process(setup, self._environment)
            if process.train(assignment, backlog):
                slot[source] = process
            else:
                process.close()
        while self._are_retiring and slot:
            slot.popitem()[1].close()


def _by_value(checkpoint: bytes) -> "partial[bytes]":
    return partial(bytes, checkpoint)
