"""The stacked agent against the plain transcription."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from tests import curiosity_oracle as oracle
from tests.devices import DEVICES, OnDevice
from trainables.contract import Context, Run
from trainables.curiosity import agent
from trainables.curiosity.core_layers import CoreLayers
from trainables.curiosity.data.generated import generate_scenes
from trainables.curiosity.history import SCORES, TRAINING
from trainables.curiosity.parameters import SELECTIONS, CuriosityParameters
from trainables.curiosity.protocol import draw_batches, draw_choices, draw_ties, draw_weights
from trainables.curiosity.scenes import TEST, TRAIN, VALIDATION
from trainables.curiosity.stack import Stack
from trainables.curiosity.training import train

SCENES = generate_scenes((60, 15, 15), n_words=12, width=24)
SMALL = CuriosityParameters(lr=0.01, epochs=4, batch_size=8, hidden=16, embedding=10)


def small_run(seed=0, wants_weights=False, **changes):
    return Run(f"{seed}{changes}", replace(SMALL, **changes), seed, True, wants_weights)


def tensors_of(scenes, objects):
    return torch.tensor(scenes.features[objects]).float(), torch.tensor(scenes.words[objects])


def assert_same_curve(curve, expected):
    assert curve.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(
            np.array(curve[name], float), np.array(values, float), rtol=1e-4, err_msg=name
        )


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(SELECTIONS), min_size=1, max_size=4),
    st.integers(1, 9),
    st.integers(2, 7),
    st.integers(1, 20),
    st.integers(0, 999),
)
def test_choices_loss_and_gradients_are_the_oracles(
    device, selections, n_scenes, size, hidden, seed
):
    rng = np.random.default_rng(seed)
    runs = [
        small_run(seed + row, selection=name, hidden=hidden) for row, name in enumerate(selections)
    ]
    stack = Stack(runs, SCENES, device)
    for tensor in stack.weights:  # away from the start, where the biases are zero
        tensor += torch.tensor(rng.normal(0, 0.3, tensor.shape), dtype=torch.float32).to(device)
    before = [stack.export(row) for row in range(len(runs))]
    objects = rng.integers(len(SCENES.words), size=(len(runs), n_scenes, size))
    random_choices = torch.tensor(rng.integers(size, size=objects.shape[:2]))
    gradients = []
    stack._update = lambda: gradients.extend(tensor.clone() for tensor in stack.gradients)

    chosen, sums = stack.step(torch.tensor(objects).to(device), random_choices.to(device))

    assert not stack.gradients.embedding.any()
    stack.weights = agent.Weights(*gradients)
    for row, selection in enumerate(selections):
        plain, (features, words) = oracle.PlainAgent(before[row]), tensors_of(SCENES, objects[row])
        for scene, choice, drawn in zip(
            features, chosen[row].cpu(), random_choices[row], strict=True
        ):
            if selection == "random":
                assert choice == drawn
            else:
                interest = plain.interest(scene, selection)
                assert interest[choice] >= interest.max() - 1e-6
        frozen = torch.optim.SGD(plain.parameters(), lr=0)
        loss, *_ = oracle.train_step(plain, frozen, features, words, chosen[row].cpu())
        assert sums[row, 0].item() / n_scenes == pytest.approx(loss, rel=1e-5)
        for name, gradient in stack.export(row).items():
            expected = plain.get_parameter(name).grad.numpy()
            np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=2e-7, err_msg=name)


@pytest.mark.parametrize(
    ("selection", "ties"), [*((name, "first") for name in SELECTIONS), ("plasticity", "random")]
)
def test_a_whole_run_has_the_oracles_curve(selection, ties):
    run = small_run(selection=selection, ties=ties)
    plain = oracle.PlainAgent(Stack([run], SCENES, "cpu").export(0))
    optimiser = torch.optim.Adam(plain.parameters(), lr=run.parameters.lr)
    batches = draw_batches(run.parameters, SCENES, run.seed)
    rows = []
    for epoch in range(run.parameters.epochs + 1):
        row = {"step": epoch}
        if epoch:
            drawn = torch.tensor(draw_choices(batches, run.seed, epoch)).split(
                list(map(len, batches))
            )
            draws = torch.tensor(draw_ties(run.parameters, SCENES.count(TRAIN), run.seed, epoch))
            draws, totals = draws.split(list(map(len, batches))), np.zeros(5)
            for objects, random_choices, tie_draws in zip(batches, drawn, draws, strict=True):
                features, words = tensors_of(SCENES, objects)
                chosen, tied = plain.choose(features, selection, random_choices, tie_draws)
                loss, *right = oracle.train_step(plain, optimiser, features, words, chosen)
                totals += [loss * len(objects), *right, tied]
            row |= dict(zip(TRAINING, totals / SCENES.count(TRAIN), strict=True))
        row |= oracle.evaluate(plain, SCENES, TEST)
        for name, value in oracle.evaluate(plain, SCENES, VALIDATION).items():
            row[name if name.startswith("overlap") else f"validation_{name}"] = value
        rows.append(row)

    (result,) = train([run], SCENES, Context())

    assert_same_curve(result.curve, {name: [row.get(name) for row in rows] for name in rows[-1]})


@settings(max_examples=40)
@given(
    st.integers(1, 45),
    st.integers(1, 300),
    st.sampled_from([32, 96]),
    st.integers(16, 100),
    st.floats(0, 1),
    st.integers(0, 999),
)
def test_the_core_layers_multiply_and_learn_as_pytorch_does(
    n_scenes, width, units, n_words, density, seed
):
    torch.manual_seed(seed)
    shapes = dict.fromkeys(agent.Weights._fields, (1, n_words))
    shapes |= {"visual": (width, 2 * units), "naming": (units, n_words)}
    flat = torch.randn(1, sum(agent.flat_sizes(shapes)))
    ours, *moments = (agent.view_weights(part, shapes) for part in (flat, 0 * flat, 0 * flat))
    visual, naming = (part.clone().requires_grad_() for part in (ours.visual, ours.naming))
    optimiser, steps = torch.optim.Adam([visual, naming], lr=0.01), torch.zeros(1)
    layers = CoreLayers([ours, *moments], steps, rate=0.01)
    same = partial(torch.testing.assert_close, atol=2e-4, rtol=1e-4)
    for _ in range(3):
        # Eighths add up exactly. Adam would amplify the rounding of a gradient near 0.
        dense, hidden, d_projection, d_logits = (
            torch.randint(-9, 9, (1, *shape)) / 8
            for shape in (
                (n_scenes, 3, width),
                (n_scenes, units),
                (3 * n_scenes, 2 * units),
                (n_scenes, n_words),
            )
        )
        dense *= torch.rand_like(dense) < density
        features, rows = layers.prepare(dense), dense.flatten(1, 2)
        same(layers.project(features), rows @ visual)
        same(layers.logits(hidden), hidden @ naming + ours.naming_bias)
        same(layers.learn_naming(hidden, d_logits), d_logits @ naming.mT)
        layers.learn_visual(features, d_projection)
        optimiser.zero_grad()
        torch.autograd.backward([rows @ visual, hidden @ naming], [d_projection, d_logits])
        optimiser.step()
        steps += 1
        torch.testing.assert_close((ours.visual, ours.naming), (visual, naming))


def test_a_run_on_wide_sparse_features_equals_the_dense_stacks():
    scenes = generate_scenes((60, 15, 15), n_words=21, width=512)
    runs = [small_run(seed, hidden=32, lr=0.001) for seed in range(2)]
    assert isinstance(Stack(runs[:1], scenes, "cpu").wide, CoreLayers)
    stacked = train(runs, scenes, Context(), stacked=True)
    for alone, dense in zip(train(runs, scenes, Context()), stacked, strict=True):
        assert_same_curve(alone.curve, dense.curve)


def test_scores_and_weights_are_those_of_each_modules_best_validation_epoch():
    (result,) = train([small_run(epochs=15, wants_weights=True)], SCENES, Context())
    best = {score: 1 + np.argmax(result.curve[f"validation_{score}"][1:]) for score in SCORES}
    assert len(set(best.values())) > 1
    for score, epoch in best.items():
        assert result.metrics[f"best_epoch_{score}"] == epoch
        assert result.metrics[score] == result.curve[score][epoch]
        layers = {
            key.removeprefix(f"{score}/"): values
            for key, values in result.weights.items()
            if key.startswith(f"{score}/")
        }
        measured = oracle.evaluate(oracle.PlainAgent(layers), SCENES, TEST)
        assert measured["loss"] == pytest.approx(result.curve["loss"][epoch], rel=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_stacked_runs_equal_the_runs_alone_beside_one_that_diverges(device):
    runs = [
        small_run(seed, selection=selection, lr=lr, ties="random" if seed % 2 else "first")
        for seed, (selection, lr) in enumerate(zip(SELECTIONS, (0.01, 0.003) * 2, strict=True))
    ]
    first, diverged, *others = train(
        [runs[0], small_run(lr=1e38), *runs[1:]], SCENES, OnDevice(device), stacked=True
    )

    assert diverged.status == "diverged"
    assert diverged.error.startswith("train_loss is ")
    assert diverged.error.endswith("at epoch 1")
    assert diverged.curve["step"] == [0]
    for stacked, alone in zip([first, *others], train(runs, SCENES, Context()), strict=True):
        assert stacked.metrics == pytest.approx(alone.metrics)
        assert stacked.items == alone.items
        assert_same_curve(stacked.curve, alone.curve)


def test_random_ties_are_even():
    is_best = torch.tensor([False, True, False, True, True]).expand(3000, -1)
    chosen = agent.break_ties(is_best, torch.arange(3000) / 3000)
    assert np.bincount(chosen) == pytest.approx([0, 1000, 0, 1000, 1000], abs=1)


def test_items_are_the_plain_agents_answers_at_each_scores_best_epoch():
    (result,) = train([small_run(wants_weights=True)], SCENES, Context())
    items, layers = result.items, result.weights.items()
    plain = oracle.PlainAgent(
        {key[14:]: one for key, one in layers if key[:14] == "comprehension/"}
    )
    for position, (item, scene) in enumerate(zip(items["item"], items["scene"], strict=True)):
        start, word = SCENES.starts[scene], SCENES.words[item]
        features, _ = tensors_of(SCENES, np.arange(start, SCENES.starts[scene + 1]))
        answer = plain.comprehend(torch.tensor([word]), features[None]).argmax()
        assert items["comprehension"][position] == (start + answer == item)
        assert items["word"][position] == SCENES.vocabulary[word]
        assert items["word_frequency"][position] == (SCENES.words_in(TRAIN) == word).sum()
    assert [np.mean(items[score]) for score in SCORES] == [result.metrics[one] for one in SCORES]


class Checkpointing(Context):
    checkpoint_seconds = 0

    def __init__(self, resume=None):
        self.resume, self.saved, self.epochs_trained = resume or {}, [], 0

    def load_checkpoint(self, run):
        return self.resume.get(run.id)

    def save_checkpoint(self, run, state):
        self.saved.append({name: values.copy() for name, values in state.items()})

    def report_progress(self, run, share_done):
        self.epochs_trained += share_done > 0


@pytest.mark.parametrize("selection", ["random", "curiosity"])
def test_a_run_goes_on_from_any_checkpoint_to_exactly_the_same_result(selection):
    run, first = small_run(selection=selection, wants_weights=True), Checkpointing()
    (whole,) = train([run], SCENES, first)
    assert len(first.saved) == 3
    for epochs_saved, state in enumerate(first.saved, start=1):
        again = Checkpointing({run.id: state})
        (resumed,) = train([run], SCENES, again)
        assert again.epochs_trained == 4 - epochs_saved
        assert (resumed.metrics, resumed.curve) == (whole.metrics, whole.curve)
        np.testing.assert_equal(resumed.weights, whole.weights)


def test_a_stack_resumes_from_checkpoints_of_different_ages_or_without_wanted_weights():
    runs, first = [small_run(seed) for seed in range(3)], Checkpointing()
    whole = list(train(runs, SCENES, first))
    again = Checkpointing({runs[0].id: first.saved[1], runs[2].id: first.saved[6]})
    runs[2] = replace(runs[2], wants_weights=True)

    resumed = list(train(runs, SCENES, again, stacked=True))

    assert again.epochs_trained == 2 + 4 + 4
    assert len(resumed[2].weights) == 27
    for result, expected in zip(resumed, whole, strict=True):
        assert_same_curve(result.curve, expected.curve)


class CountOperations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.projections = Counter(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names[function.__name__.split(".")[0]] += 1
        self.projections += function is torch.ops.aten.bmm.default and args[0].shape[2] == 24
        return function(*args, **kwargs or {})


def test_a_step_neither_loops_nor_waits_for_the_device_and_projects_once():
    counts = []
    for n_runs, n_scenes, size in ((2, 3, 2), (5, 9, 6)):
        stack = Stack([small_run(seed) for seed in range(n_runs)], SCENES, "cpu")
        objects = torch.zeros(n_runs, n_scenes, size, dtype=torch.int64)
        with CountOperations() as counted:
            stack.step(objects, objects[..., 0])
        assert counted.projections == 1
        counts.append(counted.names)
    assert counts[0] == counts[1]
    assert not counts[0].keys() & {"_local_scalar_dense", "nonzero", "masked_select"}


@pytest.mark.parametrize("order", ["stackable", "authors"])
def test_batches_hold_every_training_scene_once_whatever_the_seed(order):
    one, other = (draw_batches(replace(SMALL, batch_order=order), SCENES, seed) for seed in (0, 1))
    firsts = [[tuple(batch[:, 0]) for batch in batches] for batches in (one, other)]
    assert sorted(sum(firsts[0], ())) == SCENES.starts[: SCENES.count(TRAIN)].tolist()
    assert sorted(firsts[0]) == sorted(firsts[1])
    assert firsts[0] != firsts[1]
    same_shapes = [batch.shape for batch in one] == [batch.shape for batch in other]
    assert same_shapes == (order == "stackable")
    assert (draw_choices(one, 0, 1) != draw_choices(one, 0, 2)).any()


def test_initial_weights_at_the_papers_sizes():
    scenes = generate_scenes((2, 1, 1), n_words=4237, width=4096)
    weights = draw_weights(CuriosityParameters(), scenes, seed=0)
    assert round(sum(values.size for values in weights.values()) / 1e6, 1) == 4.3
    for values, fan_in in (
        (weights["visual"][:, :256], 4096 + 256),
        (weights["verbal"], 4096 + 256),
        (weights["visual"][:, 256:], 4096),
        (weights["naming"], 256),
    ):
        assert values.var() * fan_in == pytest.approx(1, abs=0.02)
    assert weights["embedding"].max() == pytest.approx((6 / (4237 + 256)) ** 0.5, rel=1e-3)
    assert not any(values.any() for name, values in weights.items() if "bias" in name)
