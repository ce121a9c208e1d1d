"""What observing a run's reads through the kernel costs, against the same function on its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from replicate.executors.base import make_task, worker_environment
from replicate.options import RunOptions
from replicate.planning.resolve import make_plan
from trainables.reads.observer import Surroundings
from trainables.worker.messages import Outcome
from trainables.worker.worker import Worker

SMALL_FILES, PICTURES = 100_000, 1_500
MODEL = """
import os, time
def train(seed, work, folder):
    began = time.perf_counter()
    if work == "import torch":
        import torch
    for name in os.listdir(f"{folder}/{work}") if work in ("small", "pictures") else ():
        with open(f"{folder}/{work}/{name}", "rb") as file:
            if work == "small":
                file.read()
            else:
                from PIL import Image
                Image.open(file).convert("RGB").resize((224, 224))
    return {"inside": time.perf_counter() - began}
"""
WORKS = {"nothing": 200, "import torch": 3, "small": 3, "pictures": 3}


def make_files(folder):
    """Copy real photographs if there are some, and else make pictures of their size."""
    for name in ("small", "pictures"):
        (folder / name).mkdir()
    for number in range(SMALL_FILES):
        (folder / "small" / str(number)).write_bytes(os.urandom(1000))
    real = Path(os.environ.get("WORDLEARN_TEST_DATA", folder), "scenes-raw-sample").rglob("*.jpg")
    if not (pictures := list(real)):
        coarse = np.random.default_rng(0).integers(0, 255, (90, 120, 3), np.uint8)
        Image.fromarray(coarse).resize((500, 375)).save(folder / "made.jpg", quality=95)
        pictures = [folder / "made.jpg"]
    for number in range(PICTURES):
        content = pictures[number % len(pictures)].read_bytes()
        (folder / "pictures" / f"{number}.jpg").write_bytes(content)
    time.sleep(2)  # until their hashes may be remembered


def as_runs(lab, work, files, uses_kernel):
    """Return the median seconds from one run's end to the next, with its fingerprints."""
    options = RunOptions(seeds=WORKS[work] + 1, set={"work": work, "folder": str(files)})
    plan = make_plan(str(lab / "study.toml"), options)
    task, ends = make_task(plan.sources[0], None, Surroundings(uses_kernel)), []

    def note(event):
        if isinstance(event, Outcome):
            assert event.result.status == "ok", event.result.error
            ends.append(time.perf_counter())

    with closing(Worker(worker_environment(lab))) as worker:
        worker.train(task, plan.runs, note, {})
    return median(np.diff(ends))


def on_its_own(lab, work, files):
    call = f"import json, model; print(json.dumps(model.train(0, {work!r}, {str(files)!r})))"
    rounds = (subprocess.check_output([sys.executable, "-c", call], cwd=lab) for _ in range(3))
    return median(json.loads(printed)["inside"] for printed in rounds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        lab, files = Path(first), Path(second)
        make_files(files)
        (lab / "model.py").write_text(MODEL)
        (lab / "study.toml").write_text('model = "model.py:train"')
        print(f"{'seconds per run':<16}{'on its own':>12}{'by Python':>12}{'by the kernel':>15}")
        for work in WORKS:
            alone = on_its_own(lab, work, files)
            python, kernel = (as_runs(lab, work, files, way) for way in (False, True))
            print(f"{work:<16}{alone:12.4f}{python:12.4f}{kernel:15.4f}")
