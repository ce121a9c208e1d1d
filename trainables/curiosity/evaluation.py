"""Scores a stack on every word-object pair of a split."""

import torch
from torch import Tensor

from trainables.curiosity import agent
from trainables.curiosity.protocol import OBJECTS_PER_TEST_PASS
from trainables.curiosity.scenes import Scenes
from trainables.curiosity.stack import Stack


def evaluate(stack: Stack, scenes: Scenes, split: int, with_overlap: bool) -> dict[str, Tensor]:
    """Give each measure's marks on the CPU, as runs × pairs in the order of `Scenes.by_size`."""
    marks: dict[str, list[Tensor]] = {}
    for group in scenes.by_size(split):
        n_scenes = max(1, OBJECTS_PER_TEST_PASS // group.shape[1])
        for objects in torch.split(torch.from_numpy(group).to(stack.device), n_scenes):
            for name, mark in _mark(stack, objects, with_overlap).items():
                marks.setdefault(name, []).append(mark.flatten(1))
    return {name: torch.cat(passes, dim=1).cpu() for name, passes in marks.items()}


def _mark(stack: Stack, objects: Tensor, with_overlap: bool) -> dict[str, Tensor]:
    """For each run, a mark for each pair; for overlaps, one for each scene."""
    weights, words = stack.weights, stack.words[objects].expand(stack.size, -1, -1)
    projection = agent.project(stack.wide, stack.features_of(objects[None]))
    _, outputs = agent.comprehend(weights, projection, words)
    mixtures = outputs.softmax(dim=-1) @ projection.production
    _, logits = agent.produce(weights, stack.wide, mixtures.flatten(1, 2))
    own_words = agent.name_alone(weights, stack.wide, projection)
    marks = {
        "loss": -logits.log_softmax(dim=-1).gather(2, words.flatten(1)[..., None]),
        "comprehension": outputs.argmax(dim=-1)
        == torch.arange(words.shape[2], device=stack.device),
        "production": agent.likeliest(logits) == words.flatten(1),
        "production_isolated": own_words == words,
    }
    if with_overlap:
        picks = agent.break_ties(agent.favourites(weights, projection, own_words))
        plasticity, novelty, curiosity = picks.unbind(dim=-1)
        marks |= {
            "overlap_curiosity_plasticity": curiosity == plasticity,
            "overlap_curiosity_novelty": curiosity == novelty,
            "overlap_plasticity_novelty": plasticity == novelty,
            "overlap_all": (curiosity == plasticity) & (curiosity == novelty),
        }
    return marks
