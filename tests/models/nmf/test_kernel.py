"""The kernel and the PyTorch stack against the dense transcription of the equations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.corpora import make_corpus
from tests.devices import DEVICES, OnDevice, needs_card
from tests.nmf_oracle import DenseLearner, hac_vector, run_protocol
from trainables.contract import Context, Run
from trainables.nmf.features import hac_features
from trainables.nmf.learner import Learner
from trainables.nmf.memory import Memory
from trainables.nmf.model import NmfModel
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import draw_lesson
from trainables.nmf.stack import LearnerStack

corpora = st.builds(
    make_corpus,
    n_keywords=st.integers(2, 13),
    train=st.integers(3, 6),
    test=st.just(2),
    frames=st.sampled_from([(10, 14), (12, 90)]),
    seed=st.integers(0, 99),
)
all_parameters = st.builds(
    NmfParameters,
    theta=st.sampled_from([0.0, 1.0]) | st.floats(0.05, 0.95),
    lambda_=st.floats(0, 1),
    rank=st.integers(1, 40),
    beta=st.sampled_from([1.0, 30.0, 1000.0]),
    gamma=st.sampled_from([0.5, 1.0]) | st.floats(0.5, 1),
    k0=st.sampled_from([1e-6, 1e-3, 1.0]),
    nh=st.integers(0, 10),
    nw=st.integers(1, 4),
    decode_steps=st.integers(1, 30),
    clean_per_keyword=st.integers(0, 2),
)


on_every_path = pytest.mark.parametrize(
    "device", [None, "cpu", pytest.param("cuda", marks=needs_card)], ids=["kernel", "cpu", "cuda"]
)


def train(runs, corpus, device=None):
    return NmfModel().train(runs, corpus, OnDevice(device) if device else Context())


class StackOfOne:
    """The stack, behind the interface of the kernel's learner."""

    def __init__(self, parameters, corpus, seed, device):
        self.stack, self.device = (
            LearnerStack([Run("", parameters, seed, False)], corpus, device),
            device,
        )

    @property
    def memory(self):
        stack = self.stack
        parts = (
            stack.audio[0, :-1],
            stack.learned_at[0, :-1],
            stack.audio_sums[0],
            stack.keywords[0],
        )
        return Memory(*(part.cpu().numpy() for part in parts), np.array([stack.clock]))

    def activations(self, utterances):
        return (
            self.stack.activations(torch.tensor(utterances[None]).to(self.device))[0].cpu().numpy()
        )

    def present(self, utterances, labels, theta):
        arguments = (utterances, labels, np.array([theta]))
        return self.stack.present(*(torch.tensor(a).to(self.device) for a in arguments)).tolist()


def kappa_of(learner, features, gamma):
    """The kernel's kappa on the rows that it keeps: the used audio rows, then the keywords."""
    memory = learner.memory
    age = memory.clock[0] - memory.learned_at
    audio = memory.audio[:, : len(memory.audio_sums)] * gamma ** age[:, None].astype(float)
    rows = np.concatenate([features.used, features.dimensions + np.arange(len(memory.keywords))])
    return rows, np.vstack([audio, memory.keywords])


@on_every_path
@settings(max_examples=60)
@given(corpora, all_parameters, st.integers(0, 99))
def test_every_step_follows_the_equations(device, corpus, parameters, seed):
    """Learning amplifies rounding, so the oracle starts each step from the kernel's state."""
    arguments = (parameters, corpus, seed)
    learner = StackOfOne(*arguments, device) if device else Learner(*arguments)
    oracle = DenseLearner(*arguments)
    features = hac_features(corpus, parameters.lags)
    lesson = draw_lesson(parameters, corpus, seed)
    for utterance, label in zip(lesson.stimuli, lesson.presented, strict=True):
        y, expected = learner.activations(np.array([utterance]))[0], oracle.decode(utterance)
        np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-4 * expected.sum())

        learned = learner.present(np.array([utterance]), np.array([label]), parameters.theta)[0]
        second, best = np.sort(expected)[-2:] / expected.sum()
        confidence = 1 - best + expected[label] / expected.sum()
        near_threshold = 0 < parameters.theta < 1 and abs(confidence - parameters.theta) < 1e-3
        if best - second > 1e-3 and not near_threshold:
            assert learned == oracle.gate(utterance, label, parameters.theta)

        oracle.learn(utterance, learned)
        rows, kappa = kappa_of(learner, features, parameters.gamma)
        np.testing.assert_allclose(kappa, oracle.kappa[rows], rtol=2e-3, atol=1e-7)
        np.testing.assert_allclose(
            learner.memory.audio_sums, oracle.kappa[: oracle.n_audio].sum(axis=0), rtol=2e-3
        )
        oracle.kappa[rows] = kappa
        oracle.W = oracle.kappa / oracle.kappa.sum(axis=0)


