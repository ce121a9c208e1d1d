"""A file or folder, on disk or on S3."""

import fcntl
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from wordlearn_io.errors import InputError
from wordlearn_io.files import write_whole

LOCK = ".lock"


class Place(ABC):
    @abstractmethod
    def __truediv__(self, name: str) -> "Place": ...

    @abstractmethod
    def absolute(self) -> "Place": ...

    @abstractmethod
    def read(self) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def write(self, content: bytes) -> None:
        """The file is whole or as before, whenever the process dies."""

    @abstractmethod
    def delete(self) -> None: ...

    @abstractmethod
    def entries(self) -> list[str]:
        """A folder's sorted names, but for hidden ones. Those of folders end in a slash."""

    @abstractmethod
    def local_file(self) -> Path:
        """A path from which this file can be read."""

    @abstractmethod
    def local_folder(self) -> AbstractContextManager[Path]:
        """A path at which this folder can be worked on."""

    @abstractmethod
    def lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """Hold this folder against other commands, until the block or the process ends."""

    @abstractmethod
    def is_locked(self) -> bool: ...


def place(location: str | os.PathLike[str]) -> Place:
    text = os.fspath(location)
    if text.startswith("s3://"):
        from wordlearn_io.s3 import S3Place

        return S3Place.from_url(text)
    if "://" in text or text.lower().startswith("s3:"):
        raise InputError(f"a location is a path or s3://BUCKET/KEY, not {text.split(':')[0]}:...")
    return LocalPlace(Path(text).expanduser())


class LocalPlace(Place):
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

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)

    def entries(self) -> list[str]:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, not a folder.")
        return sorted(path.name + "/" * path.is_dir() for path in self.path.glob("[!.]*"))

    def local_file(self) -> Path:
        return self.path.absolute()

    @contextmanager
    def local_folder(self) -> Iterator[Path]:
        yield self.path

    @contextmanager
    def lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / LOCK).open("w") as lock:
            with suppress(OSError):  # some network file systems have no locks
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def is_locked(self) -> bool:
        try:
            with (self.path / LOCK).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False
