"""A stack of agents with their optimiser: one step trains them all."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from trainables.contract import Arrays, Run, find_hook
from trainables.curiosity import agent
from trainables.curiosity.parameters import SELECTIONS, CuriosityParameters
from trainables.curiosity.protocol import BETA1, BETA2, EPSILON, draw_weights, weight_shapes
from trainables.curiosity.scenes import Scenes

ADAM_DEFAULTS: dict[str, Any] = {
    "beta1": BETA1,
    "beta2": BETA2,
    "eps": EPSILON,
    "weight_decay": 0.0,
}
MIN_SPARSE_WIDTH = 512
MAX_SPARSE_DENSITY = 0.4


class Stack:
    """The weights and optimiser state of one or more runs."""

    def __init__(
        self, runs: Sequence[Run[CuriosityParameters]], scenes: Scenes, device: str
    ) -> None:
        self.size, self.device = len(runs), device
        with warnings.catch_warnings(action="ignore"):  # read-only: Ray's one copy for the node
            self._features = torch.from_numpy(scenes.features).to(device)
            self.words = torch.from_numpy(scenes.words).to(device)

        self._shapes = weight_shapes(runs[0].parameters, scenes)
        sizes = agent.flat_sizes(self._shapes)
        self._flat_gradients = torch.zeros(self.size, sum(sizes), device=device)
        self._state = {
            name: torch.zeros_like(self._flat_gradients) for name in ("weights", "mean", "variance")
        }
        self._state["updates"] = torch.zeros(self.size, device=device)
        self.weights = agent.view_weights(self._state["weights"], self._shapes)
        self.gradients = agent.view_weights(self._flat_gradients, self._shapes)
        self.wide: agent.WideLayers = agent.TensorLayers(self.weights, self.gradients)
        self._first_for_adam = 0
        if self.size == 1 and device == "cpu" and _suits_core_layers(runs[0].parameters, scenes):
            from trainables.curiosity.core_layers import CoreLayers

            *flat, steps = self._state.values()
            state = [agent.view_weights(part, self._shapes) for part in flat]
            self.wide = CoreLayers(state, steps, runs[0].parameters.lr)
            self._first_for_adam = sum(sizes[:2])  # those two update themselves
        for row, run in enumerate(runs):
            for name, values in draw_weights(run.parameters, scenes, run.seed).items():
                getattr(self.weights, name)[row] = torch.from_numpy(values)

        # A user's, whose runs train alone.
        self._rule = find_hook(runs[0].parameters.selection, runs[0].parameters.own)
        selections = [
            0 if self._rule else SELECTIONS.index(run.parameters.selection) for run in runs
        ]
        self._any_selects = any(selections)
        self._selections = torch.tensor(selections, device=device)[:, None, None, None]
        self._adam_groups = {
            rate: self._adam_arguments(
                [row for row, run in enumerate(runs) if run.parameters.lr == rate]
            )
            for rate in {run.parameters.lr for run in runs}
        }

    def features_of(self, objects: Tensor) -> Any:
        """From runs × scenes × objects; one run's serve all."""
        rows = self._features.index_select(0, objects.flatten()).float()
        return self.wide.prepare(rows.view(*objects.shape, -1))

    def step(
        self, objects: Tensor, random_choices: Tensor, tie_draws: Tensor | float = 0
    ) -> tuple[Tensor, Tensor]:
        """Learn from runs × scenes × objects.

        Return the choices, and `backpropagate`'s sums with the number of tied selections.
        """
        features = self.features_of(objects)
        projection = agent.project(self.wide, features)
        is_best = random_choices[..., None] == torch.arange(objects.shape[2], device=self.device)
        if self._rule:
            is_best = self._favourites_of_rule(projection)
        elif self._any_selects:
            own_words = agent.name_alone(self.weights, self.wide, projection)
            favourites = agent.favourites(self.weights, projection, own_words)
            options = torch.cat([is_best[:, :, None], favourites], dim=2)
            is_best = options.take_along_dim(self._selections, dim=2)[:, :, 0]
        chosen = agent.break_ties(is_best, tie_draws)
        words = self.words[objects.gather(2, chosen[..., None])]
        sums = agent.backpropagate(
            self.weights, self.gradients, self.wide, features, projection, words[..., 0], chosen
        )
        self._update()
        self.gradients.embedding.scatter_(1, words.expand(-1, -1, self.weights.verbal.shape[1]), 0)
        tied = (is_best.sum(dim=-1) > 1).sum(dim=1, keepdim=True)
        return chosen, torch.cat([sums, tied], dim=1)

    def _favourites_of_rule(self, projection: agent.Projection) -> Tensor:
        words = agent.name_alone(self.weights, self.wide, projection)
        outputs = agent.comprehend(self.weights, projection, words)[1][0].cpu().numpy()
        targets = np.eye(outputs.shape[-1], dtype=outputs.dtype)
        scores = np.asarray(self._rule(outputs, targets))
        if scores.shape != outputs.shape[:2]:
            raise ValueError(
                f"a selection rule returns a score per scene and object, {outputs.shape[:2]}; "
                f"got the shape {scores.shape}"
            )
        is_best = (scores == scores.max(axis=1, keepdims=True)) | np.isnan(scores)
        return torch.as_tensor(is_best[None], device=self.device)

    def _update(self) -> None:
        for rate, (weights, gradients, means, variances, steps) in self._adam_groups.items():
            adam(
                weights, gradients, means, variances, [], steps,
                fused=True, lr=rate, amsgrad=False, maximize=False, **ADAM_DEFAULTS,
            )  # fmt: skip

    def _adam_arguments(self, rows: list[int]) -> list[list[Tensor]]:
        weights, means, variances, steps = self._state.values()
        flat = (weights, self._flat_gradients, means, variances)
        tensors = [*(part[:, self._first_for_adam :] for part in flat), steps]
        return [[tensor[row] for row in rows] for tensor in tensors]

    def state_of(self, row: int) -> Arrays:
        return {name: tensor[row].cpu().numpy() for name, tensor in self._state.items()}

    def restore(self, row: int, state: Arrays) -> None:
        for name, tensor in self._state.items():
            tensor[row] = torch.tensor(state[name])

    def export(self, row: int) -> Arrays:
        """One run's weights as the state of plain `nn.Embedding` and `nn.Linear` layers."""
        weights = agent.Weights(*(tensor[row].cpu() for tensor in self.weights))
        comprehension, production = weights.visual.chunk(2, dim=1)
        layers = {
            "embedding.weight": weights.embedding,
            "comprehension_hidden.weight": torch.cat([weights.verbal, comprehension]).T,
            "comprehension_hidden.bias": weights.comprehension_bias[0],
            "comprehension_output.weight": weights.score.T,
            "comprehension_output.bias": weights.score_bias[0],
            "production_hidden.weight": production.T,
            "production_hidden.bias": weights.production_bias[0],
            "production_output.weight": weights.naming.T,
            "production_output.bias": weights.naming_bias[0],
        }
        return {name: np.array(tensor.numpy(), order="C") for name, tensor in layers.items()}


def _suits_core_layers(parameters: CuriosityParameters, scenes: Scenes) -> bool:
    fits_tiles = parameters.hidden % 32 == 0 and len(scenes.vocabulary) >= 16
    is_wide = scenes.features.shape[1] >= MIN_SPARSE_WIDTH
    return fits_tiles and is_wide and np.mean(scenes.features[:1000] != 0) <= MAX_SPARSE_DENSITY
