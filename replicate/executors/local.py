"""The local executor: worker processes on this machine, which start at once and need no Ray."""

import math
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from replicate.executors.backlog import Backlog, Batch
from replicate.executors.base import Executor, worker_environment
from replicate.executors.cleanup import end_sessions
from trainables.processes import start_child
from trainables.worker.messages import Pack, Stop

LAST_WORDS_BYTES = 2**12
REPORT_SECONDS = 0.1  # for how long a worker may hold back a finished run


class _WorkerProcess:
    """One worker, in a session of its own, so that a terminal's Ctrl-C reaches only the driver."""

    def __init__(self, environment: Mapping[str, str], folder: Path) -> None:
        self._output = TemporaryFile(dir=folder)  # noqa: SIM115
        self.process, self._connection = start_child(
            "trainables.worker.worker",
            environment,
            folder,
            self._output.fileno(),
            start_new_session=True,
        )

    def train(self, pack: Pack, backlog: Backlog) -> bool:
        """Return whether the process has survived."""
        try:
            self._connection.send(pack)
            while not backlog.deliver(pack.number, self._connection.recv()):
                pass
        except (EOFError, OSError):  # the latter also if it died in mid-message
            status = self.process.wait()
            self._output.seek(max(0, self._output.seek(0, 2) - LAST_WORDS_BYTES))
            last_words = self._output.read().decode(errors="replace")
            backlog.recover(pack.number, f"{last_words}The worker ended with status {status}.")
            return False
        return True


class LocalExecutor(Executor):
    """Feeds each worker from a thread, so that none waits while the driver writes tables."""

    def start(self) -> None:
        self._environment, self._gpu_fraction = worker_environment(self._folder), 0.0
        self._workers: dict[int, _WorkerProcess] = {}  # by slot
        self._threads: list[threading.Thread] = []
        self._lock, self._is_closed = threading.Lock(), False

    def _submit(self, batch: Batch) -> None:
        while self._threads:
            self._threads.pop().join()
        if batch.schedule.gpu_fraction != self._gpu_fraction:  # which is fixed for a process
            self._gpu_fraction = batch.schedule.gpu_fraction
            self._kill_workers()
        backlog = self._backlog = Backlog(batch, self._receive)
        for slot in range(batch.schedule.workers):
            self._threads.append(self._in_thread(partial(self._feed, slot, backlog)))

    def _tell_workers_to_stop(self) -> None:
        with self._lock:
            self._backlog.is_stopped = self._is_closed = True
            for worker in self._workers.values():
                worker.process.terminate()
        self._in_thread(self._await_workers)

    def _await_workers(self) -> None:
        for thread in self._threads:
            thread.join()
        self._receive([Stop()])

    def _feed(self, slot: int, backlog: Backlog) -> None:
        while pack := backlog.take(lambda content: partial(bytes, content), REPORT_SECONDS):
            with self._lock:
                if self._is_closed:
                    return
                if slot not in self._workers:
                    self._start_worker(slot)
                worker = self._workers[slot]
            if not worker.train(pack, backlog):
                with self._lock:
                    self._workers.pop(slot, None)
                    self._janitor.watch(*(one.process.pid for one in self._workers.values()))

    def _start_worker(self, slot: int) -> None:
        cards, count = self.hardware.card_ids, math.ceil(self._gpu_fraction)
        own = [cards[(slot * count + offset) % len(cards)] for offset in range(count)]
        environment = self._environment | {"CUDA_VISIBLE_DEVICES": ",".join(own)}
        self._workers[slot] = _WorkerProcess(environment, self._folder)
        self._janitor.watch(*(worker.process.pid for worker in self._workers.values()))

    def _end_workers(self, is_finished: bool) -> None:
        with self._lock:
            self._is_closed = True
            self._kill_workers()

    def _kill_workers(self) -> None:
        end_sessions({worker.process.pid for worker in self._workers.values()})
        while self._workers:
            self._workers.popitem()[1].process.wait()
