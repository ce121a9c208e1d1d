"""What a seed decides: the initial weights, the order of stimuli, and which labels are wrong.

Each draws from its own stream, so two conditions with one seed differ only in the condition.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainables.contract import Result, Run, as_columns, find_hook
from trainables.nmf.corpus import Corpus
from trainables.nmf.parameters import NmfParameters
from trainables.seeding import stream

WEIGHTS, ORDER, NOISE = range(3)
ROWS_PER_DRAW = 4096
ITEMS_PER_TEST_PASS = 10  # in a stack

Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Lesson:
    """What one run is shown, in order."""

    clean: Indices  # utterances shown with their true keyword, and no gate
    stimuli: Indices  # the utterances that follow
    presented: Indices  # the keyword shown with each of `stimuli`
    tested: Indices  # the corpus's test items, and then those set aside for validation


def phase_sizes(parameters: NmfParameters, corpus: Corpus) -> tuple[int, int]:
    """The number of stimuli in the clean phase and after it."""
    tokens = np.bincount(corpus.targets[corpus.train]) - parameters.validation_per_keyword
    clean = int(np.minimum(tokens, parameters.clean_per_keyword).sum())
    return clean, min(parameters.stimuli, int(tokens.sum()) - clean)


def draw_lesson(parameters: NmfParameters, corpus: Corpus, seed: int) -> Lesson:
    order = stream(seed, ORDER)
    shuffled = order.permutation(corpus.train)
    # Taking every keyword's first token, then every second one, keeps both phases balanced.
    token_number = np.empty(len(shuffled), np.intp)
    for keyword in range(len(corpus.keywords)):
        has_keyword = corpus.targets[shuffled] == keyword
        token_number[has_keyword] = np.arange(has_keyword.sum())
    balanced = shuffled[np.argsort(token_number, kind="stable")]
    validation, balanced = np.split(
        balanced, [(token_number < parameters.validation_per_keyword).sum()]
    )
    n_clean, n_stimuli = phase_sizes(parameters, corpus)
    clean = order.permutation(balanced[:n_clean])
    stimuli = order.permutation(balanced[n_clean : n_clean + n_stimuli])

    presented = _draw_labels(parameters, corpus.targets[stimuli], len(corpus.keywords), seed)
    return Lesson(clean, stimuli, presented, np.concatenate([corpus.test, validation]))


def _draw_labels(parameters: NmfParameters, truth: Indices, n_keywords: int, seed: int) -> Indices:
    rng = stream(seed, NOISE)
    if corrupt := find_hook(parameters.noise, parameters.own):
        labels = np.asarray(corrupt(truth.copy(), n_keywords, lambda_=parameters.lambda_, rng=rng))
        if labels.shape != truth.shape or not np.isin(labels, range(n_keywords)).all():
            raise ValueError(
                f"a noise function returns {len(truth)} labels from 0 to {n_keywords - 1}, one for "
                f"each stimulus; got {labels!r:.80}"
            )
        return labels.astype(np.intp)
    # The draws do not depend on lambda, so a label wrong at .2 is wrong in the same way at .4.
    is_wrong = rng.random(len(truth)) < parameters.lambda_
    other = (truth + rng.integers(1, n_keywords, len(truth))) % n_keywords
    return np.where(is_wrong, other, truth)


def draw_prior(parameters: NmfParameters, rows: int, seed: int) -> Iterator[NDArray[np.float32]]:
    """The initial kappa = k0 · U(0.5, 1.5), in blocks of rows to spare memory."""
    rng = stream(seed, WEIGHTS)
    for start in range(0, rows, ROWS_PER_DRAW):
        uniform = rng.random((min(ROWS_PER_DRAW, rows - start), parameters.rank), np.float32)
        uniform += np.float32(0.5)
        uniform *= np.float32(parameters.k0)
        yield uniform


def pauses_for_tests(run: Run[NmfParameters], lesson: Lesson) -> list[int]:
    """After how many of `lesson.stimuli` the learner is tested."""
    end = len(lesson.stimuli)
    return [*range(0, end, run.parameters.test_every), end] if run.wants_curve else [0, end]


def accuracies(
    corpus: Corpus, lesson: Lesson, activations: NDArray[np.float64]
) -> dict[str, float]:
    """Score one test, from its activations (items × keywords)."""
    correct = activations.argmax(axis=1) == corpus.targets[lesson.tested]
    test, validation = np.split(correct, [len(corpus.test)])
    scores = {"accuracy": float(test.mean())}
    return scores | {"validation_accuracy": float(validation.mean())} if len(validation) else scores


def score(
    run: Run[NmfParameters],
    corpus: Corpus,
    lesson: Lesson,
    learned: Indices,
    tests: NDArray[np.float64],
) -> Result:
    """Sum up a run from the keywords it learned and its activations (tests × items × keywords)."""
    steps = [len(lesson.clean) + point for point in pauses_for_tests(run, lesson)]
    if not np.isfinite(tests[-1]).all():
        return Result("diverged", error=f"keyword activations are not finite at step {steps[-1]}")
    answers = tests[:, : len(corpus.test)].argmax(axis=2)
    truth = corpus.targets[lesson.stimuli]
    was_wrong = lesson.presented != truth
    correct = answers == corpus.targets[corpus.test]
    scores = [accuracies(corpus, lesson, activations) for activations in tests]
    rows = [{"step": step, **row} for step, row in zip(steps, scores, strict=True)]
    return Result(
        metrics={
            **scores[-1],
            "accuracy_after_clean": scores[0]["accuracy"],
            "chance": 1 / len(corpus.keywords),
            "wrong_labels": int(was_wrong.sum()),
            **(
                {}
                if run.parameters.noise == "uniform"
                else {"wrong_share": float(was_wrong.mean())}
            ),
            "corrected": int((was_wrong & (learned == truth)).sum()),
            "overruled": int((~was_wrong & (learned != truth)).sum()),
            "n_clean": len(lesson.clean),
            "n_stimuli": len(lesson.stimuli),
            "n_test": len(corpus.test),
            "n_keywords": len(corpus.keywords),
        },
        curve=as_columns(rows) if run.wants_curve else None,
        items={
            "item": [corpus.utterances[index].name for index in corpus.test],
            "keyword": [corpus.utterances[index].keyword for index in corpus.test],
            "answer": [corpus.keywords[answer] for answer in answers[-1]],
            "correct": correct[-1].tolist(),
            # McNemar's test of the gain over training compares these with `correct`.
            "correct_after_clean": correct[0].tolist(),
        },
    )
