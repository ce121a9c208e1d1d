"""The table that every source is turned into, one row an object, and the rules it must keep."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainables.curiosity.scenes import SPLITS, Origin, Scenes
from trainables.errors import InputError, list_problems, plural

LABELS = ["image_id", "object_id", "word", "split"]
MAX_OBJECTS = 50  # selection's memory grows with the square of this
PAPER_HELD_OUT = 1000
ROWS_PER_CHECK = 4096

Features = NDArray[np.floating]


@dataclass(frozen=True, eq=False)
class Objects:
    """A data set before it is prepared, with one row per object."""

    labels: pd.DataFrame  # the columns LABELS, as text; a scene's rows are adjacent
    features: Features
    origin: Origin

    def to_scenes(self) -> Scenes:
        labels = self.labels
        firsts = np.flatnonzero(labels["image_id"] != labels["image_id"].shift())
        vocabulary = sorted(set(labels["word"]))
        return Scenes(
            features=self.features,
            words=pd.Index(vocabulary).get_indexer(pd.Index(labels["word"])).astype(np.int64),
            vocabulary=tuple(vocabulary),
            starts=np.append(firsts, len(labels)),
            splits=np.array([SPLITS.index(split) for split in labels["split"].iloc[firsts]]),
            origin=self.origin,
        )


def assign_splits(image_ids: Iterable[str]) -> dict[str, str]:
    """Hold out a tenth for validation and a tenth for the test, up to the paper's 1,000 each."""
    ordered = sorted(set(image_ids), key=lambda name: hashlib.sha256(name.encode()).digest())
    size = min(PAPER_HELD_OUT, max(1, len(ordered) // 10))
    held_out = ["test"] * size + ["validation"] * size
    return dict.fromkeys(ordered, "train") | dict(zip(ordered, held_out, strict=False))


def check_labels(labels: pd.DataFrame) -> None:
    misplaced = labels[~labels["split"].isin(SPLITS)][["image_id", "split"]].drop_duplicates()
    problems = [
        f"image {image!r}: split must be train, validation or test, not {split!r}"
        for image, split in misplaced.to_numpy()
    ]
    for column in LABELS[:3]:
        problems += [
            f"image {image!r} has an object with no {column}"
            for image in labels.loc[labels[column] == "", "image_id"].unique()
        ]
    problems += [
        f"image {image!r} has the object {name!r} twice"
        for image, name in labels[labels.duplicated(LABELS[:2])][LABELS[:2]].to_numpy()
    ]
    placements = Counter(labels[["image_id", "split"]].drop_duplicates()["image_id"])
    problems += [f"image {image!r} is in {n} splits" for image, n in placements.items() if n > 1]
    problems += [
        f"image {image!r} has {plural(n, 'object')}; a scene needs 2 to {MAX_OBJECTS}"
        for image, n in Counter(labels["image_id"]).items()
        if not 2 <= n <= MAX_OBJECTS
    ]
    if problems:
        raise list_problems("these scenes cannot be used:", problems)
    if missing := [split for split in SPLITS if split not in set(labels["split"])]:
        raise InputError(f"there is no scene for {' or '.join(missing)}; each split needs one.")


def check_features(objects: Objects) -> None:
    finite = np.concatenate(
        [
            np.isfinite(objects.features[first : first + ROWS_PER_CHECK]).all(axis=1)
            for first in range(0, len(objects.features), ROWS_PER_CHECK)
        ]
    )
    if not finite.all():
        bad = objects.labels[~finite][LABELS[:2]].to_numpy()
        raise list_problems(
            "these objects have features that are missing, NaN or infinite:",
            [f"image {image!r}, object {name!r}" for image, name in bad],
        )
