"""The agent's arithmetic, for a stack of runs at once.

tests/curiosity_oracle.py has the same model as plain modules. Here the first axis of every tensor
is the run, and no operation mixes runs. Both first layers are linear in the features, so objects
are projected once: comprehension adds a word's projection to one half, and production of a mixture
of objects is the mixture of the other half.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

ALIGNMENT = 64  # floats; so that a weight's alignment does not depend on its run's place


class Weights(NamedTuple):
    """Each is runs × the shape in `protocol.weight_shapes`."""

    visual: Tensor
    embedding: Tensor
    verbal: Tensor
    comprehension_bias: Tensor
    score: Tensor
    score_bias: Tensor
    production_bias: Tensor
    naming: Tensor
    naming_bias: Tensor


class Projection(NamedTuple):
    """Each is runs × scenes × objects × hidden."""

    comprehension: Tensor
    production: Tensor


class WideLayers(Protocol):
    """The products with `visual` and `naming`, which take nearly all of a step's time."""

    def prepare(self, features: Tensor) -> Any:
        """Turn runs × scenes × objects × width into what the products take, with that `shape`."""

    def project(self, features: Any) -> Tensor: ...

    def logits(self, hidden: Tensor) -> Tensor: ...

    def learn_naming(self, hidden: Tensor, d_logits: Tensor) -> Tensor:
        """Take in the layer's gradient as its two factors, and return the gradient of `hidden`."""

    def learn_visual(self, features: Any, d_projection: Tensor) -> None: ...


class TensorLayers:
    """`WideLayers` on any device. It writes their gradients beside the others."""

    def __init__(self, weights: Weights, gradients: Weights) -> None:
        self._weights, self._gradients = weights, gradients

    def prepare(self, features: Tensor) -> Tensor:
        return features

    def project(self, features: Tensor) -> Tensor:
        visual = self._weights.visual
        return torch.bmm(features.flatten(1, 2).expand(len(visual), -1, -1), visual)

    def logits(self, hidden: Tensor) -> Tensor:
        return torch.baddbmm(self._weights.naming_bias, hidden, self._weights.naming)

    def learn_naming(self, hidden: Tensor, d_logits: Tensor) -> Tensor:
        torch.bmm(d_logits.mT, hidden, out=self._gradients.naming.mT)
        return torch.bmm(d_logits, self._weights.naming.mT)

    def learn_visual(self, features: Tensor, d_projection: Tensor) -> None:
        torch.bmm(features.flatten(1, 2).mT, d_projection, out=self._gradients.visual)


