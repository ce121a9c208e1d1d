"""Writes to the store, and keeps on this machine whatever the store cannot take right now."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from platformdirs import user_state_path

from replicate.console import out, warn
from replicate.store import Store
from wordlearn_io.errors import InputError
from wordlearn_io.files import write_whole

RETRY_SECONDS = 2

T = TypeVar("T")


class StoreOutageError(OSError):
    """The store stayed unwritable for longer than the user would wait."""


class Outbox:
    def __init__(self, store: Store, patience_seconds: float) -> None:
        self._store, self._patience = store, patience_seconds
        name = hashlib.sha256(str(store.root.absolute()).encode()).hexdigest()[:16]
        self._folder = user_state_path("wordlearn-replicate") / "unsent" / name
        # In memory only if this machine's disk is full too.
        self._unsent: dict[str, Path | bytes] = {
            path.relative_to(self._folder).as_posix(): path
            for path in sorted(self._folder.rglob("[!.]*"))
            if path.is_file()
        }
        self._down_since: float | None = None
        self._next_try, self._cause = 0.0, ""

    def __len__(self) -> int:
        return len(self._unsent)

    def put(self, key: str, content: bytes) -> None:
        if not self._unsent and self._try(key, content):
            return
        self._unsent[key] = content
        with suppress(OSError):
            write_whole(self._folder / key, content)
            self._unsent[key] = self._folder / key

    def retry(self) -> None:
        """Send what waits, if it is time to; raise once the outage has lasted too long."""
        if not self._unsent or time.monotonic() < self._next_try:
            return
        for key, kept in list(self._unsent.items()):
            with suppress(FileNotFoundError):  # another command has sent it
                if not self._try(key, kept if isinstance(kept, bytes) else kept.read_bytes()):
                    if time.monotonic() - (self._down_since or 0) >= self._patience:
                        raise StoreOutageError(self.describe_unsent())
                    return
            del self._unsent[key]
            (self._folder / key).unlink(missing_ok=True)
        if self._down_since:
            out.print("The store is back, and has every finished run.")
            self._down_since = None

    def settle(self) -> None:
        while self._unsent:
            time.sleep(max(self._next_try - time.monotonic(), 0))
            self.retry()

    def patiently(self, write: Callable[[], T]) -> T:
        """For what can be rebuilt from the store, and so needs no keeping."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return write()
            except OSError as error:
                if not isinstance(error, ConnectionError) or time.monotonic() >= deadline:
                    raise StoreOutageError(
                        f"{str(error).rstrip('.')}. The finished runs are stored. Once the store "
                        "takes writes, run the same command."
                    ) from error
                time.sleep(RETRY_SECONDS)

    def describe_unsent(self) -> str:
        message = f"{self._cause} "
        if any(isinstance(kept, Path) for kept in self._unsent.values()):
            message += f"Finished runs that the store lacks are kept in {self._folder}. "
        if any(isinstance(kept, bytes) for kept in self._unsent.values()):
            message += "The latest could not be kept on this machine, and will be computed again. "
        return message + "Once the store takes writes, run the same command on this machine."

    def _try(self, key: str, content: bytes) -> bool:
        try:
            self._store.file(key).write(content)
        except (OSError, InputError) as error:  # such as credentials that have expired
            reason = getattr(error, "strerror", None)
            self._cause = f"cannot write to {self._store.root}: {reason}." if reason else str(error)
            self._next_try = time.monotonic() + RETRY_SECONDS
            if self._down_since is None:
                self._down_since = time.monotonic()
                warn(f"{self._cause} Keeping results here, and retrying for {self._patience:g} s.")
            return False
        return True
