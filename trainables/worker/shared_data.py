"""Carries a data set to runs in other processes, as files that a node holds once."""

import fcntl
import mmap
import os
import pickle
import shutil
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.worker.data_folder import PackedFolder

PICKLE = ".pickle"
MIN_SHARED_BYTES = 2**20


@dataclass(frozen=True)
class PackedData:
    """A function's data file, or any other data set as a pickle and its large arrays."""

    token: str
    files: Mapping[str, Any]  # arrays of bytes, which Ray does not copy

    def fill(self, folder: Path, others: Sequence[Path]) -> None:
        """Link to the files of another copy on this node, or else write them."""
        for name, content in self.files.items():
            if not any(_link(other / name, folder / name, len(content)) for other in others):
                (folder / name).write_bytes(content.data)
                (folder / name).chmod(0o400)


@dataclass(frozen=True)
class PlacedData:
    """Either kind of data, once it is in a folder on this machine."""

    token: str
    folder: Path

    def fill(self, folder: Path, others: Sequence[Path]) -> None:
        shutil.copytree(self.folder, folder, copy_function=os.link, dirs_exist_ok=True)


Packed = PackedData | PackedFolder | PlacedData


def place_data(data: Packed, scratch: Path) -> Path:
    """Put the data into a worker's scratch folder, beside which others' may hold it already."""
    folder = scratch / f"data-{data.token}"
    lock = os.open(scratch.parent, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        others = list(scratch.parent.glob(f"wordlearn-*/{folder.name}"))
        folder.mkdir(parents=True)
        data.fill(folder, others)
    finally:
        os.close(lock)
    return folder


def pack_data(data: Any, is_function: bool = False) -> Packed:
    if is_function and data and data.is_dir():
        return PackedFolder.of(data)

    import numpy as np

    token, files = uuid.uuid4().hex, dict[str, Any]()
    if isinstance(data, Path) and data.is_file():
        return PackedData(token, {data.name: np.fromfile(data, np.uint8)})

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < MIN_SHARED_BYTES:
            return True
        files[str(len(files))] = np.frombuffer(buffer.raw(), np.uint8)
        return False

    content = pickle.dumps(data, protocol=5, buffer_callback=is_small)
    return PackedData(token, files | {PICKLE: np.frombuffer(content, np.uint8)})


def unpack_data(folder: Path) -> Any:
    files = list(folder.iterdir())
    if folder / PICKLE not in files:
        return files[0]
    buffers = []
    for number in range(len(files) - 1):
        with (folder / str(number)).open("rb") as file:
            buffers.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return pickle.loads((folder / PICKLE).read_bytes(), buffers=buffers)


def _link(source: Path, target: Path, size: int) -> bool:
    with suppress(OSError):  # that worker has just ended
        if source.stat().st_size == size:
            target.hardlink_to(source)
            return True
    return False
