"""An own model: the NMF learner with a threshold that follows its own certainty.

Versteegh et al. (2010) propose a level of active learning that depends on the strength of the
learner's representations. Here that strength is the share of activation that its best guess has
taken lately. A learner that cannot tell words apart yet has a low threshold, and so trusts labels.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from trainables.nmf.data.corpus_file import BUILT_IN, read_corpus
from trainables.nmf.learner import Learner
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import draw_lesson

Share = Annotated[float, Interval(ge=0, le=1)]
TEST_EVERY = 150
BUILT_IN_CORPUS = read_corpus(BUILT_IN)  # at the top of the module, so once per worker
# Loading the compiled kernel takes a moment, which each run's process then inherits.
_learner, _first = Learner(NmfParameters(), BUILT_IN_CORPUS, seed=0), BUILT_IN_CORPUS.train[:1]
_learner.present(_first, BUILT_IN_CORPUS.targets[_first], theta=0)
_learner.activations(_first)


def train(
    seed: int,
    gate: Literal["adaptive", "fixed"] = "adaptive",
    theta: Share = 0.0,  # the fixed threshold, or where the adaptive one starts
    rate: Share = 0.05,  # how fast the adaptive one follows
    lambda_: Share = 0.4,
    clean_per_keyword: int = 4,
    data: Path | None = None,
) -> Iterator[dict[str, float]]:
    corpus = read_corpus(data) if data else BUILT_IN_CORPUS
    parameters = NmfParameters(lambda_=lambda_, clean_per_keyword=clean_per_keyword)
    lesson, learner = draw_lesson(parameters, corpus, seed), Learner(parameters, corpus, seed)
    learner.present(lesson.clean, corpus.targets[lesson.clean], theta=0)

    for step, (utterance, label) in enumerate(
        zip(lesson.stimuli, lesson.presented, strict=True), 1
    ):
        (activations,) = learner.activations(np.array([utterance]))
        shares = activations / activations.sum()
        confidence = 1 - (shares.max() - shares[label])  # the paper's equation 2
        keyword = shares.argmax() if theta > 0 and confidence <= theta else label
        learner.present(np.array([utterance]), np.array([keyword]), theta=0)
        if gate == "adaptive":
            theta += rate * (shares.max() - theta)
        if step % TEST_EVERY == 0 or step == len(lesson.stimuli):
            answers = learner.activations(corpus.test).argmax(axis=1)
            accuracy = np.mean(answers == corpus.targets[corpus.test])
            yield {"step": step, "accuracy": accuracy, "threshold": theta}
