"""The two wide layers of one run on a core, which learn without storing a gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trainables.curiosity import core_naming, core_visual
from trainables.curiosity.agent import Weights
from trainables.curiosity.core_adam import AdamStep, adam_step
from trainables.curiosity.core_naming import ROWS
from trainables.simd import LANES, Floats, aligned_zeros


class SparseFeatures(NamedTuple):
    """A batch's features without their zeros."""

    shape: torch.Size
    entries: core_visual.Entries


class CoreLayers:
    """`agent.WideLayers`, for sparse features and a multiple of 32 hidden units."""

    def __init__(self, state: Sequence[Weights], steps: Tensor, rate: float) -> None:
        """`state` has the weights and Adam's two moments, and `steps` counts its updates."""
        self._visual = [part.visual[0].numpy() for part in state]
        self._naming = [part.naming[0].T.numpy() for part in state]
        self._bias, self._steps, self._rate = state[0].naming_bias[0, 0].numpy(), steps, rate
        self._tile = aligned_zeros(self._naming[0].shape[1], LANES)
        self._sums = aligned_zeros(ROWS, LANES)

    def prepare(self, features: Tensor) -> SparseFeatures:
        return SparseFeatures(features.shape, core_visual.compress(features.flatten(0, 2).numpy()))

    def project(self, features: SparseFeatures) -> Tensor:
        out = torch.empty(features.shape[1] * features.shape[2], self._visual[0].shape[1])
        tile = aligned_zeros(core_visual.DEPTH, core_visual.COLUMNS)
        core_visual.multiply(features.entries, self._visual[0], out.numpy(), tile)
        return out[None]

    def logits(self, hidden: Tensor) -> Tensor:
        rows, layer = hidden[0].contiguous().numpy(), self._naming[0]
        return torch.from_numpy(
            core_naming.logits(rows, layer, self._bias, self._tile, self._sums)
        )[None]

    def learn_naming(self, hidden: Tensor, d_logits: Tensor) -> Tensor:
        _, n_scenes, width = hidden.shape
        d_hidden, errors = torch.zeros(-(-n_scenes // ROWS) * ROWS, width), d_logits[0].numpy()
        core_naming.backward(errors, self._naming[0], d_hidden.numpy(), self._sums)
        core_naming.learn(
            errors, hidden[0].contiguous().numpy(), self._step(self._naming), self._sums
        )
        return d_hidden[None, :n_scenes]

    def learn_visual(self, features: SparseFeatures, d_projection: Tensor) -> None:
        errors = d_projection[0].numpy()
        entries = core_visual.transpose(features.entries, len(errors), features.shape[3])
        tile = aligned_zeros(len(errors), core_visual.COLUMNS)
        core_visual.learn(entries, errors, self._step(self._visual), tile)

    def _step(self, layer: list[Floats]) -> AdamStep:
        return adam_step(layer, self._rate, self._steps.item() + 1)
