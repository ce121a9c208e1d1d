"""What a seed decides: the initial weights, the order of batches, and the random choices."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trainables.curiosity.parameters import CuriosityParameters
from trainables.curiosity.scenes import TRAIN, Indices, Scenes
from trainables.seeding import stream

WEIGHTS, ORDER, CHOICES, SHAPES, TIES = range(5)
OBJECTS_PER_TEST_PASS = 256
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # Adam's, as PyTorch has them


def weight_shapes(parameters: CuriosityParameters, scenes: Scenes) -> dict[str, tuple[int, int]]:
    """Matrices are inputs × outputs, and biases are one row."""
    hidden, n_words = parameters.hidden, len(scenes.vocabulary)
    return {
        # Both first layers side by side, so that one product serves comprehension and production.
        "visual": (scenes.features.shape[1], 2 * hidden),
        "naming": (hidden, n_words),
        "embedding": (n_words, parameters.embedding),
        "verbal": (parameters.embedding, hidden),
        "comprehension_bias": (1, hidden),
        "score": (hidden, 1),
        "score_bias": (1, 1),
        "production_bias": (1, hidden),
        "naming_bias": (1, n_words),
    }


def draw_weights(
    parameters: CuriosityParameters, scenes: Scenes, seed: int
) -> dict[str, NDArray[np.float32]]:
    """Linear weights are N(0, 1 / fan-in), embeddings Xavier-uniform, and biases zero."""
    rng, shapes = stream(seed, WEIGHTS), weight_shapes(parameters, scenes)
    width, hidden = scenes.features.shape[1], parameters.hidden
    joint_width = width + parameters.embedding
    fan_ins = {
        "visual": np.repeat([joint_width, width], hidden),
        "verbal": np.array(joint_width),
        "score": np.array(hidden),
        "naming": np.array(hidden),
    }
    weights = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    for name, fan_in in fan_ins.items():
        weights[name][:] = rng.standard_normal(shapes[name], np.float32) / np.sqrt(fan_in)
    bound = np.sqrt(6 / sum(shapes["embedding"]))
    weights["embedding"][:] = rng.uniform(-bound, bound, shapes["embedding"])
    return weights


def draw_batches(parameters: CuriosityParameters, scenes: Scenes, seed: int) -> list[Indices]:
    """An epoch's batches, each of scenes × objects. Every epoch has the same ones."""
    batches = [
        group[first : first + parameters.batch_size]
        for group in scenes.by_size(TRAIN)
        for first in range(0, len(group), parameters.batch_size)
    ]
    shuffled = [batches[index] for index in stream(seed, ORDER).permutation(len(batches))]
    if parameters.batch_order == "authors":
        return shuffled
    # All seeds share one sequence of shapes, so that their steps stack without padding.
    by_shape = defaultdict(list)
    for batch in shuffled:
        by_shape[batch.shape].append(batch)
    slots = stream(0, SHAPES).permutation(len(batches))
    return [by_shape[batches[slot].shape].pop() for slot in slots]


def draw_choices(batches: Sequence[Indices], seed: int, epoch: int) -> Indices:
    """The object that random selection takes in each scene of an epoch, batch after batch."""
    n_scenes, sizes = np.array([batch.shape for batch in batches]).T
    return stream(seed, CHOICES, epoch).integers(np.repeat(sizes, n_scenes))


def draw_ties(
    parameters: CuriosityParameters, count: int, seed: int, epoch: int
) -> NDArray[np.float32]:
    """For each scene of an epoch, how far along its tied objects the selected one lies."""
    if parameters.ties == "first":
        return np.zeros(count, np.float32)
    return stream(seed, TIES, epoch).random(count, np.float32)
