"""Carries a data folder to runs, as one read-only copy per node."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trainables.errors import InputError
from trainables.own.fingerprints import Stamp, folder_stamps, stamp

PARCEL_BYTES = 64 * 2**20
Parcel = list[tuple[str, bytes]]  # files by their path within the folder; a large one in pieces


@dataclass(frozen=True)
class PackedFolder:
    """A folder as it was when a command began. Nodes that lack it get it in parcels."""

    token: str
    source: Path
    stamps: Mapping[str, Stamp]
    parcels: Sequence[Callable[[], Parcel]] | None = None

    @classmethod
    def of(cls, source: Path) -> "PackedFolder":
        return cls(uuid.uuid4().hex, source.resolve(), folder_stamps(str(source)) or {})

    def read_parcels(self) -> Iterator[Parcel]:
        parcel, size = Parcel(), 0
        for name, before in self.stamps.items():
            parcel.append((name, b""))
            with (self.source / name).open("rb") as file:
                for piece in iter(partial(file.read, PARCEL_BYTES), b""):
                    parcel.append((name, piece))
                    if (size := size + len(piece)) >= PARCEL_BYTES:
                        yield parcel
                        parcel, size = [], 0
            if stamp(str(self.source / name)) != before:
                raise InputError(f"{self.source / name} changed after the study was planned.")
        yield parcel

    def fill(self, folder: Path, others: Sequence[Path]) -> None:
        """Link to the files of another copy on this node, or else write them."""
        target = folder / self.source.name
        if any(self._link(other / target.name, target) for other in others):
            return
        target.mkdir()
        fetched = self.parcels and (fetch() for fetch in self.parcels)
        for parcel in fetched or self.read_parcels():
            for name, piece in parcel:
                if not piece:
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                with (target / name).open("ab") as file:
                    file.write(piece)
        for name in self.stamps:
            (target / name).chmod(0o400)

    def _link(self, source: Path, target: Path) -> bool:
        try:
            for parent in {Path(name).parent for name in self.stamps} | {Path()}:
                (target / parent).mkdir(parents=True, exist_ok=True)
            for name, found in self.stamps.items():
                os.link(f"{source}/{name}", f"{target}/{name}")
                if found and os.path.getsize(f"{target}/{name}") != found[0]:  # noqa: PTH202
                    raise OSError
        except OSError:  # that worker has just ended, or was killed as it wrote
            shutil.rmtree(target, ignore_errors=True)
            return False
        return True
