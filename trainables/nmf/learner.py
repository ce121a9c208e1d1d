"""Trains runs on one core: sets up the kernel's arrays and follows the protocol."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from trainables.contract import Result, Run
from trainables.nmf import kernel
from trainables.nmf.corpus import Corpus
from trainables.nmf.features import Features, hac_features
from trainables.nmf.kernel import TILE, Doubles, Indices, Memory, Rule, Scratch
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import draw_lesson, draw_prior, pauses_for_tests, score
from trainables.nmf.simd import LANES, aligned_zeros

_features = lru_cache(maxsize=1)(hac_features)


class Learner:
    def __init__(self, parameters: NmfParameters, corpus: Corpus, seed: int) -> None:
        features = _features(corpus, parameters.lags)
        self.counts = features.counts
        self.memory = _initial_memory(parameters, features, len(corpus.keywords), seed)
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
        return kernel.present(
            self.memory, self.rule, self.scratch, self.counts, utterances, labels, float(theta)
        )

    def activations(self, utterances: Indices) -> Doubles:
        return kernel.activations(self.memory, self.rule, self.scratch, self.counts, utterances)


class _CleanStart:
    """A learner after the clean phase, which all conditions of one seed have in common."""

    def __init__(self, parameters: NmfParameters, corpus: Corpus, seed: int) -> None:
        self._learner = Learner(parameters, corpus, seed)
        clean = draw_lesson(parameters, corpus, seed).clean
        self._learner.present(clean, corpus.targets[clean], theta=0)
        self.activations = self._learner.activations(corpus.test)
        self._saved = [(array, array.copy()) for array in map(np.asarray, self._learner.memory)]

    def rewind(self) -> Learner:
        for array, saved in self._saved:
            np.copyto(array, saved)
        return self._learner


def train(runs: Sequence[Run[NmfParameters]], corpus: Corpus) -> Iterator[Result]:
    start, start_key = None, None
    for run in runs:
        key = (replace(run.parameters, theta=0, lambda_=0), run.seed)
        if start is None or key != start_key:
            del start  # before the next is built, so that there is never room for two
            start, start_key = _CleanStart(run.parameters, corpus, run.seed), key
        yield _train_one(run, corpus, start)


def _train_one(run: Run[NmfParameters], corpus: Corpus, start: _CleanStart) -> Result:
    lesson = draw_lesson(run.parameters, corpus, run.seed)
    learner = start.rewind()
    learned, tests = [], [start.activations]
    for begin, end in pairwise(pauses_for_tests(run, lesson)):
        stimuli, labels = lesson.stimuli[begin:end], lesson.presented[begin:end]
        learned.append(learner.present(stimuli, labels, run.parameters.theta))
        tests.append(learner.activations(corpus.test))
    if not np.isfinite(tests[-1]).all():
        step = len(lesson.clean) + len(lesson.stimuli)
        return Result("diverged", error=f"keyword activations are not finite at step {step}")
    return score(run, corpus, lesson, np.concatenate(learned), np.argmax(tests, axis=2))


def _initial_memory(
    parameters: NmfParameters, features: Features, n_keywords: int, seed: int
) -> Memory:
    """Keep the rows that the corpus uses; the others matter only through the column sums."""
    rank, used = parameters.rank, features.used
    audio = aligned_zeros(len(used), -(-rank // LANES) * LANES)
    audio_sums, keywords = np.zeros(rank), []
    first = 0
    for block in draw_prior(parameters, features.dimensions + n_keywords, seed):
        audio_part, keyword_part = np.split(block, [max(features.dimensions - first, 0)])
        low, high = np.searchsorted(used, [first, first + len(block)])
        audio[low:high, :rank] = audio_part[used[low:high] - first]
        audio_sums += audio_part.sum(axis=0, dtype=np.float64)
        keywords.append(keyword_part.astype(np.float64))
        first += len(block)
    learned_at, clock = np.zeros(len(used), np.int64), np.zeros(1, np.int64)
    return Memory(audio, learned_at, audio_sums, np.concatenate(keywords), clock)


def _scratch(features: Features, width: int) -> Scratch:
    n_tiles = -(-int(np.diff(features.counts.starts).max()) // TILE)
    return Scratch(
        tiles=aligned_zeros(n_tiles, width, TILE),
        counts=aligned_zeros(n_tiles * TILE),
        offsets=np.zeros(n_tiles * TILE, np.intp),
        retained=aligned_zeros(n_tiles * TILE, width),
        u=aligned_zeros(width),
        partial_sums=aligned_zeros(width, LANES),
    )
