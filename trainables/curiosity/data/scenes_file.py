"""The prepared scenes data set: one Parquet row an object."""

from pathlib import Path

import pyarrow as pa

from trainables.curiosity.data.objects import LABELS, Objects, check_features, check_labels
from trainables.curiosity.data.table import read_objects
from trainables.curiosity.scenes import Scenes
from trainables.parquet import open_prepared, write_table

FORMAT_VERSION = 1
ROWS_PER_GROUP = 4096  # a reader holds a group at a time


def write_scenes(path: Path, objects: Objects) -> None:
    _check(objects)
    columns = {name: pa.array(objects.labels[name], pa.string()) for name in LABELS}
    columns["features"] = pa.FixedSizeListArray.from_arrays(
        objects.features.reshape(-1), objects.features.shape[1]
    )
    header = {"kind": "scenes", "format_version": FORMAT_VERSION, "origin": objects.origin}
    write_table(path, pa.table(columns), header, ROWS_PER_GROUP)


def read_scenes(path: Path) -> Scenes:
    with open_prepared(path, "scenes", FORMAT_VERSION) as (_, header):
        objects = read_objects([path], header["origin"])
    _check(objects)
    return objects.to_scenes()


def _check(objects: Objects) -> None:
    check_labels(objects.labels)
    check_features(objects)