@on_every_path
@pytest.mark.parametrize("gamma", [0.5, 0.85, 0.97, 1.0])
@pytest.mark.parametrize("theta", [0.0, 0.7, 1.0])
def test_a_whole_run_makes_the_oracles_decisions(theta, gamma, device):
    """At gamma .5, 200 stimuli shrink the prior by 1e-60, far past the range of float32."""
    corpus = make_corpus(n_keywords=4, train=50, test=5, frames=(12, 25), sizes=(20, 15))
    parameters = NmfParameters(
        theta=theta, lambda_=0.3, rank=8, beta=30, gamma=gamma, test_every=50
    )
    learned, answers = run_protocol(DenseLearner, parameters, corpus, seed=1, curve=True)

    (result,) = train([Run("", parameters, 1, wants_curve=True)], corpus, device)

    lesson = draw_lesson(parameters, corpus, seed=1)
    truth = corpus.targets[lesson.stimuli]
    outcomes = list(zip(lesson.presented == truth, learned == truth, strict=True))
    assert result.metrics["corrected"] == outcomes.count((False, True))
    assert result.metrics["overruled"] == outcomes.count((True, False))
    assert result.metrics["wrong_labels"] == sum(lesson.presented != truth)
    assert result.curve["step"] == list(answers) == [16, 66, 116, 166, 200]
    accuracy = [np.mean(own == corpus.targets[corpus.test]) for own in answers.values()]
    assert result.curve["accuracy"] == accuracy
    assert result.items["answer"] == [corpus.keywords[index] for index in answers[200]]


def test_the_built_in_corpus_at_full_size_follows_the_equations():
    corpus, _ = NmfModel().load_data(None)
    parameters = NmfParameters()
    learner, oracle = Learner(parameters, corpus, 0), DenseLearner(parameters, corpus, 0)
    stimuli = draw_lesson(parameters, corpus, 0).clean[:6]
    learner.present(stimuli, corpus.targets[stimuli], theta=0)
    for utterance in stimuli:
        oracle.learn(utterance, corpus.targets[utterance])

    expected = [oracle.decode(item) for item in corpus.test[:3]]
    assert oracle.n_audio == 110_000
    np.testing.assert_allclose(learner.activations(corpus.test[:3]), expected, rtol=1e-2, atol=1e-3)


@given(corpora, st.integers(1, 9), st.integers(1, 15))
@settings(max_examples=20)
def test_features_count_label_pairs(corpus, short_lag, long_lag):
    features = hac_features(corpus, (short_lag, long_lag))
    starts, rows, values = features.counts
    for position, utterance in enumerate(corpus.utterances):
        dense = np.zeros(features.dimensions)
        own = slice(starts[position], starts[position + 1])
        dense[features.used[rows[own]]] = values[own]
        expected = hac_vector(utterance.labels, corpus.codebook_sizes, (short_lag, long_lag))
        np.testing.assert_array_equal(dense, expected)


