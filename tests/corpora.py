"""Small made-up corpora."""

import numpy as np

from trainables.nmf.corpus import Corpus, Utterance


def make_corpus(n_keywords=3, train=8, test=3, frames=(12, 60), sizes=(9, 7), seed=0):
    """Each keyword has a pattern of labels, set among random ones."""
    rng = np.random.default_rng(seed)
    highs = np.array(sizes)[:, None]
    utterances = []
    for keyword in range(n_keywords):
        pattern = rng.integers(highs, size=(len(sizes), 10))
        for number in range(train + test):
            labels = rng.integers(highs, size=(len(sizes), rng.integers(*frames)))
            start = rng.integers(labels.shape[1] - 9)
            labels[:, start : start + 10] = pattern
            name = f"word{keyword:02}"
            utterances.append(
                Utterance(f"{name}/{number}", name, number >= train, labels.astype(np.uint8))
            )
    return Corpus(tuple(utterances), sizes, synthetic=True)
