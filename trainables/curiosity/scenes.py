"""Scenes as the agent sees them: a feature vector and a word for each object."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
Origin = Literal["generated", "authors", "flickr30k", "table"]

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Scenes:
    """A data set as the agent sees it: objects with features and words, in scenes."""

    features: NDArray[np.floating]  # objects × width, float16 or float32
    words: Indices  # each object's index into `vocabulary`
    vocabulary: tuple[str, ...]  # of all splits
    starts: Indices  # scene s owns the objects starts[s]:starts[s + 1]
    splits: Indices  # each scene's index into SPLITS
    origin: Origin

    @cached_property
    def sizes(self) -> Indices:
        return np.diff(self.starts)

    def count(self, split: int) -> int:
        return int((self.splits == split).sum())

    def words_in(self, split: int) -> Indices:
        in_split: Indices = self.words[np.repeat(self.splits, self.sizes) == split]
        return in_split

    def by_size(self, split: int) -> Iterator[Indices]:
        """For each size of scene in a split, its objects as scenes × size."""
        for size in np.unique(self.sizes[self.splits == split]):
            firsts = self.starts[:-1][(self.splits == split) & (self.sizes == size)]
            yield firsts[:, None] + np.arange(size)

    def baselines(self) -> dict[str, float]:
        """Test accuracy of a random guess, and of always saying training's most frequent word."""
        test_words = self.words_in(TEST)
        commonest = np.bincount(self.words_in(TRAIN)).argmax()
        return {
            "baseline_comprehension": self.count(TEST) / len(test_words),
            "baseline_production": float((test_words == commonest).mean()),
        }

    def content_hash(self) -> str:
        """A hash of all that a result depends on, and not of the file's name or encoding."""
        shape = [self.features.dtype.name, self.features.shape, self.vocabulary]
        digest = hashlib.sha256(json.dumps(shape).encode())
        for array in (self.starts, self.splits, self.words, self.features):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]
