"""Every finished run, in Parquet files that never change. docs/results.md has the layout."""

import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from replicate.console import warn
from replicate.record import SCHEMA, Record, preferred
from trainables.parquet import encode_table
from wordlearn_io.errors import InputError
from wordlearn_io.places import Place, place

FORMAT_VERSION = 1
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
PARALLEL_READS = 16  # S3 answers slowly, but many at once


class Store:
    def __init__(self, location: str) -> None:
        self.root = place(location)
        self._ids_in: dict[str, list[str]] = {}  # the files read so far
        self._check_format()

    def file(self, key: str) -> Place:
        return self.root / "_store" / key

    def create(self) -> None:
        """Also where it exists, which tries a write before any compute."""
        self.file("format.json").write(json.dumps({"format_version": FORMAT_VERSION}).encode())

    def read(self, wanted: Callable[[str], bool]) -> dict[str, Record]:
        """One record for each wanted run id that the store has."""
        names = [
            name
            for name in self.file("runs").entries()
            if name not in self._ids_in or any(map(wanted, self._ids_in[name]))
        ]
        records: dict[str, Record] = {}
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            for first in range(0, len(names), 4 * PARALLEL_READS):
                some = names[first : first + 4 * PARALLEL_READS]
                for name, content in zip(some, pool.map(self._fetch, some), strict=True):
                    for record in self._decode(name, content, wanted):
                        earlier = records.get(record.run_id)
                        records[record.run_id] = preferred(earlier, record) if earlier else record
        return records

    def run_ids_in(self, folder: str) -> set[str]:
        """Of "weights" or "checkpoints"."""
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
            warn(f"skipping {self.file(f'runs/{name}')}; runs in it count as not stored: {reason}")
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
    """A key and its content. The key follows from the content, so writing twice does no harm."""
    columns = {name: [getattr(record, name) for record in records] for name in SCHEMA.names}
    content = bytes(encode_table(pa.table(columns, SCHEMA)))
    digest = hashlib.sha256(content).hexdigest()[:12]
    return f"runs/{records[0].finished_at:%Y%m%dT%H%M%S}-{digest}.parquet", content


def weights_key(run_id: str) -> str:
    return f"weights/{run_id}.safetensors"


def checkpoint_key(run_id: str) -> str:
    return f"checkpoints/{run_id}.safetensors"
