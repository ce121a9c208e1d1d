"""One run's learner on a core: the kernel's arrays, behind checks of their bounds."""

from functools import lru_cache

import numpy as np

from trainables.nmf import kernel
from trainables.nmf.corpus import Corpus
from trainables.nmf.features import Features, hac_features
from trainables.nmf.kernel import TILE, Doubles, Indices, Rule, Scratch
from trainables.nmf.memory import initial_memory
from trainables.nmf.parameters import NmfParameters
from trainables.simd import LANES, aligned_zeros

_features = lru_cache(maxsize=1)(hac_features)


class Learner:
    """One run's weights, on a core."""

    def __init__(self, parameters: NmfParameters, corpus: Corpus, seed: int) -> None:
        features = _features(corpus, parameters.lags)
        self.counts = features.counts
        self.heard = np.empty((0, 0))  # what the gate saw in the last `present`; NaN at θ = 0
        audio = aligned_zeros(len(features.used), -(-parameters.rank // LANES) * LANES)
        self.memory = initial_memory(parameters, features, len(corpus.keywords), seed, audio)
        self.scratch = _scratch(features, self.memory.audio.shape[1])
        self.rule = Rule(
            float(parameters.beta),
            float(parameters.gamma),
            parameters.nh,
            parameters.nw,
            parameters.decode_steps,
            decay=parameters.gamma ** np.arange(len(corpus.train) + 1, dtype=np.float64),
        )

    def present(self, utterances: Indices, labels: Indices, theta: float) -> Indices:
        """Learn from these utterances in turn, and return the keyword learned for each."""
        # The kernel checks no bounds.
        utterances = _checked(utterances, len(self.counts.starts) - 1, "utterance")
        labels = _checked(labels, len(self.memory.keywords), "label")
        if len(labels) != len(utterances):
            raise ValueError(f"{len(utterances)} utterances came with {len(labels)} labels")
        if (oldest := self.memory.clock[0] + len(utterances)) >= len(self.rule.decay):
            ages = np.arange(2 * oldest, dtype=np.float64)
            self.rule = self.rule._replace(decay=self.rule.gamma**ages)
        self.heard = np.full((len(labels), len(self.memory.keywords)), np.nan)
        return kernel.present(
            self.memory,
            self.rule,
            self.scratch,
            self.counts,
            utterances,
            labels,
            float(theta),
            self.heard,
        )

    def activations(self, utterances: Indices) -> Doubles:
        utterances = _checked(utterances, len(self.counts.starts) - 1, "utterance")
        return kernel.activations(self.memory, self.rule, self.scratch, self.counts, utterances)


def _checked(indices: Indices, count: int, what: str) -> Indices:
    array = np.asarray(indices)
    if len(array) and not 0 <= array.min() <= array.max() < count:
        raise IndexError(f"each {what} must be an index from 0 to {count - 1}")
    return array


def _scratch(features: Features, width: int) -> Scratch:
    # At least one, as the kernel reads the first tile before it looks at the number of rows.
    n_tiles = -(-int(np.diff(features.counts.starts).max(initial=1)) // TILE)
    return Scratch(
        tiles=aligned_zeros(n_tiles, width, TILE),
        counts=aligned_zeros(n_tiles * TILE),
        rows=np.zeros(n_tiles * TILE, np.intp),
        offsets=np.zeros(n_tiles * TILE, np.intp),
        retained=aligned_zeros(n_tiles * TILE, width),
        decays=aligned_zeros(n_tiles * TILE),
        ratios=aligned_zeros(n_tiles * TILE),
        u=aligned_zeros(width),
        partial_sums=aligned_zeros(width, LANES),
    )
