"""The learner's equations, dense and in float64, as docs/nmf.md states them.

It shares only the random draws with the product.
"""

import numpy as np

from trainables.nmf.protocol import draw_lesson, draw_prior


def hac_vector(labels, codebook_sizes, lags):
    blocks = []
    for stream, size in zip(labels, codebook_sizes, strict=True):
        for lag in lags:
            pairs = np.zeros((size, size))
            for frame in range(len(stream) - lag):
                pairs[stream[frame], stream[frame + lag]] += 1
            blocks.append(pairs.ravel())
    return np.concatenate(blocks)


class DenseLearner:
    def __init__(self, parameters, corpus, seed):
        self.p = parameters
        self.corpus = corpus
        self.n_audio = len(self.audio(0))
        rows = self.n_audio + len(corpus.keywords)
        self.kappa = np.concatenate(list(draw_prior(parameters, rows, seed))).astype(np.float64)
        self.W = self.kappa / self.kappa.sum(axis=0)

    def audio(self, utterance):
        labels = self.corpus.utterances[utterance].labels
        return hac_vector(labels, self.corpus.codebook_sizes, self.p.lags)

    def decode(self, utterance):
        va = self.audio(utterance)
        Wa, Wk = self.W[: self.n_audio], self.W[self.n_audio :]
        column_sums = Wa.sum(axis=0)
        h = np.ones(self.p.rank)
        for _ in range(self.p.decode_steps):
            h = h * (Wa.T @ (va / (Wa @ h))) / column_sums
        return Wk @ h

    def gate(self, utterance, keyword, theta):
        if theta == 0:
            return keyword
        y = self.decode(utterance)
        confidence = 1 - (y.max() - y[keyword]) / y.sum()
        return keyword if confidence > theta else y.argmax()

    def learn(self, utterance, keyword):
        onehot = np.eye(len(self.corpus.keywords))[keyword]
        v = np.concatenate([self.audio(utterance), self.p.beta * onehot])
        W = self.W
        h = np.ones(self.p.rank)
        for _ in range(self.p.nh):
            h = h * (W.T @ (v / (W @ h)))
        for _ in range(self.p.nw):
            C = W * np.outer(v / (W @ h), h)
            h = C.sum(axis=0)
            kappa = self.p.gamma * self.kappa + C
            W = kappa / kappa.sum(axis=0)
        self.W, self.kappa = W, kappa


def run_protocol(learner_class, parameters, corpus, seed, curve=False):
    """Return the keywords learned after the clean phase, and the answers at each test."""
    learner = learner_class(parameters, corpus, seed)
    lesson = draw_lesson(parameters, corpus, seed)
    learned, answers = [], {}

    def test(step):
        answers[step] = np.array([learner.decode(item).argmax() for item in corpus.test])

    for utterance in lesson.clean:
        learner.learn(utterance, corpus.targets[utterance])
    for seen, (utterance, label) in enumerate(zip(lesson.stimuli, lesson.presented, strict=True)):
        if curve and seen % parameters.test_every == 0:
            test(len(lesson.clean) + seen)
        learned.append(learner.gate(utterance, label, parameters.theta))
        learner.learn(utterance, learned[-1])
    test(len(lesson.clean) + len(lesson.stimuli))
    return np.array(learned), answers
