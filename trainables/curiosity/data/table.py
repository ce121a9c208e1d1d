"""Reads objects from Parquet: a user's own table, or a prepared data set."""

import logging
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainables.curiosity.data.objects import LABELS, Features, Objects, assign_splits
from trainables.curiosity.scenes import Origin
from trainables.errors import InputError

ROWS_PER_BATCH = 1024
SPLIT_SPELLINGS = {"val": "validation", "valid": "validation", "dev": "validation"}

log = logging.getLogger(__name__)


def read_objects(paths: Sequence[Path], origin: Origin) -> Objects:
    try:
        labels = pd.concat([_read_labels(path) for path in paths], ignore_index=True)
        if labels.empty:
            raise InputError(f"{paths[0]} has no rows.")
        # Bring each scene's rows together, and otherwise keep the order.
        order = np.argsort(pd.factorize(labels["image_id"])[0], kind="stable")
        features = _read_features(paths, destinations=np.argsort(order))
    except (OSError, pa.ArrowException) as error:
        where = paths[0] if len(paths) == 1 else paths[0].parent
        raise InputError(f"{where} is not a readable Parquet table of objects: {error}") from error
    labels = labels.iloc[order].reset_index(drop=True)
    if (labels["split"] == "").all():
        log.info("The table has no split column, so scenes are split by a hash of image_id.")
        labels["split"] = labels["image_id"].map(assign_splits(labels["image_id"]))
    return Objects(labels, features, origin)


def _find_columns(path: Path, file: pq.ParquetFile) -> dict[str, str]:
    """Our name for each column, to the file's."""
    names = file.schema_arrow.names
    columns = {name.strip().lower(): name for name in names}
    missing = [
        name for name in (*LABELS[:3], "features") if name not in columns | _partitions(path)
    ]
    if missing or len(columns) < len(names):
        raise InputError(
            f"{path} needs the columns image_id, object_id, word and features, once each, and may "
            f"have split. It has: {', '.join(names)}."
        )
    return columns


def _partitions(path: Path) -> dict[str, str]:
    """Read the columns that a partitioned table keeps in its folders' names."""
    folders = takewhile(lambda name: "=" in name, reversed(path.parent.parts))
    pairs = [unquote(name).split("=", 1) for name in folders]
    return {name.lower(): value for name, value in pairs if name.lower() in LABELS}


def _as_text(column: pa.ChunkedArray) -> pa.Array:
    if column.type in (pa.uuid(), pa.binary(16)):
        values = column.cast(pa.binary(16)).to_pylist()
        return pa.array([str(UUID(bytes=value)) if value else "" for value in values])
    return pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")


def _read_labels(path: Path) -> pd.DataFrame:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        columns = _find_columns(path, file)
        table = file.read([columns[name] for name in LABELS if name in columns])
    texts = {name: pa.array([value] * len(table)) for name, value in _partitions(path).items()}
    texts |= {name: _as_text(table[columns[name]]) for name in LABELS if name in columns}
    labels: pd.DataFrame = pa.table(texts).to_pandas().reindex(columns=LABELS, fill_value="")
    labels["word"] = labels["word"].str.normalize("NFC")
    labels["split"] = labels["split"].str.lower().replace(SPLIT_SPELLINGS)
    return labels


def _read_features(paths: Sequence[Path], destinations: np.ndarray) -> Features:
    """Batch by batch into one array, so that there is never a second copy."""
    features: Features | None = None
    done = 0
    for path in paths:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            column = _find_columns(path, file)["features"]
            for number, batch in enumerate(file.iter_batches(ROWS_PER_BATCH, columns=[column])):
                block = _to_matrix(path, batch[column], first_row=number * ROWS_PER_BATCH + 1)
                if features is None:
                    features = np.empty((len(destinations), block.shape[1]), block.dtype)
                if (block.shape[1], block.dtype) != (features.shape[1], features.dtype):
                    raise InputError(
                        f"{path} has features of {block.shape[1]} {block.dtype} values after rows "
                        f"with {features.shape[1]} {features.dtype} values. All must be alike."
                    )
                features[destinations[done : done + len(block)]] = block
                done += len(block)
    assert features is not None
    return features


def _to_matrix(path: Path, lists: pa.Array, first_row: int) -> Features:
    kind = getattr(lists.type, "value_type", pa.null())
    is_numeric = pa.types.is_floating(kind) or pa.types.is_integer(kind)
    if not is_numeric or pa.types.is_dictionary(lists.type):
        raise InputError(
            f"{path}: features must be a list of numbers in each row, not {lists.type}."
        )
    widths = pc.list_value_length(lists).fill_null(0).to_numpy()
    usual = np.bincount(widths).argmax()
    if len(odd := np.flatnonzero((widths != usual) | (widths == 0))):
        raise InputError(
            f"{path}: row {first_row + odd[0]} has {widths[odd[0]]} features. Every row needs the "
            f"same number, and at least one; most have {usual}."
        )
    values = lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1)
    with np.errstate(over="ignore"):  # the infinities are reported by object
        matrix: Features = values.astype(
            np.float16 if kind == pa.float16() else np.float32, copy=False
        )
    return matrix
