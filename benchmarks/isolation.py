"""What a run's own process and folder cost, against calling its function in a loop."""

import contextlib
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from replicate.executors.base import make_task, worker_environment
from replicate.options import RunOptions
from replicate.planning.resolve import make_plan
from trainables.reads.observer import Surroundings
from trainables.worker.messages import Outcome
from trainables.worker.worker import Worker

RUNS = 200
FUNCTIONS = {
    "NumPy": """
import numpy as np
def train(seed):
    print("seed", seed)
    return {"score": np.random.default_rng(seed).normal()}
""",
    "NumPy, writing a file": """
import numpy as np
def train(seed):
    np.save("last.npy", np.arange(seed))
    return {"score": seed}
""",
    "pandas and scikit-learn": """
import pandas as pd
from sklearn.linear_model import Ridge
def train(seed):
    table = pd.DataFrame({"x": [0, 1, seed]})
    return {"slope": Ridge().fit(table, table.x).coef_[0]}
""",
    "PyTorch, with an optimiser": """
import torch
def train(seed):
    model = torch.nn.Linear(4, 1)
    optimiser = torch.optim.Adam(model.parameters())
    loss = model(torch.randn(8, 4)).square().mean()
    loss.backward()
    optimiser.step()
    return {"loss": loss.item()}
""",
}


def isolated_milliseconds(folder):
    """Return the median time from one outcome to the next, on one worker."""
    options = RunOptions(seeds=RUNS, store=str(folder / "results"))
    plan = make_plan(str(folder / "study.toml"), options)
    task, times = make_task(plan.sources[0], None, Surroundings()), []

    def note(event):
        if isinstance(event, Outcome):
            assert event.result.status == "ok", event.result.error
            times.append(time.perf_counter())

    with contextlib.closing(Worker(worker_environment(folder))) as worker:
        worker.train(task, plan.runs, note, {})
    return 1000 * statistics.median(end - start for start, end in pairwise(times))


def plain_milliseconds(folder):
    with contextlib.chdir(folder), contextlib.redirect_stdout(None):
        train, times = runpy.run_path("model.py")["train"], []
        for seed in range(RUNS):
            train(seed)
            times.append(time.perf_counter())
    return 1000 * statistics.median(end - start for start, end in pairwise(times))


def compare_as_command(folder):
    """Time the PyTorch function as a script: as a command, and in a new interpreter each time."""
    source = FUNCTIONS["PyTorch, with an optimiser"]
    (folder / "fit.py").write_text(f"{source}import json\nprint(json.dumps(train(0)))")
    (folder / "study.toml").write_text('command = "python fit.py"')
    began = time.perf_counter()
    for _ in range(5):
        subprocess.run([sys.executable, "fit.py"], cwd=folder, capture_output=True, check=True)
    plain = 1000 * (time.perf_counter() - began) / 5
    isolated = isolated_milliseconds(folder)
    print(f"That as a script: {plain:.0f} ms on its own, and {isolated:.0f} ms as a command")


if __name__ == "__main__":
    print(f"{'ms per run':<28}{'in a loop':>10}{'isolated':>10}{'the cost':>10}")
    for name, source in FUNCTIONS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "model.py").write_text(source)
            (folder / "study.toml").write_text('model = "model.py:train"')
            isolated, plain = isolated_milliseconds(folder), plain_milliseconds(folder)
        print(f"{name:<28}{plain:10.2f}{isolated:10.2f}{isolated - plain:10.2f}")
    with tempfile.TemporaryDirectory() as temporary:
        compare_as_command(Path(temporary))
