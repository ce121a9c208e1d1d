"""Every finished run, in files that never change. docs/results.md has the layout."""

import hashlib
import json
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from replicate.storage.locations import place
from replicate.storage.places import Place
from replicate.storage.record import EPOCH, FORMAT_1_COLUMNS, SCHEMA, Record
from trainables.errors import InputError
from trainables.parquet import encode_table

FORMAT_VERSION = 3
DATA_PATHS = "data.json"  # in an export: where each data set lies, by its hash
PARALLEL_READS = 16  # S3 answers slowly, but many at once

Files = dict[str, bytes]  # by their key in a store

log = logging.getLogger(__name__)


class Store:
    """The folder, on disk or on S3, that keeps every run."""

    def __init__(self, location: str) -> None:
        self.root = place(location)
        self.id = self._read_marker()  # follows the store when it moves; empty until it is created
        self._ids_in: dict[str, list[str]] = {}  # the files read so far
        self._documents: dict[str, Any] = {}
        self._last_logs: dict[str, dict[str, str]] = {}

    def file(self, key: str) -> Place:
        return self.root / "_store" / key

    def create(self) -> None:
        """Create the store. Writing to one that exists tests access before any compute."""
        self.id = self._read_marker() or uuid.uuid4().hex
        marker = {"format_version": FORMAT_VERSION, "id": self.id}
        self.file("format.json").write(json.dumps(marker).encode())

    def record_files(self) -> list[str]:
        return self.file("runs").entries()

    def read(self, wanted: Callable[[str], bool], files: list[str] | None = None) -> list[Record]:
        """Read every record of the wanted run ids, from all files or from those named."""
        names = [
            name
            for name in (self.record_files() if files is None else files)
            if name not in self._ids_in or any(map(wanted, self._ids_in[name]))
        ]
        fetched = self._fetch("runs", names)
        records = [
            record for name, content in fetched for record in self._decode(name, content, wanted)
        ]
        pa.default_memory_pool().release_unused()
        return records

    def find(self, id_prefix: str) -> list[Record]:
        """Read the records, oldest first, of the one run whose id begins so."""
        records = self.read(lambda run_id: run_id.startswith(id_prefix))
        if not records:
            raise InputError(f"the store {self.root} has no run {id_prefix!r}.")
        if (count := len({record.run_id for record in records})) > 1:
            raise InputError(f"{count} run ids begin with {id_prefix!r}. Give more of it.")
        return sorted(records, key=lambda record: (record.finished_at, not record.is_unread))

    def documents(self, folder: str) -> dict[str, Any]:
        """Read a folder's JSON files, by name. One that is damaged is named and left out."""
        names = self.file(folder).entries()
        unread = [name for name in names if f"{folder}/{name}" not in self._documents]
        for name, content in self._fetch(folder, unread):
            try:
                self._documents[f"{folder}/{name}"] = dict(json.loads(content))
            except (ValueError, TypeError):
                log.warning(f"skipping {self.file(f'{folder}/{name}')}, which is damaged.")
                self._documents[f"{folder}/{name}"] = {}
        return {name: self._documents[f"{folder}/{name}"] for name in names}

    def read_log(self, record: Record) -> str:
        if record.log is None:
            return ""
        try:
            if record.log not in self._last_logs:
                file = pq.ParquetFile(pa.BufferReader(self.file(record.log).read() or b""))
                table = file.read(use_threads=False)  # whose threads can abort a quick exit
                self._last_logs = {record.log: dict(zip(*table.to_pydict().values(), strict=True))}
            return self._last_logs[record.log][record.run_id]
        except (KeyError, pa.ArrowException) as error:
            raise InputError(f"{self.file(record.log)} is missing or damaged.") from error

    def exported_data(self, data_hash: str) -> str | None:
        """Return the path of a data set that was exported along with this store."""
        path = json.loads(self.file(DATA_PATHS).read() or b"{}").get(data_hash)
        return str(self.root / path) if path else None

    def run_ids_in(self, folder: str) -> set[str]:
        """List the runs that have a file in "weights" or in "checkpoints"."""
        names = self.file(folder).entries()
        return {name.partition(".")[0] for name in names if name.endswith(".safetensors")}

    def _fetch(self, folder: str, names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        def fetch(name: str) -> bytes:
            return b"" if name.endswith("/") else self.file(f"{folder}/{name}").read() or b""

        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            for first in range(0, len(names), 4 * PARALLEL_READS):
                some = names[first : first + 4 * PARALLEL_READS]
                yield from zip(some, pool.map(fetch, some), strict=True)

    def _decode(self, name: str, content: bytes, wanted: Callable[[str], bool]) -> list[Record]:
        self._ids_in[name] = []
        try:
            file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            columns = list(file.schema_arrow)  # a later format only adds to those of the first
            if columns != list(SCHEMA)[: max(len(columns), FORMAT_1_COLUMNS)]:
                raise ValueError("its columns are not the store's")
            ids = file.read(["run_id"], use_threads=False)["run_id"].to_pylist()
            rows = _rows(file.read(use_threads=False)) if any(map(wanted, ids)) else []
        except (OSError, ValueError, pa.ArrowException) as error:
            reason = str(error).strip().partition("\n")[0]
            file_name = self.file(f"runs/{name}")
            log.warning(f"skipping {file_name}; runs in it count as not stored: {reason}")
            return []
        self._ids_in[name] = ids
        return [Record(**row) for row in rows if wanted(row["run_id"])]

    def _read_marker(self) -> str:
        """Refuse a store that this release cannot read, and return its id."""
        marker = self.file("format.json")
        if (content := marker.read()) is None:
            self.root.entries()  # refuses a file
            return ""
        try:
            fields = json.loads(content)
            version = int(fields["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{marker} is damaged: it holds no format version.") from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"the store {self.root} has format version {version}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade wordlearn-replicate."
            )
        return str(fields.get("id", ""))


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
    return f"runs/{records[0].finished_at:%Y%m%dT%H%M%S%f}-{digest}.parquet", content


def encode_logs(logs: dict[str, str]) -> bytes:
    return bytes(encode_table(pa.table({"run_id": list(logs), "log": list(logs.values())})))


def weights_key(run_id: str) -> str:
    return f"weights/{run_id}.safetensors"


def checkpoint_key(run_id: str) -> str:
    return f"checkpoints/{run_id}.safetensors"


def resume_key(run_id: str, token: str) -> str:
    return f"checkpoints/{run_id}/{token}"
