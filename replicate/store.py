"""Every finished run, in Parquet files that never change. docs/results.md has the layout."""

import json
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from replicate.console import warn
from replicate.record import SCHEMA, Record, preferred
from trainables.errors import InputError
from trainables.files import read_text, write_whole
from trainables.parquet import write_table

FORMAT_VERSION = 1


class Store:
    def __init__(self, location: str) -> None:
        if "://" in location:
            raise InputError(f"--store takes a local folder; got {location}.")
        self.root = Path(location).expanduser()
        self._marker = self.root / "_store" / "format.json"
        self._runs = self.root / "_store" / "runs"
        self._checkpoints = self.root / "_store" / "checkpoints"
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"the store {self.root} is a file, not a folder.")
        if self.exists():
            self._check_format()

    def exists(self) -> bool:
        return self._marker.exists()

    def create(self) -> None:
        if not self.exists():
            write_whole(self._marker, json.dumps({"format_version": FORMAT_VERSION}).encode())

    def add(self, records: Sequence[Record]) -> None:
        name = f"{records[0].finished_at:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:12]}.parquet"
        table = pa.Table.from_pylist([vars(record) for record in records], SCHEMA)
        write_table(self._runs / name, table)

    def read(self, wanted: Callable[[str], bool]) -> dict[str, Record]:
        """One record for each wanted run id that the store has."""
        records: dict[str, Record] = {}
        for path in sorted(self._runs.glob("[!.]*.parquet")):
            for record in _read_file(path, wanted):
                records[record.run_id] = preferred(records.get(record.run_id, record), record)
        return records

    def weights_path(self, run_id: str) -> Path:
        return self.root / "_store" / "weights" / f"{run_id}.safetensors"

    def checkpoint_path(self, run_id: str) -> Path:
        return self._checkpoints / f"{run_id}.safetensors"

    def checkpointed(self) -> list[str]:
        return [path.stem for path in self._checkpoints.glob("*.safetensors")]

    def _check_format(self) -> None:
        try:
            version = int(json.loads(read_text(self._marker))["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._marker} is damaged: it holds no format version.") from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"the store {self.root} has format version {version}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade wordlearn-replicate."
            )


def _read_file(path: Path, wanted: Callable[[str], bool]) -> list[Record]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            if not file.schema_arrow.equals(SCHEMA):
                raise ValueError("its columns are not the store's")
            ids = file.read(["run_id"], use_threads=False)["run_id"].to_pylist()
            rows = [row for row, run_id in enumerate(ids) if wanted(run_id)]
            found = file.read(use_threads=False).take(rows).to_pylist() if rows else []
    except (OSError, ValueError, pa.ArrowException) as error:
        warn(f"skipping {path}; any runs in it count as not stored: {error}")
        return []
    return [Record(**row) for row in found]
