"""Trains runs on one core: sets up the kernel's arrays and follows the protocol."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from trainables.contract import Result, Run, find_hook
from trainables.nmf import kernel
from trainables.nmf.corpus import Corpus
from trainables.nmf.features import Features, hac_features
from trainables.nmf.kernel import TILE, Doubles, Indices, Rule, Scratch
from trainables.nmf.memory import initial_memory
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import draw_lesson, pauses_for_tests, score
from trainables.simd import LANES, aligned_zeros

_features = lru_cache(maxsize=1)(hac_features)


class Learner:
    """One run's weights, on a core."""

    def __init__(self, parameters: NmfParameters, corpus: Corpus, seed: int) -> None:
        features = _features(corpus, parameters.lags)
        self.counts = features.counts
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
        return kernel.present(
            self.memory, self.rule, self.scratch, self.counts, utterances, labels, float(theta)
        )

    def activations(self, utterances: Indices) -> Doubles:
        utterances = _checked(utterances, len(self.counts.starts) - 1, "utterance")
        return kernel.activations(self.memory, self.rule, self.scratch, self.counts, utterances)


class _CleanStart:
    """A learner after the clean phase, which all conditions of one seed have in common."""

    def __init__(self, run: Run[NmfParameters], corpus: Corpus, is_shared: bool) -> None:
        self.learner = Learner(run.parameters, corpus, run.seed)
        clean = draw_lesson(run.parameters, corpus, run.seed).clean
        self.learner.present(clean, corpus.targets[clean], theta=0)
        self.activations = self.learner.activations(corpus.test)
        arrays = map(np.asarray, self.learner.memory if is_shared else ())
        self._saved = [(array, array.copy()) for array in arrays]

    def rewind(self) -> None:
        for array, saved in self._saved:
            np.copyto(array, saved)


def train(runs: Sequence[Run[NmfParameters]], corpus: Corpus) -> Iterator[Result]:
    for _, group in groupby(
        runs, lambda run: (replace(run.parameters, theta=0, lambda_=0), run.seed)
    ):
        first, *others = group
        start = _CleanStart(first, corpus, is_shared=bool(others))
        yield _train_one(first, corpus, start)
        for run in others:
            start.rewind()
            yield _train_one(run, corpus, start)
        del start  # before the next is built, so that there is never room for two


def _train_one(run: Run[NmfParameters], corpus: Corpus, start: _CleanStart) -> Result:
    lesson = draw_lesson(run.parameters, corpus, run.seed)
    learner = start.learner
    learned, tests = [], [start.activations]
    gate, state = find_hook(run.parameters.gate), dict[str, Any]()
    for begin, end in pairwise(pauses_for_tests(run, lesson)):
        stimuli, labels = lesson.stimuli[begin:end], lesson.presented[begin:end]
        if gate:
            decide = partial(gate, theta=run.parameters.theta, state=state)
            learned.append(_present_through(decide, learner, stimuli, labels))
        else:
            learned.append(learner.present(stimuli, labels, run.parameters.theta))
        tests.append(learner.activations(corpus.test))
    return score(run, corpus, lesson, np.concatenate(learned), np.array(tests))


def _present_through(
    decide: Callable[[Doubles, int], int], learner: Learner, stimuli: Indices, labels: Indices
) -> Indices:
    """Learn each stimulus as the keyword that a user's gate picks."""
    learned = labels.copy()
    for position in range(len(stimuli)):
        one = slice(position, position + 1)
        (activations,) = learner.activations(stimuli[one])
        keyword = decide(activations / activations.sum(), int(labels[position]))
        if not isinstance(keyword, int | np.integer) or isinstance(keyword, bool):
            raise TypeError(f"a gate returns the index of a keyword; got {keyword!r}")
        learned[position] = keyword
        learner.present(stimuli[one], learned[one], theta=0)
    return learned


def _checked(indices: Indices, count: int, what: str) -> Indices:
    array = np.asarray(indices)
    if len(array) and not 0 <= array.min() <= array.max() < count:
        raise IndexError(f"each {what} must be an index from 0 to {count - 1}")
    return array


def _scratch(features: Features, width: int) -> Scratch:
    n_tiles = -(-int(np.diff(features.counts.starts).max()) // TILE)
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
