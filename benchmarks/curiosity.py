"""One training step of the curiosity agent at the paper's sizes, in float32.

python -m benchmarks.curiosity [--device cuda]
"""

import time
from argparse import ArgumentParser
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
STACK_SIZES = {"cpu": (1, 4), "cuda": (1, 4, 20)}


def compare(contenders, device):
    """Median milliseconds a step. The contenders take turns, so that noise hits them alike."""
    times = [[] for _ in contenders]
    for _ in range(ROUNDS + 1):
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
        chosen = agent.choose(features, selection, draw(size, device, 40))
        train_step(agent, optimiser, features, start.words[objects], chosen)

    return step


def paper_sized_scenes(counts=(800, 150, 150)):
    """Generated, with as many zeros as VGG-16's features have."""
    scenes = generate_scenes(counts, n_words=4237, width=4096)
    least = np.quantile(scenes.features[:1000].astype(np.float32), VGG_ZEROS)
    scenes.features[scenes.features <= least] = 0
    return scenes


def main(device):
    scenes = paper_sized_scenes()
    print(f"{'ms a step':<12}{'plain':>8}{'ours':>8}")
    rows = {
        selection: compare(
            [plain_step(scenes, selection, device), stacked_step(scenes, selection, 1, device)],
            device,
        )
        for selection in SELECTIONS
    }
    rows["all four"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    for name, (plain, ours) in rows.items():
        print(f"{name:<12}{plain:8.1f}{ours:8.1f}{plain / ours:7.1f}×")

    sizes = STACK_SIZES[device]
    for name, data in (("the paper's sizes", scenes), ("generated scenes", generate_scenes())):
        times = compare([stacked_step(data, "curiosity", size, device) for size in sizes], device)
        cells = [f"{size}: {ms / size:.2f}" for size, ms in zip(sizes, times, strict=True)]
        print(f"ms a run and step by stack size, {name}: {', '.join(cells)}")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(STACK_SIZES), default="cpu")
    chosen_device = parser.parse_args().device
    with on_one_core():
        main(chosen_device)
