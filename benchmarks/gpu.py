"""Times a GPU, once `make test-gpu` has checked it. Needs only PyTorch and NumPy.

    python -m benchmarks.gpu

`--device cpu --small` tries the script itself without a card; its times then mean nothing.
"""

import multiprocessing
import os
import time
from argparse import ArgumentParser
from importlib.util import find_spec

import torch

from benchmarks.curiosity import compare, paper_sized_scenes, plain_step, stacked_step
from tests.corpora import make_corpus
from trainables.contract import Context, Run
from trainables.curiosity.parameters import SELECTIONS, CuriosityParameters
from trainables.curiosity.training import train
from trainables.nmf.model import NmfModel
from trainables.nmf.parameters import NmfParameters

PAPERS_SCENES = (22_670, 1000, 1000)
THETAS = (0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1)
LAMBDAS = (0, 0.2, 0.4, 0.5)


def on(device):
    context = Context()
    context.stack_device = device
    return context


def together(work, shares, *arguments):
    """Seconds until one process for each share has done it, start-up left out."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(len(shares)) as pool:
        barrier = manager.Barrier(len(shares))
        return max(pool.starmap(work, [(own, barrier, *arguments) for own in shares], chunksize=1))


def timed(barrier, results):
    barrier.wait()
    began = time.perf_counter()
    assert all(result.status == "ok" for result in results())
    return time.perf_counter() - began


def agent_work(runs, barrier, device, counts, stacked):
    scenes = paper_sized_scenes(counts)
    torch.ones(1, device=device).sum().item()
    return timed(barrier, lambda: train(runs, scenes, on(device), stacked))


def nmf_work(runs, barrier, device, tokens):
    corpus = make_corpus(10, tokens, 10, frames=(200, 260), sizes=(150, 150, 100))
    list(NmfModel().train(runs[:1], corpus, on(device)))
    size = 64 if device else len(runs)
    packs = [runs[first : first + size] for first in range(0, len(runs), size)]
    model = NmfModel()
    return timed(
        barrier, lambda: [own for pack in packs for own in model.train(pack, corpus, on(device))]
    )


def split(runs, n_shares):
    size = -(-len(runs) // n_shares)
    return [runs[first : first + size] for first in range(0, len(runs), size)]


def best_stacked(rows):
    return min(seconds for name, seconds in rows.items() if name.startswith("stacked"))


def time_table_1(device, is_small):
    counts, seeds, epochs = ((80, 10, 10), 1, 1) if is_small else (PAPERS_SCENES, 20, 4)
    runs = [
        Run("", CuriosityParameters(selection=own, epochs=epochs), seed, False)
        for seed in range(seeds)
        for own in SELECTIONS
    ]
    print(f"Table 1's runs, scaled to 40 epochs from {epochs}; ratios are to the fastest stacks")
    scenes = paper_sized_scenes((80, 10, 10))
    plain = compare(
        [plain_step(scenes, own, device) for own in SELECTIONS], device, 1 if is_small else 5
    )
    rows = {
        "per-scene transcription (steps only)": sum(plain) / 1000 * counts[0] / 40 * seeds * epochs
    }
    for processes in (1,) if is_small else (1, 2, 4):
        shares = split(runs, processes)
        rows[f"stacked, {processes} processes"] = together(agent_work, shares, device, counts, True)
    if not is_small:
        rows["unstacked, 8 processes"] = 10 * together(
            agent_work, split(runs[:8], 8), device, counts, False
        )
    for name, seconds in rows.items():
        print(f"  {name:<40}{40 / epochs * seconds:10.0f} s{seconds / best_stacked(rows):8.1f}×")
    sizes = (1,) if is_small else (1, 4, 20, 64)
    times = compare([stacked_step(scenes, "curiosity", own, device) for own in sizes], device, 3)
    print(
        "  ms a run and step by stack size:",
        {n: round(ms / n, 3) for n, ms in zip(sizes, times, strict=True)},
    )


def time_theta_lambda(device, is_small):
    seeds, tokens = (1, 5) if is_small else (20, 49)
    runs = [
        Run("", NmfParameters(theta=theta, lambda_=level), seed, False)
        for seed in range(seeds)
        for level in LAMBDAS[: 1 if is_small else None]
        for theta in THETAS[: 2 if is_small else None]
    ]
    print("The θ×λ study's runs, without curves, on made-up speech of the usual size")
    rows = {
        f"stacked, {own} processes": together(nmf_work, split(runs, own), device, tokens)
        for own in ((1,) if is_small else (1, 4))
    }
    if find_spec("numba"):
        cores = 1 if is_small else len(os.sched_getaffinity(0))
        rows[f"the kernel, {cores} cores"] = together(nmf_work, split(runs, cores), None, tokens)
    for name, seconds in rows.items():
        print(f"  {name:<40}{seconds:10.1f} s{seconds / best_stacked(rows):8.1f}×")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.exit(2, "PyTorch finds no CUDA card.\n")
    time_table_1(options.device, options.small)
    time_theta_lambda(options.device, options.small)
