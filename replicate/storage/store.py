"""Every finished run, in Parquet files that never change. docs/results.md has the layout."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from replicate.storage.locations import place
from replicate.storage.places import Place
from replicate.storage.record import SCHEMA, Record
from trainables.errors import InputError
from trainables.parquet import encode_table

FORMAT_VERSION = 1
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
PARALLEL_READS = 16  # S3 answers slowly, but many at once

log = logging.getLogger(__name__)


class Store:
    """The folder, on disk or on S3, that keeps every run."""

    def __init__(self, location: str) -> None:
        self.root = place(location)
        self._ids_in: dict[str, list[str]] = {}  # the files read so far
        self._check_format()

    def file(self, key: str) -> Place:
        return self.root / "_store" / key

    def create(self) -> None:
        """Create the store. Writing to one that exists tests access before any compute."""
        self.file("format.json").write(json.dumps({"format_version": FORMAT_VERSION}).encode())

    def record_files(self) -> list[str]:
        return self.file("runs").entries()

    def read(self, wanted: Callable[[str], bool], files: list[str] | None = None) -> list[Record]:
        """Read every record of the wanted run ids, from all files or from those named."""
        names = [
            name
            for name in (self.record_files() if files is None else files)
            if name not in self._ids_in or any(map(wanted, self._ids_in[name]))
        ]
        records = []
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            for first in range(0, len(names), 4 * PARALLEL_READS):
                some = names[first : first + 4 * PARALLEL_READS]
                for name, content in zip(some, pool.map(self._fetch, some), strict=True):
                    records += self._decode(name, content, wanted)
        return records

    def run_ids_in(self, folder: str) -> set[str]:
        """List the runs that have a file in "weights" or in "checkpoints"."""
        return {name.removesuffix(".safetensors") for name in self.file(folder).entries()}

    def _fetch(self, name: str) -> bytes:
        return b"" if name.endswith("/") else self.file(f"runs/{name}").read() or b""

    def _decode(self, name: str, content: bytes, wanted: Callable[[str], bool]) -> list[Record]:
        self._ids_in[name] = []
        try:
            file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            if not file.schema_arrow.equals(SCHEMA):
                raise ValueError("its columns are not the store's")
            ids = file.read(["run_id"], use_threads=False)["run_id"].to_pylist()
            rows = _rows(file.read(use_threads=False)) if any(map(wanted, ids)) else []
        except (OSError, ValueError, pa.ArrowException) as error:
            reason = str(error).strip().partition("\n")[0]
            log.warning(
                f"skipping {self.file(f'runs/{name}')}; runs in it count as not stored: {reason}"
            )
            return []
        self._ids_in[name] = ids
        return [Record(**row) for row in rows if wanted(row["run_id"])]

    def _check_format(self) -> None:
        marker = self.file("format.json")
        if (content := marker.read()) is None:
            self.root.entries()  # refuses a file
            return
        try:
            version = int(json.loads(content)["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{marker} is damaged: it holds no format version.") from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"the store {self.root} has format version {version}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade wordlearn-replicate."
            )


def _rows(table: pa.Table) -> list[dict[str, Any]]:
    # pyarrow would import pandas to convert the times, and double a short command's run time.
    rows: list[dict[str, Any]] = table.drop_columns("finished_at").to_pylist()
    for row, time in zip(rows, table["finished_at"].cast(pa.int64()).to_pylist(), strict=True):
        row["finished_at"] = EPOCH + timedelta(microseconds=time)
    return rows


def encode_records(records: Sequence[Record]) -> tuple[str, bytes]:
    """Return a key and its content. The key hashes the content, so writing twice does no harm."""
    columns = {name: [getattr(record, name) for record in records] for name in SCHEMA.names}
    content = bytes(encode_table(pa.table(columns, SCHEMA)))
    digest = hashlib.sha256(content).hexdigest()[:12]
    return f"runs/{records[0].finished_at:%Y%m%dT%H%M%S}-{digest}.parquet", content


def weights_key(run_id: str) -> str:
    return f"weights/{run_id}.safetensors"


def checkpoint_key(run_id: str) -> str:
    return f"checkpoints/{run_id}.safetensors"
