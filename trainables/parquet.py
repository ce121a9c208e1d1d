"""Parquet files that say what they hold and in which format version."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.errors import InputError
from trainables.files import write_whole

HEADER_KEY = b"wordlearn"


def write_table(
    path: Path,
    table: pa.Table,
    header: Mapping[str, Any] | None = None,
    rows_per_group: int | None = None,
) -> None:
    write_whole(path, encode_table(table, header, rows_per_group))


def encode_table(
    table: pa.Table, header: Mapping[str, Any] | None = None, rows_per_group: int | None = None
) -> memoryview:
    if header is not None:
        table = table.replace_schema_metadata({HEADER_KEY: json.dumps(header)})
    sink = pa.BufferOutputStream(pa.system_memory_pool())  # Arrow's would keep each smaller size
    pq.write_table(table, sink, rows_per_group, compression="zstd", write_page_checksum=True)
    return memoryview(sink.getvalue())


def read_header(file: pq.ParquetFile) -> dict[str, Any]:
    header: dict[str, Any] = json.loads((file.schema_arrow.metadata or {}).get(HEADER_KEY, "{}"))
    return header


@contextmanager
def open_prepared(
    path: Path, kind: str, format_version: int
) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    """Open a data set written by `replicate prepare KIND`, with its header."""
    advice = f"Make one with: replicate prepare {kind} SOURCE OUT"
    if not path.exists():
        raise InputError(f"the data set {path} does not exist. {advice}")
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            header = read_header(file)
            if header.get("kind") != kind:
                holds = f"it holds {header['kind']}" if "kind" in header else "it has no header"
                raise InputError(f"{path} is not a prepared {kind} data set: {holds}. {advice}")
            if header["format_version"] > format_version:
                raise InputError(
                    f"{path} has format version {header['format_version']}, and this release "
                    f"reads up to {format_version}. Upgrade wordlearn-replicate."
                )
            yield file, header
    except (OSError, pa.ArrowException) as error:
        cause = "it is a folder" if path.is_dir() else str(error).rstrip(".")
        raise InputError(f"{path} is not a prepared {kind} data set: {cause}. {advice}") from error


def check_destination(path: Path, kind: str) -> None:
    """Before any work: refuse a place that cannot be written, or a file that is not ours."""
    if path.exists():
        try:
            with pq.ParquetFile(path) as file:
                replaceable = read_header(file).get("kind") == kind
        except (OSError, pa.ArrowException):
            replaceable = False
        if not replaceable:
            raise InputError(
                f"{path} exists and is not a prepared {kind} data set. Name a new file as OUT."
            )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a writable folder.")
