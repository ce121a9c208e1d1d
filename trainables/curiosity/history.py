"""One run's measurements, epoch by epoch, and the result that they add up to."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trainables.contract import Arrays, Columns, Result
from trainables.curiosity.scenes import TEST, TRAIN, VALIDATION, Scenes

SCORES = ("comprehension", "production", "production_isolated")
TRAINING = (
    "train_loss", "train_comprehension", "train_production", "train_ties", "train_tied_selections",
)  # fmt: skip
METRICS = (
    *(prefix + score for prefix in ("", "validation_", "best_epoch_") for score in SCORES),
    "baseline_comprehension", "baseline_production", "n_train", "n_validation", "n_test",
    "loss", "validation_loss", *TRAINING, "tied_selections", "word_frequency",
    "overlap_curiosity_plasticity", "overlap_curiosity_novelty",
    "overlap_plasticity_novelty", "overlap_all",
)  # fmt: skip


@dataclass
class History:
    """What one run has measured so far."""

    epochs: list[dict[str, float]] = field(default_factory=list)  # from epoch 0, before training
    best_weights: dict[str, NDArray[Any]] = field(default_factory=dict)  # as "score/layer"
    best_marks: dict[str, NDArray[Any]] = field(default_factory=dict)  # of the test pairs, by score
    divergence: str | None = None

    def add(self, measures: dict[str, float]) -> list[str]:
        """Record an epoch, and return the scores for which it is the best so far."""
        epoch = len(self.epochs)
        for name, value in measures.items():
            if not self.divergence and not math.isfinite(value):
                self.divergence = f"{name} is {value} at epoch {epoch}"
        if self.divergence:
            return []
        self.epochs.append(measures)
        return [score for score in SCORES if epoch and self.best_epoch(score) == epoch]

    def best_epoch(self, score: str) -> int:
        """The first trained epoch with the highest validation accuracy."""
        return max(range(1, len(self.epochs)), key=lambda n: self.epochs[n][f"validation_{score}"])

    def result(self, scenes: Scenes, wants_curve: bool) -> Result:
        names = dict.fromkeys(name for measures in reversed(self.epochs) for name in measures)
        columns = {name: [measures.get(name) for measures in self.epochs] for name in names}
        curve: Columns | None = None
        if wants_curve:
            curve = {"step": list(range(len(self.epochs))), **columns}
        if self.divergence:
            return Result("diverged", curve=curve, error=self.divergence)
        best = {score: self.best_epoch(score) for score in SCORES}
        metrics = {
            **{
                prefix + score: self.epochs[epoch][prefix + score]
                for prefix in ("", "validation_")
                for score, epoch in best.items()
            },
            **{f"best_epoch_{score}": epoch for score, epoch in best.items()},
            **scenes.baselines(),
            "n_train": scenes.count(TRAIN),
            "n_validation": scenes.count(VALIDATION),
            "n_test": scenes.count(TEST),
        }
        tied = columns.get("train_tied_selections", [None, None])[1:]
        if None not in tied:  # as after a checkpoint of an earlier release
            metrics["tied_selections"] = float(np.mean(np.array(tied)))
        return Result("ok", metrics, curve, self._items(scenes), self.best_weights)

    def _items(self, scenes: Scenes) -> Columns | None:
        """Give each test object's marks, each at the best epoch of its own score."""
        if len(self.best_marks) < len(SCORES):
            return None
        objects = np.concatenate([group.ravel() for group in scenes.by_size(TEST)])
        order = objects.argsort()
        objects, words = objects[order], scenes.words[objects[order]]
        frequencies = np.bincount(scenes.words_in(TRAIN), minlength=len(scenes.vocabulary))
        return {
            "item": objects.tolist(),
            "scene": (scenes.starts.searchsorted(objects, "right") - 1).tolist(),
            "word": [scenes.vocabulary[word] for word in words],
            "word_frequency": frequencies[words].tolist(),
            **{score: self.best_marks[score][order].astype(int).tolist() for score in SCORES},
        }

    def keep_weights(self, scores: list[str], layers: Arrays) -> None:
        for score in scores:
            self.best_weights |= {f"{score}/{name}": values for name, values in layers.items()}

    def to_arrays(self) -> Arrays:
        epochs = np.frombuffer(json.dumps(self.epochs).encode(), np.uint8)
        marks = {f"marks/{score}": values for score, values in self.best_marks.items()}
        return {"epochs": epochs, **self.best_weights, **marks}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        weights = {key: values for key, values in arrays.items() if key.split("/")[0] in SCORES}
        marks = {score: arrays[f"marks/{score}"] for score in SCORES if f"marks/{score}" in arrays}
        return cls(json.loads(arrays["epochs"].tobytes()), weights, marks)
