"""One training step of the curiosity agent at the paper's sizes, in float32.

python -m benchmarks.curiosity
"""

import cProfile
import pstats
import time
from dataclasses import replace
from statistics import median

import numpy as np
import torch

from tests.curiosity_oracle import PlainAgent, train_step
from trainables.contract import Run
from trainables.curiosity.data.generated import generate_scenes
from trainables.curiosity.parameters import SELECTIONS, CuriosityParameters
from trainables.curiosity.stack import Stack
from trainables.curiosity.training import on_one_core

ROUNDS = 9
VGG_ZEROS = 0.77
STEP_SIZES = (3, 4)  # the paper's scenes have 3.5 objects on average
PARTS = {
    "visual layer": "core_visual",
    "naming layer": "core_naming",
    "the rest's Adam": "_fused_adam",
}


def compare(contenders, device, rounds=ROUNDS):
    """Median milliseconds a step. The contenders take turns, so that noise hits them alike."""
    times = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for step, own in zip(contenders, times, strict=True):
            began = time.perf_counter()
            for size in STEP_SIZES * 2:
                step(size)
            if device == "cuda":
                torch.cuda.synchronize()
            own.append(1000 * (time.perf_counter() - began) / (2 * len(STEP_SIZES)))
    return [median(own[1:]) for own in times]


def draw(high, device, *shape):
    return torch.randint(high, shape, device=device)


def stacked_step(scenes, selection, n_runs, device):
    parameters = CuriosityParameters(selection=selection)
    stack = Stack([Run("", parameters, seed, False) for seed in range(n_runs)], scenes, device)
    return lambda size: stack.step(
        draw(len(scenes.words), device, n_runs, 40, size), draw(size, device, n_runs, 40)
    )


def plain_step(scenes, selection, device):
    start = Stack([Run("", CuriosityParameters(), 0, False)], scenes, device)
    agent = PlainAgent(start.export(0)).to(device)
    in_memory = torch.tensor(scenes.features, device=device).float()
    optimiser = torch.optim.Adam(agent.parameters())

    def step(size):
        objects = draw(len(scenes.words), device, 40, size)
        features = in_memory[objects]
        chosen, _ = agent.choose(features, selection, draw(size, device, 40))
        train_step(agent, optimiser, features, start.words[objects], chosen)

    return step


def paper_sized_scenes(counts=(800, 150, 150)):
    """Generated words, and random features with as many zeros as VGG-16's."""
    scenes, rng = generate_scenes(counts, n_words=4237, width=1), np.random.default_rng(0)
    features = np.empty((len(scenes.words), 4096), np.float16)
    for rows in np.array_split(features, len(features) // 500 + 1):
        rows[:] = 8 * np.maximum(rng.random(rows.shape, np.float32) - VGG_ZEROS, 0)
    return replace(scenes, features=features)


def profile(step):
    """Milliseconds a step by part."""
    with cProfile.Profile() as profiler:
        for size in STEP_SIZES * 10:
            step(size)
    spent = {entry: own for entry, (_, _, own, _, _) in pstats.Stats(profiler).stats.items()}
    parts = {
        name: sum(own for (path, _, function), own in spent.items() if mark in path + function) * 50
        for name, mark in PARTS.items()
    }
    return parts | {"the rest": 50 * sum(spent.values()) - sum(parts.values())}


def main():
    scenes = paper_sized_scenes()
    print(f"{'ms a step':<12}{'plain':>8}{'ours':>8}")
    rows = {
        name: compare(
            [plain_step(scenes, name, "cpu"), stacked_step(scenes, name, 1, "cpu")], "cpu"
        )
        for name in SELECTIONS
    }
    rows["all four"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    for name, (plain, ours) in rows.items():
        print(f"{name:<12}{plain:8.1f}{ours:8.1f}{plain / ours:7.1f}×")
    for name in ("random", "curiosity"):
        parts = profile(stacked_step(scenes, name, 1, "cpu"))
        print(f"Ours, {name}:", ", ".join(f"{part} {ms:.1f}" for part, ms in parts.items()))


if __name__ == "__main__":
    with on_one_core():
        main()
