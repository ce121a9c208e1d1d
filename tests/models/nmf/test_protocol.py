import numpy as np
import pytest

from tests.corpora import make_corpus
from trainables.contract import Context, Run
from trainables.errors import InputError
from trainables.nmf.data.corpus_file import BUILT_IN, read_corpus
from trainables.nmf.data.sentences import KEYWORD_ROLES, compose_sentences
from trainables.nmf.learner import Learner
from trainables.nmf.model import NmfModel
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import draw_lesson


@pytest.fixture(scope="module")
def corpus():
    return read_corpus(BUILT_IN)


def test_the_built_in_corpus_has_the_papers_design(corpus):
    assert BUILT_IN.stat().st_size < 2_000_000
    assert corpus.synthetic
    assert set(corpus.keywords) == {
        "mummy",
        "looks",
        "big",
        "lion",
        "see",
        "bottle",
        "square",
        "cat",
        "cow",
        "fish",
    }
    assert np.bincount(corpus.targets[corpus.train]).tolist() == [49] * 10
    assert np.bincount(corpus.targets[corpus.test]).tolist() == [10] * 10
    assert len({utterance.name for utterance in corpus.utterances}) == 590
    for utterance in corpus.utterances:
        words = utterance.name.lower().rstrip(".?").split()
        assert len(words) == 9
        assert [word for word in words if word in KEYWORD_ROLES] == [utterance.keyword]


def test_the_built_in_corpus_holds_the_sentences_that_a_rebuild_would_speak(corpus):
    sentences = compose_sentences(np.random.default_rng(2010))
    assert [item.text for item in sentences] == [item.name for item in corpus.utterances]


def test_both_phases_are_balanced_and_use_each_training_utterance_once(corpus):
    lesson = draw_lesson(NmfParameters(), corpus, seed=3)
    assert np.bincount(corpus.targets[lesson.clean]).tolist() == [4] * 10
    assert np.bincount(corpus.targets[lesson.stimuli]).tolist() == [45] * 10
    assert sorted([*lesson.clean, *lesson.stimuli]) == corpus.train.tolist()


def test_noise_levels_are_nested_within_a_seed(corpus):
    none, some, more = (
        draw_lesson(NmfParameters(lambda_=level), corpus, seed=3) for level in (0, 0.2, 0.5)
    )
    truth = corpus.targets[none.stimuli]
    assert (none.presented == truth).all()
    assert (none.stimuli == more.stimuli).all()
    wrong = some.presented != truth
    assert wrong.any()
    assert (more.presented[wrong] == some.presented[wrong]).all()
    assert (draw_lesson(NmfParameters(), corpus, seed=4).stimuli != none.stimuli).any()


def test_wrong_labels_come_at_rate_lambda_and_evenly_from_the_other_keywords(corpus):
    lessons = [draw_lesson(NmfParameters(lambda_=0.4), corpus, seed) for seed in range(100)]
    shifts = np.concatenate([(one.presented - corpus.targets[one.stimuli]) % 10 for one in lessons])
    np.testing.assert_allclose(np.bincount(shifts) / len(shifts), [0.6] + [0.4 / 9] * 9, atol=0.006)


def test_a_small_corpus_is_used_whole_and_says_so():
    said = NmfModel().describe(NmfParameters(), make_corpus(n_keywords=3, train=8, test=2))
    assert said == "3 keywords; 12 clean stimuli, then 12 of the 450 asked for; 6 test items"


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        (NmfParameters(clean_per_keyword=8), "clean phase takes all 24"),
        (NmfParameters(short_lag=70, long_lag=80), "too few for a pair"),
    ],
)
def test_parameters_that_the_corpus_cannot_serve_are_refused(parameters, cause):
    with pytest.raises(InputError, match=cause):
        NmfModel().describe(parameters, make_corpus())


def test_on_the_built_in_corpus_the_gate_corrects_labels_and_helps(corpus):
    runs = [Run("", NmfParameters(theta=theta, lambda_=0.4), 0, False) for theta in (0, 0.8)]
    passive, active = (result.metrics for result in NmfModel().train(runs, corpus, Context()))
    assert passive["corrected"] == passive["overruled"] == 0
    assert active["corrected"] > 5 * active["overruled"]
    assert active["accuracy"] > passive["accuracy"] + 0.1


def test_a_learner_can_see_its_training_set_twice_and_refuses_what_is_not_in_it():
    corpus = read_corpus(BUILT_IN)
    learner = Learner(NmfParameters(rank=16), corpus, seed=0)
    order = np.random.default_rng(0).permutation(corpus.train)
    for _ in range(2):
        learner.present(order, corpus.targets[order], theta=0)
    answers = learner.activations(corpus.test).argmax(axis=1)
    assert np.mean(answers == corpus.targets[corpus.test]) > 0.8
    with pytest.raises(IndexError, match="utterance"):
        learner.present(np.array([590]), np.array([0]), theta=0)
