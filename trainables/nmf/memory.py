"""kappa, in the form that the kernel and the PyTorch stack both keep it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.nmf.features import Features
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import draw_prior

# Floors that keep clear of subnormals, which are slow. An observed count is at least 1.
MIN_FLOAT32 = 1e-30
MIN_FLOAT64 = 1e-140
MIN_COLUMN_SUM = 1e-18


class Memory(NamedTuple):
    """All that a learner has learned."""

    audio: NDArray[np.float32]  # used dimensions × rank or more, each row as of `learned_at`
    learned_at: NDArray[np.int64]  # the clock when each audio row was last learned
    audio_sums: NDArray[np.float64]  # column sums over all audio dimensions, as of now
    keywords: NDArray[np.float64]  # keywords × rank, as of now
    clock: NDArray[np.int64]  # one element: the stimuli learned so far


def initial_memory(
    parameters: NmfParameters,
    features: Features,
    n_keywords: int,
    seed: int,
    audio: NDArray[np.float32],
) -> Memory:
    """Fill `audio` with the rows that the corpus uses; the others matter only in column sums."""
    rank, used = parameters.rank, features.used
    audio_sums, keywords = np.zeros(rank), []
    first = 0
    for block in draw_prior(parameters, features.dimensions + n_keywords, seed):
        audio_part, keyword_part = np.split(block, [max(features.dimensions - first, 0)])
        low, high = np.searchsorted(used, [first, first + len(block)])
        audio[low:high, :rank] = audio_part[used[low:high] - first]
        audio_sums += audio_part.sum(axis=0, dtype=np.float64)
        keywords.append(keyword_part.astype(np.float64))
        first += len(block)
    learned_at, clock = np.zeros(len(audio), np.int64), np.zeros(1, np.int64)
    return Memory(audio, learned_at, audio_sums, np.concatenate(keywords), clock)
