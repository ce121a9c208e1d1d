"""Results per test item, and the luck that the choice of those items adds to a mean."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from replicate.verdicts.statistics import Floats, Mean


@dataclass(frozen=True, eq=False)
class ItemSample:
    """The test items behind one value per seed."""

    # Seeds × items: how far each item pulls the seed's value from where the others would put it.
    influence: sparse.csr_array
    used: NDArray[np.intp]  # the columns of the items that any of its runs has
    is_right_or_wrong: bool


class ItemScores:
    """One column of items.parquet. Items with equal ids are the same item, in whatever run."""

    def __init__(self, rows: pd.DataFrame) -> None:
        """`rows` has a `run_id`, the item's `id` as a category, and a `score`."""
        self._rows = rows
        run_positions, run_ids = pd.factorize(rows["run_id"])
        self._runs = {run_id: position for position, run_id in enumerate(run_ids)}
        scores = rows["score"].to_numpy()
        counts = np.bincount(run_positions)
        means = np.bincount(run_positions, scores) / counts
        self._means = np.append(means, np.nan)  # the last is at -1, for a run without items
        self.spread = float(scores.std()) if len(scores) else 0
        self._is_right_or_wrong = bool(np.isin(scores, (0, 1)).all())

        divisors = np.sqrt(np.maximum(counts * (counts - 1), 1))
        influence = (scores - means[run_positions]) / divisors[run_positions]
        cells = run_positions, rows["id"].cat.codes.to_numpy()
        self._shape = len(counts), len(rows["id"].cat.categories)
        self._influence = sparse.csr_array((influence, cells), self._shape)
        self._scores = sparse.csr_array((scores, cells), self._shape)

    @cached_property
    def halves(self) -> tuple["ItemScores", "ItemScores"]:
        """Split the items by a hash of their ids, so that all runs split alike."""
        rows = self._rows
        hashes = np.array([zlib.crc32(str(one).encode()) for one in rows["id"].cat.categories])
        is_first = (hashes.argsort().argsort() % 2 == 0)[rows["id"].cat.codes]
        return ItemScores(rows[is_first]), ItemScores(rows[~is_first])

    def covers(self, run_ids: ArrayLike) -> bool:
        return bool((self._positions(run_ids) >= 0).all())

    def means_of(self, run_ids: ArrayLike) -> Floats:
        return self._means[self._positions(run_ids)]

    def of_run(self, run_id: str) -> "pd.Series[float]":
        row = self._scores[self._positions([run_id])]
        return pd.Series(row.data, row.indices)

    def sample(self, run_ids: ArrayLike, seed_positions: NDArray[np.intp]) -> ItemSample:
        """Average the runs that have one position. A run without items adds no luck."""
        positions = self._positions(run_ids)
        runs_per_seed, has_items = np.bincount(seed_positions), positions >= 0
        seeds, runs = seed_positions[has_items], positions[has_items]
        shape = len(runs_per_seed), self._shape[0]
        weights = sparse.csr_array((1 / runs_per_seed[seeds], (seeds, runs)), shape)
        used = np.unique(self._scores[runs].indices)
        return ItemSample(weights @ self._influence, used, self._is_right_or_wrong)

    def _positions(self, run_ids: ArrayLike) -> NDArray[np.intp]:
        return np.array([self._runs.get(run_id, -1) for run_id in np.asarray(run_ids)], np.intp)


def read_items(items: pd.DataFrame, column: str) -> ItemScores | None:
    """Return a column's scores, or None if it has none. Items without ids pair by their order."""
    if column not in items:
        return None
    ids = items["item"] if "item" in items else items.groupby("run_id").cumcount()
    scores = pd.to_numeric(items[column], errors="coerce").astype(float)
    rows = pd.DataFrame({"run_id": items["run_id"], "id": ids.astype("category"), "score": scores})
    return ItemScores(rows.dropna()) if scores.notna().any() else None


def with_item_luck(
    mean: Mean, influences: Sequence[sparse.csr_array], samples: Sequence[ItemSample]
) -> Mean:
    """Widen a mean over seeds by what its seeds have in common through their test items.

    `influences` has one matrix for each independent group of runs, and `samples` are those that
    went into them. Where all runs have the same items, this is a two-way analysis of variance.
    Items that each seed draws anew add nothing, as the seeds' own spread has their luck.
    """
    k = len(np.unique(np.concatenate([sample.used for sample in samples])))
    if mean.n < 2 or k < 2:
        return mean
    by_item, noise = 0, 0.0  # `noise` is the part that the seeds' error has too
    for influence in influences:
        n = influence.shape[0]
        of_group = influence.sum(axis=0) / n
        by_item += of_group
        noise += ((influence.data**2).sum() / n - (of_group**2).sum()) / (n - 1)
    # A test set may lack the rare items that are got wrong, or on which two sides differ.
    unseen = 2 / k**2 if all(sample.is_right_or_wrong for sample in samples) else 0
    between_items = float(np.sum(by_item**2))
    if not (from_items := max(between_items - noise, 0) + unseen):
        return mean
    variance = mean.error**2 + from_items
    df = variance**2 / (mean.error**4 / mean.df + (between_items + unseen) ** 2 / (k - 1))
    return replace(
        mean,
        error=math.sqrt(variance),
        df=max(df, min(mean.df, k - 1)),
        error_from_items=math.sqrt(from_items),
        over_seeds=mean,
    )