def test_a_result_depends_neither_on_pack_mates_nor_on_its_curve():
    corpus = make_corpus(train=20)
    runs = [
        Run("", NmfParameters(theta=theta, lambda_=0.4, rank=rank), seed, wants_curve=False)
        for seed in (0, 1)
        for rank in (5, 20)
        for theta in (0.0, 0.8)
    ]
    alone = [next(train([run], corpus)) for run in runs]

    assert list(train(runs, corpus)) == alone
    assert list(train(runs[::-1], corpus)) == alone[::-1]
    with_curves = train([replace(run, wants_curve=True) for run in runs], corpus)
    assert [replace(result, curve=None) for result in with_curves] == alone


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 0.2, 0.5, 0.8, 1]), st.sampled_from([0, 0.05, 0.4]), st.booleans()
        ),
        min_size=2,
        max_size=12,
    ),
    st.integers(0, 99),
)
def test_conditions_that_share_their_beginning_end_as_they_would_alone(conditions, seed):
    corpus = make_corpus(train=20)
    runs = [
        Run(
            "",
            NmfParameters(theta=theta, lambda_=level, rank=9, validation_per_keyword=2),
            seed,
            wants_curve,
        )
        for theta, level, wants_curve in conditions
    ]
    assert list(train(runs, corpus)) == [next(train([run], corpus)) for run in runs]


def test_a_condition_that_chooses_as_an_earlier_one_did_is_not_trained(monkeypatch):
    runs = [Run("", NmfParameters(theta=1, lambda_=level, rank=9), 0, False) for level in (0, 0.4)]
    results = train(runs, make_corpus(train=20))
    first = next(results)
    monkeypatch.setattr(Learner, "present", None)
    second = next(results)
    assert second.items == first.items
    assert second.metrics["wrong_labels"] > first.metrics["wrong_labels"] == 0


@on_every_path
def test_validation_items_are_never_learned_and_are_scored_as_the_equations_say(device):
    corpus = make_corpus(n_keywords=4, train=20, test=5, frames=(12, 25), sizes=(20, 15))
    parameters = NmfParameters(lambda_=0.7, rank=3, beta=30, validation_per_keyword=6)
    results = train([Run("", parameters, seed, False) for seed in (0, 1)], corpus, device)
    splits = []
    for seed, result in enumerate(results):
        lesson, oracle = (
            draw_lesson(parameters, corpus, seed),
            DenseLearner(parameters, corpus, seed),
        )
        shown = [*lesson.clean, *lesson.stimuli]
        splits.append(validation := sorted(set(corpus.train) - set(shown)))
        for utterance, label in zip(
            shown, [*corpus.targets[lesson.clean], *lesson.presented], strict=True
        ):
            oracle.learn(utterance, label)
        right = [oracle.decode(item).argmax() == corpus.targets[item] for item in validation]
        assert np.bincount(corpus.targets[validation]).tolist() == [6] * 4
        assert result.metrics["validation_accuracy"] == np.mean(right) < 1
        assert len(result.items["item"]) == len(corpus.test)
    assert splits[0] != splits[1]


@pytest.mark.parametrize("device", DEVICES)
def test_a_stack_gives_each_run_the_kernels_result(device):
    corpus = make_corpus(train=20)
    runs = [
        Run("", NmfParameters(theta=theta, lambda_=level, rank=12), seed, wants_curve=True)
        for seed in (0, 1)
        for level in (0.0, 0.4)
        for theta in (0.0, 0.8, 1.0)
    ]
    assert list(train(runs, corpus, device)) == list(train(runs, corpus))


@pytest.mark.parametrize("beta", [1e-3, 1e6])
@pytest.mark.parametrize(("gamma", "k0", "nh"), [(0.5, 1e-9, 200), (0.5, 1e3, 0), (1.0, 1e-9, 200)])
def test_the_ends_of_the_allowed_ranges_stay_finite(beta, gamma, k0, nh):
    corpus = make_corpus(n_keywords=3, train=400, frames=(10, 14), sizes=(40, 40))
    parameters = NmfParameters(
        theta=0.9, lambda_=0.5, rank=30, beta=beta, gamma=gamma, k0=k0, nh=nh, stimuli=1200
    )
    (result,) = train([Run("", parameters, 0, wants_curve=False)], corpus)
    assert result.status == "ok"
