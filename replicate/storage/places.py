"""A file or folder, on disk or on S3."""

import fcntl
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from replicate.storage.lease import Lease, LockState
from trainables.errors import InputError
from trainables.files import link_whole, write_whole


class Place(ABC):
    """A file or a folder, wherever it is."""

    @abstractmethod
    def __truediv__(self, name: str) -> "Place": ...

    @abstractmethod
    def absolute(self) -> "Place": ...

    @abstractmethod
    def read(self) -> bytes | None:
        """Return the file's content, or None if there is no such file."""

    @abstractmethod
    def write(self, content: bytes) -> None:
        """Write the file, which is whole or as before whenever the process dies."""

    @abstractmethod
    def read_to(self, path: Path) -> None:
        """Copy the file to a path on this machine, in bounded memory."""

    @abstractmethod
    def write_from(self, path: Path) -> None:
        """Write the file as `write` does, from a path that the caller is about to delete."""

    @abstractmethod
    def delete(self, prune: bool = False) -> None:
        """Delete the file if it exists. With `prune`, its folder goes too if that is empty."""

    @abstractmethod
    def entries(self) -> list[str]:
        """List a folder's sorted names, but for hidden ones. Those of folders end in a slash."""

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """Return the bytes of every file under a folder, hidden ones too, by its path within."""

    @abstractmethod
    def local_file(self) -> Path:
        """Return a path from which this file can be read."""

    @abstractmethod
    def lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """Hold this file as a lock against other commands, until the block or the process ends."""

    @abstractmethod
    def is_locked(self) -> bool: ...


class LocalPlace(Place):
    """A path on this machine."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "LocalPlace":
        return LocalPlace(self.path / name)

    def absolute(self) -> "LocalPlace":
        return LocalPlace(self.path.absolute())

    def read(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, content: bytes) -> None:
        write_whole(self.path, content)

    def read_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self.path, path)

    def write_from(self, path: Path) -> None:
        link_whole(path, self.path)

    def delete(self, prune: bool = False) -> None:
        self.path.unlink(missing_ok=True)
        if prune:
            with suppress(OSError):
                self.path.parent.rmdir()

    def entries(self) -> list[str]:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, not a folder.")
        if not self.path.exists():
            return []
        # Not `glob`, which takes a folder that cannot be read for an empty one.
        paths = [path for path in self.path.iterdir() if not path.name.startswith(".")]
        return sorted(f"{path.name}/" if path.is_dir() else path.name for path in paths)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for path in self.path.rglob("*"):
            with suppress(FileNotFoundError):  # a running study has just replaced it
                if path.is_file():
                    sizes[path.relative_to(self.path).as_posix()] = path.stat().st_size
        return sizes

    def local_file(self) -> Path:
        return self.path.absolute()

    @contextmanager
    def lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("w") as lock:
            is_alone_on_host = False
            with suppress(OSError):
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(lock, fcntl.LOCK_EX)
                is_alone_on_host = True
            # Lustre and NFS may have no locks, or only within each machine.
            with Lease(_LeaseFile(self.path), is_alone_on_host).hold(on_wait):
                yield

    def is_locked(self) -> bool:
        try:
            with self.path.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError) or Lease(_LeaseFile(self.path)).is_held()
        return Lease(_LeaseFile(self.path), is_alone_on_host=True).is_held()


class _LeaseFile:
    """The lease beside a lock on disk."""

    def __init__(self, lock: Path) -> None:
        self._path = lock.with_name(f"{lock.name}.lease")

    def look(self) -> LockState | None:
        with suppress(OSError):
            return LockState(
                self._path.read_text(errors="replace"), time.time() - self._path.stat().st_mtime
            )
        return None

    def replace(self, seen: LockState | None, text: str) -> None:
        with suppress(OSError):  # a full disk is for the store's own writes to report
            write_whole(self._path, text.encode())

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
