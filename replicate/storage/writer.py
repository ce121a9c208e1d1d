"""Writes to the store, and keeps on this machine whatever the store has not taken yet.

What is bound for S3 goes to disk first, and is sent by a thread. So a server that hangs neither
stalls the study nor holds up an interrupt.
"""

import hashlib
import json
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from platformdirs import user_state_path

from replicate.storage.input_lists import InputList
from replicate.storage.places import LocalPlace
from replicate.storage.record import Record
from replicate.storage.store import Files, Store, encode_logs, encode_records
from trainables.errors import InputError
from trainables.files import is_draft, link_whole, write_whole

RETRY_SECONDS = 2
POLL_SECONDS = 0.02
FILES_PER_SECOND_OF_INTERVAL = 100  # so that an hour leaves some hundreds of files
MAX_FLUSH_SECONDS = 30
MAX_LOG_BYTES_WAITING = 64 * 2**20

T = TypeVar("T")

log = logging.getLogger(__name__)


class StoreOutageError(OSError):
    """The store stayed unwritable for longer than the user would wait."""


def unsent_folder(store: Store) -> Path:
    """Name this machine's folder for a store, after its location and its id."""
    location = hashlib.sha256(str(store.root.absolute()).encode()).hexdigest()[:16]
    return user_state_path("wordlearn-replicate") / "unsent" / f"{location}-{store.id}"


def find_unsent(store: Store) -> dict[str, Path]:
    """Find the files that wait for a store, also from before it moved, with its records last."""
    folder = unsent_folder(store)
    patterns = [f"{folder.name.partition('-')[0]}*", f"*-{store.id or '?'}"]
    folders = {match for pattern in patterns for match in folder.parent.glob(pattern)}
    found = {
        path.relative_to(folder).as_posix(): path
        for folder in sorted(folders)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not is_draft(path)
    }
    return dict(
        sorted(
            found.items(),
            key=lambda item: (item[0].startswith("runs/"), item[0].endswith(".resume.json")),
        )
    )


@dataclass(eq=False)
class _Parcel:
    """A file that the store has not taken yet."""

    file: Path
    content: bytes | None = None  # in memory only if this machine's disk is full too


