"""Carries a data set to the runs, as read-only files that each machine holds once."""

import fcntl
import mmap
import os
import pickle
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from trainables.errors import InputError

PICKLE = ".pickle"
MIN_MAPPED_BYTES = 2**20
PARCEL_BYTES = 64 * 2**20
Parcel = list[tuple[str, bytes]]  # files by their path within the folder; a large one in pieces


@dataclass(frozen=True)
class DataFiles:
    """A user's data file or folder, or any other data set as a pickle and its large arrays."""

    folder: Path  # on the driver's machine
    entry: str  # the name within it of the user's file or folder, or `PICKLE`
    sizes: Mapping[str, int]  # of the files, by their path within `folder`
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    parcels: Sequence[Callable[[], Parcel]] | None = None  # for the nodes of a cluster

    @classmethod
    def of_object(cls, data: Any, root: Path) -> "DataFiles":
        """Write a loaded data set into a new folder under `root`."""
        (folder := root / uuid.uuid4().hex).mkdir(parents=True)
        sizes: dict[str, int] = {}

        def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < MIN_MAPPED_BYTES:
                return True
            name = str(len(sizes))
            sizes[name] = (folder / name).write_bytes(buffer.raw())
            return False

        content = pickle.dumps(data, protocol=5, buffer_callback=keep_in_pickle)
        return cls(folder, PICKLE, sizes | {PICKLE: (folder / PICKLE).write_bytes(content)})

    def read_parcels(self) -> Iterator[Parcel]:
        parcel, size = Parcel(), 0
        for name in self.sizes:
            parcel.append((name, b""))
            with (self.folder / name).open("rb") as file:
                for piece in iter(partial(file.read, PARCEL_BYTES), b""):
                    parcel.append((name, piece))
                    if (size := size + len(piece)) >= PARCEL_BYTES:
                        yield parcel
                        parcel, size = [], 0
        yield parcel

    def copied_to(self, root: Path) -> "DataFiles":
        """Copy the files into a new folder under `root`, where no edit can reach them."""
        self._write(self.read_parcels(), root / self.token)
        return replace(self, folder=root / self.token)

    def fetch(self, scratch: Path) -> Path:
        """Return the entry's path on this machine. `scratch` is the worker's own folder.

        On a cluster, the first worker of a node writes the files, and the others link to them.
        """
        if self.parcels is None:
            return self.folder / self.entry
        folder, lock = scratch / "data" / self.token, os.open(scratch.parent, os.O_RDONLY)
        try:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            others = scratch.parent.glob(f"wordlearn-*/data/{self.token}")
            if not (folder.exists() or any(self._link(other, folder) for other in others)):
                self._write((fetch() for fetch in self.parcels), folder)
        finally:
            os.close(lock)
        return folder / self.entry

    def _write(self, parcels: Iterable[Parcel], folder: Path) -> None:
        (folder / ("" if self.entry in self.sizes else self.entry)).mkdir(parents=True)
        for parcel in parcels:
            for name, piece in parcel:
                if not piece:
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("ab") as file:
                    file.write(piece)
        for name, size in self.sizes.items():
            (folder / name).chmod(0o400)
            if (folder / name).stat().st_size != size:
                raise InputError(f"{self.folder / name} changed after the study was planned.")

    def _link(self, source: Path, folder: Path) -> bool:
        try:
            for parent in {Path(name).parent for name in self.sizes}:
                (folder / parent).mkdir(parents=True, exist_ok=True)
            for name, size in self.sizes.items():
                (folder / name).hardlink_to(source / name)
                if (folder / name).stat().st_size != size:
                    raise OSError
        except OSError:  # that worker has just ended, or was killed as it wrote
            shutil.rmtree(folder, ignore_errors=True)
            return False
        return bool(self.sizes)


def open_data(path: Path | None) -> Any:
    """Return what the model gets: a user's path as it is, and a pickle with its arrays mapped."""
    if path is None or path.name != PICKLE:
        return path
    buffers = []
    for number in range(len(list(path.parent.iterdir())) - 1):
        with (path.parent / str(number)).open("rb") as file:
            buffers.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return pickle.loads(path.read_bytes(), buffers=buffers)
