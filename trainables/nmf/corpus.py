"""A speech corpus as the learner sees it: codebook labels and a keyword per utterance."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Utterance:
    """One recording, with its keyword."""

    name: str
    keyword: str
    held_out: bool
    labels: NDArray[np.uint8]  # codebooks × frames
    speaker: str = ""


@dataclass(frozen=True, eq=False)
class Corpus:
    """The utterances for training and for the test."""

    utterances: tuple[Utterance, ...]
    codebook_sizes: tuple[int, ...]
    synthetic: bool

    @cached_property
    def keywords(self) -> list[str]:
        return sorted({utterance.keyword for utterance in self.utterances})

    @cached_property
    def targets(self) -> NDArray[np.intp]:
        """Each utterance's index into `keywords`."""
        index = {keyword: position for position, keyword in enumerate(self.keywords)}
        return np.array([index[utterance.keyword] for utterance in self.utterances])

    @cached_property
    def train(self) -> NDArray[np.intp]:
        return np.flatnonzero([not utterance.held_out for utterance in self.utterances])

    @cached_property
    def test(self) -> NDArray[np.intp]:
        return np.flatnonzero([utterance.held_out for utterance in self.utterances])

    @cached_property
    def mean_frames(self) -> float:
        return float(np.mean([utterance.labels.shape[1] for utterance in self.utterances]))

    @cached_property
    def max_frames(self) -> int:
        return int(max(utterance.labels.shape[1] for utterance in self.utterances))

    def content_hash(self) -> str:
        """A hash of all that a result depends on, and not of names or the file's encoding."""
        digest = hashlib.sha256(json.dumps([self.codebook_sizes, self.synthetic]).encode())
        for item in self.utterances:
            digest.update(json.dumps([item.keyword, item.held_out, item.labels.shape]).encode())
            digest.update(item.labels.tobytes())
        return digest.hexdigest()[:16]