class Writer:
    """The only way by which a command that computes runs writes to the store.

    Files reach the store in the order in which they were given, so a record never refers to a file
    that is missing. Records are written in batches, whose interval grows with the number of files.
    """

    def __init__(self, store: Store, patience_seconds: float) -> None:
        self._store, self._patience, self._folder = store, patience_seconds, unsent_folder(store)
        self._is_local = isinstance(store.root, LocalPlace)
        self._unsent = {key: _Parcel(file) for key, file in find_unsent(store).items()}
        self._chores: deque[Callable[[], None]] = deque()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._down_since: float | None = None
        self._cause = ""
        self._unreadable: OSError | None = None
        self._files, self._next_flush = 0, 0.0
        self._start_batch()

    def __enter__(self) -> Self:
        threading.Thread(target=self._send_until_closed, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    @property
    def is_empty(self) -> bool:
        return not self._unsent and not self._chores

    def put(self, key: str, content: bytes) -> None:
        if self._is_local and not self._unsent and self._try(key, content):
            return
        with self._lock:
            self._unsent.pop(key, None)  # so that it stays behind the files that it names
            try:
                write_whole(self._folder / key, content)
                self._unsent[key] = _Parcel(self._folder / key)
            except OSError:
                self._unsent[key] = _Parcel(self._folder / key, content)

    def put_file(self, key: str, path: Path) -> None:
        """Move a file of any size. If no disk takes it, raise OSError and leave it where it is."""
        if not (self._is_local and not self._unsent and self._try(key, path)):
            link_whole(path, self._folder / key)
            with self._lock:
                self._unsent[key] = _Parcel(self._folder / key)
        path.unlink()

    def delete(self, key: str) -> None:
        """Delete a file once all before is sent. One that still waits is not sent at all."""
        with self._lock, suppress(OSError):
            if parcel := self._unsent.pop(key, None):
                parcel.file.unlink()
        self.attempt(partial(self._store.file(key).delete, prune=key.count("/") > 1))

    @property
    def has_unsent_checkpoints(self) -> bool:
        return any(key.startswith("checkpoints/") for key in list(self._unsent))

    def put_all(self, files: Files) -> None:
        for key, content in files.items():
            self.put(key, content)

    def add_log(self, run_id: str, text: str) -> str:
        """Add a log to the next batch, and return the key of the file that will hold it."""
        self._logs[run_id] = text
        self._log_bytes += len(text)
        return f"logs/{self._batch}.parquet"

    def add_input_list(self, inputs: InputList) -> None:
        self._lists[inputs.id] = asdict(inputs)

    def add_record(self, record: Record) -> None:
        self._records.append(record)

    def is_flush_due(self) -> bool:
        return time.monotonic() >= self._next_flush or self._log_bytes > MAX_LOG_BYTES_WAITING

    def flush(self) -> None:
        """Write what the batch's records refer to, and then the records."""
        if self._lists:
            self.put(f"inputs/{self._batch}.json", json.dumps(self._lists).encode())
        if self._logs:
            self.put(f"logs/{self._batch}.parquet", encode_logs(self._logs))
        if self._records:
            self.put(*encode_records(self._records))
            self._start_batch()
            self._files += 1
            interval = min(0.5 + self._files / FILES_PER_SECOND_OF_INTERVAL, MAX_FLUSH_SECONDS)
            self._next_flush = time.monotonic() + interval

    def attempt(self, chore: Callable[[], None]) -> None:
        """Do a chore once all before it is sent. It may fail: a later command does it again."""
        if self._is_local and self.is_empty:
            with suppress(OSError):
                chore()
        else:
            self._chores.append(chore)

    def check_patience(self) -> None:
        if error := self._unreadable:
            raise StoreOutageError(
                f"cannot read {error.filename}, which waits for the store: {error.strerror}. Make "
                "it readable, or remove it, and run the same command."
            )
        since = self._down_since
        if since is not None and self._unsent and time.monotonic() - since >= self._patience:
            raise StoreOutageError(self.describe_unsent())

    def settle(self, seconds: float = float("inf")) -> bool:
        """Wait until all is sent, and say whether it was."""
        deadline = time.monotonic() + seconds
        while not self.is_empty and time.monotonic() < deadline:
            self.check_patience()
            time.sleep(POLL_SECONDS)
        return not self._unsent

    def retry_during_outage(self, action: Callable[[], T]) -> T:
        """Do an action that reads, or writes what can be rebuilt."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return action()
            except OSError as error:
                if not isinstance(error, ConnectionError) or time.monotonic() >= deadline:
                    raise StoreOutageError(
                        f"{str(error).rstrip('.')}. The finished runs are stored. Once the store "
                        "takes writes, run the same command."
                    ) from error
                time.sleep(RETRY_SECONDS)

    def describe_unsent(self) -> str:
        in_memory = [parcel.content is not None for parcel in list(self._unsent.values())]
        message = f"{self._cause or 'the store has not answered.'} "
        if not all(in_memory):
            message += f"Finished runs that the store lacks are kept in {self._folder}. "
        if any(in_memory):
            message += "The latest could not be kept on this machine, and will be computed again. "
        return message + "Once the store takes writes, run the same command on this machine."

    def _start_batch(self) -> None:
        self._batch, self._log_bytes = uuid.uuid4().hex[:16], 0
        self._records: list[Record] = []
        self._logs: dict[str, str] = {}
        self._lists: dict[str, Any] = {}

    def _send_until_closed(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            pause = 0
            if self._unsent:
                pause = 0 if self._send_oldest() else RETRY_SECONDS
            elif self._chores:
                with suppress(OSError, InputError):
                    self._chores[0]()
                self._chores.popleft()
            else:
                pause = POLL_SECONDS

    def _send_oldest(self) -> bool:
        with self._lock:
            if not self._unsent:
                return True
            key, parcel = next(iter(self._unsent.items()))
        content: bytes | Path | None = parcel.content
        try:
            if content is None:
                parcel.file.open("rb").close()
                content = parcel.file
        except FileNotFoundError:  # another command has sent it
            pass
        except OSError as error:
            self._unreadable = OSError(error.errno, error.strerror, str(parcel.file))
            return False
        if content is not None and not self._try(key, content):
            return False
        with self._lock:
            if self._unsent.get(key) is parcel:  # and not a newer checkpoint
                with suppress(OSError):
                    parcel.file.unlink()
                if self._down_since is not None and len(self._unsent) == 1:
                    log.info("The store is back, and has every finished run.")
                del self._unsent[key]
            self._down_since = self._down_since if self._unsent else None
        return True

    def _try(self, key: str, content: bytes | Path) -> bool:
        began = time.monotonic()
        try:
            if isinstance(content, Path):
                self._store.file(key).write_from(content)
            else:
                self._store.file(key).write(content)
        except Exception as error:  # whatever it is, the results must not go with it
            reason = getattr(error, "strerror", None)
            self._cause = f"cannot write to {self._store.root}: {reason}." if reason else str(error)
            if self._down_since is None:
                log.warning(
                    f"{self._cause} Keeping results here, and retrying for {self._patience:g} s."
                )
                self._down_since = began
            return False
        if self._down_since is not None:
            self._down_since = time.monotonic()  # progress renews the patience
        return True