def flat_sizes(shapes: Mapping[str, tuple[int, int]]) -> list[int]:
    return [-(-rows * columns // ALIGNMENT) * ALIGNMENT for rows, columns in shapes.values()]


def view_weights(flat: Tensor, shapes: Mapping[str, tuple[int, int]]) -> Weights:
    """Name the parts of a runs × all-weights tensor, which Adam updates in one pass."""
    parts = torch.split(flat, flat_sizes(shapes), dim=1)
    views = {}
    for (name, (rows, columns)), part in zip(shapes.items(), parts, strict=True):
        values = part[:, : rows * columns]
        # A word's weights lie together, as few vocabularies are a whole number of cache lines.
        is_by_word = name == "naming"
        views[name] = (
            values.view(-1, columns, rows).mT if is_by_word else values.view(-1, rows, columns)
        )
    return Weights(**views)


def project(wide: WideLayers, features: Any) -> Projection:
    projected = wide.project(features)
    return Projection(*projected.view(len(projected), *features.shape[1:3], -1).chunk(2, dim=-1))


def embed(weights: Weights, words: Tensor) -> Tensor:
    """Runs × words -> runs × words × embedding."""
    return weights.embedding.gather(1, words[..., None].expand(-1, -1, weights.verbal.shape[1]))


def comprehend(weights: Weights, objects: Projection, words: Tensor) -> tuple[Tensor, Tensor]:
    """Hidden units and sigmoid outputs for runs × scenes × words, against each object."""
    verbal = torch.baddbmm(
        weights.comprehension_bias, embed(weights, words.flatten(1)), weights.verbal
    )
    hidden = (verbal.view(*words.shape, 1, -1) + objects.comprehension[:, :, None]).sigmoid_()
    scores = torch.baddbmm(weights.score_bias, hidden.flatten(1, 3), weights.score)
    return hidden, scores.sigmoid_().view(hidden.shape[:4])


def produce(weights: Weights, wide: WideLayers, projected: Tensor) -> tuple[Tensor, Tensor]:
    """Hidden units and word logits for runs × inputs × hidden."""
    hidden = (projected + weights.production_bias).sigmoid_()
    return hidden, wide.logits(hidden)


def likeliest(logits: Tensor) -> Tensor:
    if logits.is_cpu:  # NumPy's is vectorised, and ten times as fast
        return torch.as_tensor(logits.numpy().argmax(axis=-1))
    return logits.argmax(dim=-1)


def name_alone(weights: Weights, wide: WideLayers, objects: Projection) -> Tensor:
    """The most likely word for each object by itself."""
    _, logits = produce(weights, wide, objects.production.flatten(1, 2))
    return likeliest(logits).view(objects.production.shape[:3])


def favourites(weights: Weights, objects: Projection, own_words: Tensor) -> Tensor:
    """Mark the best objects by plasticity, novelty and curiosity: runs × scenes × 3 × objects."""
    _, outputs = comprehend(weights, objects, own_words)
    error = (torch.eye(outputs.shape[-1], device=outputs.device) - outputs).abs_()
    slope = outputs * (1 - outputs)
    # Equations 2, 1 and 3.
    scores = torch.stack([slope, error, error * slope], dim=2).mean(dim=-1)
    highest, first = scores.max(dim=-1, keepdim=True)
    is_best = scores == highest
    # Objects given the same word tie in plasticity, whatever rounding says.
    is_best[:, :, 0] |= own_words == own_words.gather(2, first[:, :, 0])
    return is_best


def break_ties(is_best: Tensor, draws: Tensor | float = 0) -> Tensor:
    """Pick a marked object along the last axis, by a draw from [0, 1). 0 takes the first."""
    counts = is_best.cumsum(dim=-1)
    return (counts > (draws * counts[..., -1])[..., None]).byte().argmax(dim=-1)


def backpropagate(
    weights: Weights,
    gradients: Weights,
    wide: WideLayers,
    features: Any,
    objects: Projection,
    words: Tensor,
    chosen: Tensor,
) -> Tensor:
    """Hear `words` (runs × scenes), and write the mean loss's gradients to `gradients` and `wide`.

    Returns runs × 4: the summed loss, the scenes right in comprehension and in production, and
    the scenes in which all outputs are tied.
    Written out because autograd would allocate and clear every gradient at every step. Of
    `gradients.embedding` only the rows of `words` are written; the caller keeps the rest zero.
    """
    n_scenes = words.shape[1]
    hidden_c, outputs = (part[:, :, 0] for part in comprehend(weights, objects, words[..., None]))
    attention = outputs.softmax(dim=-1)[..., None]  # of sigmoid outputs, as the authors had it
    hidden_p, logits = produce(weights, wide, (attention * objects.production).sum(dim=2))
    log_probabilities = logits.log_softmax(dim=-1)
    targets = words[..., None]
    losses = -log_probabilities.gather(2, targets)[..., 0]
    right = [outputs.argmax(dim=-1) == chosen, likeliest(logits) == words]

    d_logits = log_probabilities.exp_()
    d_logits.scatter_(2, targets, d_logits.gather(2, targets) - 1).div_(n_scenes)
    gradients.naming_bias.copy_(d_logits.sum(dim=1, keepdim=True))
    d_mixture = wide.learn_naming(hidden_p, d_logits) * hidden_p * (1 - hidden_p)
    gradients.production_bias.copy_(d_mixture.sum(dim=1, keepdim=True))

    d_attention = (objects.production * d_mixture[:, :, None]).sum(dim=-1, keepdim=True)
    d_outputs = attention * (d_attention - (attention * d_attention).sum(dim=2, keepdim=True))
    d_scores = d_outputs * (outputs * (1 - outputs))[..., None]
    torch.bmm(hidden_c.flatten(1, 2).mT, d_scores.flatten(1, 2), out=gradients.score)
    gradients.score_bias.copy_(d_scores.flatten(1, 2).sum(dim=1, keepdim=True))
    d_joint = d_scores * weights.score.mT[:, None] * hidden_c * (1 - hidden_c)

    d_verbal = d_joint.sum(dim=2)
    gradients.comprehension_bias.copy_(d_verbal.sum(dim=1, keepdim=True))
    torch.bmm(embed(weights, words).mT, d_verbal, out=gradients.verbal)
    # Summing a repeated word by a product, not by atomic adds, repeats exactly on a GPU.
    same_word = (targets == targets.mT).to(d_verbal.dtype)
    d_embedded = torch.bmm(same_word, torch.bmm(d_verbal, weights.verbal.mT))
    gradients.embedding.scatter_(1, targets.expand_as(d_embedded), d_embedded)

    d_projection = torch.cat([d_joint, attention * d_mixture[:, :, None]], dim=-1)
    wide.learn_visual(features, d_projection.flatten(1, 2))
    tied = (outputs == outputs[..., :1]).all(dim=-1)
    return torch.stack([losses, *right, tied], dim=1).sum(dim=-1)
