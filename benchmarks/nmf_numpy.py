"""The learner as good NumPy would have it: only a stimulus's non-zero rows are touched."""

from functools import cache

import numpy as np

from tests.nmf_oracle import DenseLearner
from trainables.nmf.features import hac_features
from trainables.nmf.protocol import draw_prior

cached_features = cache(hac_features)


class SparseLearner(DenseLearner):
    """Keeps kappa = scale * K, so that forgetting is one multiplication."""

    dtype = np.float32

    def __init__(self, parameters, corpus, seed):
        self.p = parameters
        self.features = cached_features(corpus, parameters.lags)
        self.n_audio = self.features.dimensions
        rows = self.n_audio + len(corpus.keywords)
        self.K = np.concatenate(list(draw_prior(parameters, rows, seed)), dtype=self.dtype)
        self.sums = self.K.sum(axis=0, dtype=np.float64).astype(self.dtype)
        self.scale = 1.0

    def nonzero(self, utterance):
        counts = self.features.counts
        own = slice(counts.starts[utterance], counts.starts[utterance + 1])
        return self.features.used[counts.rows[own]], counts.values[own].astype(self.dtype)

    def update_h(self, block, v, sums, steps):
        """Return u = h / colsum(K)."""
        u = 1 / self.sums
        floor = np.finfo(self.dtype).tiny ** 0.5 / self.sums
        for _ in range(steps):
            u = np.maximum(u * ((v / (block @ u)) @ block) / sums, floor)
        return u

    def decode(self, utterance):
        rows, v = self.nonzero(utterance)
        keywords = self.K[self.n_audio :]
        audio_sums = self.sums - keywords.sum(axis=0)
        return keywords @ self.update_h(self.K[rows], v, audio_sums, self.p.decode_steps)

    def learn(self, utterance, keyword):
        rows, v = self.nonzero(utterance)
        rows, v = np.append(rows, self.n_audio + keyword), np.append(v, self.dtype(self.p.beta))
        before = block = self.K[rows]
        u = self.update_h(block, v, self.sums, self.p.nh)
        self.scale *= self.p.gamma
        for _ in range(self.p.nw):
            added = block * np.outer(v / (block @ u) / self.scale, u)
            h = added.sum(axis=0)
            block, u = before + added, h / (self.sums + h)
        self.K[rows] = block
        self.sums += h


class SparseDoubleLearner(SparseLearner):
    dtype = np.float64
