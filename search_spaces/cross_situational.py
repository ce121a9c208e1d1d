"""Two models of cross-situational word learning, each fitted to a simulated participant.

In a trial the participant hears a word, sees its object among three others, and points at one.

- `assoc` counts how often the word has come with each object, and points at the most frequent.
- `pbv`, propose but verify (Trueswell et al. 2013), points at its last guess if that is in view.

Each does so with the probability `memory`, and otherwise guesses. A seed is a participant.
"""

import numpy as np
from numpy.typing import NDArray

WORDS, OBJECTS_IN_VIEW, TRIALS_PER_WORD = 18, 4, 10
MEMORIES = np.linspace(0, 0.99, 100)  # the values that a fit tries

Array = NDArray[np.float64]
Trial = tuple[int, NDArray[np.intp], int]  # the word, the objects in view, and the position chosen


class Learner:
    """What a participant could remember of the trials so far."""

    def __init__(self, model: str) -> None:
        self.model, self.strengths = model, np.zeros((WORDS, WORDS))

    def preference(self, word: int, view: NDArray[np.intp]) -> Array:
        """Give the chance of each choice, if memory serves."""
        strengths = self.strengths[word, view]
        is_best = strengths == strengths.max()
        chances: Array = is_best / is_best.sum()
        return chances

    def learn(self, word: int, view: NDArray[np.intp], choice: int) -> None:
        if self.model == "assoc":
            self.strengths[word, view] += 1
        else:
            self.strengths[word] = np.arange(WORDS) == view[choice]


def simulate(model: str, memory: float, rng: np.random.Generator) -> list[Trial]:
    learner, trials = Learner(model), []
    for word in rng.permutation(np.repeat(np.arange(WORDS), TRIALS_PER_WORD)):
        others = rng.choice(np.delete(np.arange(WORDS), word), OBJECTS_IN_VIEW - 1, replace=False)
        view = np.append(others, word)
        chances = memory * learner.preference(word, view) + (1 - memory) / OBJECTS_IN_VIEW
        trials.append((word, view, int(rng.choice(OBJECTS_IN_VIEW, p=chances))))
        learner.learn(*trials[-1])
    return trials


def log_likelihoods(model: str, trials: list[Trial]) -> Array:
    """Give the mean log likelihood of a choice, for each of MEMORIES."""
    learner, preferences = Learner(model), []
    for word, view, choice in trials:
        preferences.append(learner.preference(word, view)[choice])
        learner.learn(word, view, choice)
    chances = np.outer(preferences, MEMORIES) + (1 - MEMORIES) / OBJECTS_IN_VIEW
    means: Array = np.log(chances).mean(axis=0)
    return means


def train(seed: int, truth: str, fitted: str) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    memory = rng.uniform(0.1, 0.9)
    scores = log_likelihoods(fitted, simulate(truth, memory, rng))
    return {
        "true_memory": memory,
        "fitted_memory": MEMORIES[scores.argmax()],
        "log_likelihood": scores.max(),
    }
