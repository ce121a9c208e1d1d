"""A lock between machines: a file that its holder keeps rewriting.

It only saves work. Two holders at once would compute some runs twice, and corrupt nothing.
"""

import os
import platform
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

import psutil

from trainables.errors import InputError

RENEW_SECONDS = 10
EXPIRY_SECONDS = 45
POLL_SECONDS = 2
SECONDS_TO_RELEASE = 2


@dataclass(frozen=True)
class LockState:
    """A lock's file as it was found."""

    text: str  # the holder's host, process and token, and the time of the renewal
    age: float = field(compare=False)  # in seconds
    tag: str = ""  # by which a server knows this version


class LockFile(Protocol):
    """Where a lease is kept."""

    def look(self) -> LockState | None: ...

    def replace(self, seen: LockState | None, text: str) -> None:
        """Write the file, unless it is known to differ by now from what was seen."""

    def delete(self) -> None: ...


class Lease:
    """The lock in one file."""

    def __init__(self, file: LockFile, is_alone_on_host: bool = False) -> None:
        self._file, self._is_alone_on_host = file, is_alone_on_host
        self._holder = f"{platform.node()} {os.getpid()} {uuid.uuid4()}"
        self._first_seen: dict[str, float] = {}

    @contextmanager
    def hold(self, on_wait: Callable[[], None]) -> Iterator[None]:
        if not self._take():
            on_wait()
            while not self._take_despite_outages():
                time.sleep(POLL_SECONDS)
        released = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(released,), daemon=True)
        keeper.start()
        try:
            yield
        finally:
            released.set()
            keeper.join(SECONDS_TO_RELEASE)  # otherwise it expires

    def is_held(self) -> bool:
        return not self._is_free(self._file.look())

    def _take(self) -> bool:
        """Take or renew the lock. Only reading it back tells, as servers differ in conditions."""
        if not (self._is_ours(seen := self._file.look()) or self._is_free(seen)):
            return False
        self._file.replace(seen, f"{self._holder} {time.time()}")
        return self._is_ours(now := self._file.look()) or self._is_free(now)

    def _take_despite_outages(self) -> bool:
        with suppress(ConnectionError):
            return self._take()
        return False

    def _is_ours(self, seen: LockState | None) -> bool:
        return seen is not None and seen.text.startswith(self._holder)

    def _is_free(self, seen: LockState | None) -> bool:
        if seen is None:
            return True
        host, pid, *_ = [*seen.text.split(), "", ""]
        is_gone = self._is_alone_on_host or (pid.isdigit() and not psutil.pid_exists(int(pid)))
        # A server's clock may be wrong, so the time for which it has not changed counts too.
        watched = time.monotonic() - self._first_seen.setdefault(seen.text, time.monotonic())
        return (host == platform.node() and is_gone) or max(seen.age, watched) > EXPIRY_SECONDS

    def _keep(self, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError, InputError):
                if not self._take():
                    return  # it expired, and is another's now
        with suppress(OSError, InputError):
            if self._is_ours(self._file.look()):
                self._file.delete()
