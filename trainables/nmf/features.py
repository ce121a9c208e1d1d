"""HAC features: how often each pair of codebook labels occurs at each lag."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.nmf.corpus import Corpus


class Counts(NamedTuple):
    """The non-zero counts of all utterances; utterance u owns `starts[u]:starts[u + 1]`."""

    starts: NDArray[np.int64]
    rows: NDArray[np.int32]
    values: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Features:
    """A corpus's counts of label pairs, over the dimensions that it uses."""

    dimensions: int
    used: NDArray[np.int64]  # the dimensions that occur in the corpus; `counts.rows` index these
    counts: Counts


def hac_features(corpus: Corpus, lags: Sequence[int]) -> Features:
    pairs = [
        np.unique(_pair_ids(utterance.labels, corpus.codebook_sizes, lags), return_counts=True)
        for utterance in corpus.utterances
    ]
    used, rows = np.unique(np.concatenate([ids for ids, _ in pairs]), return_inverse=True)
    counts = Counts(
        starts=np.cumsum([0, *(len(ids) for ids, _ in pairs)]),
        rows=rows.astype(np.int32),
        values=np.concatenate([values for _, values in pairs]).astype(np.float32),
    )
    return Features(len(lags) * sum(size**2 for size in corpus.codebook_sizes), used, counts)


def _pair_ids(
    labels: NDArray[np.uint8], codebook_sizes: Sequence[int], lags: Sequence[int]
) -> NDArray[np.int64]:
    ids = []
    offset = 0
    for stream, size in zip(labels.astype(np.int64), codebook_sizes, strict=True):
        for lag in lags:
            ids.append(offset + stream[:-lag] * size + stream[lag:])
            offset += size**2
    return np.concatenate(ids)
