import io
import os
import random
from pathlib import Path

import pandas as pd
import pytest

from replicate.storage.locations import place
from replicate.storage.s3 import client
from tests.clusters.servers import S3Server

# Each run logs its start, and then waits until the test lets its seed through.
MODEL = """
import os, random, time
from pathlib import Path
from helper import scale

def train(seed, x, data):
    if control := os.environ.get("CONTROL"):
        with open(f"{control}/started", "a") as log:
            print(seed, x, os.environ.get("NODE", "laptop"), file=log)
        while seed >= int(Path(control, "open_below").read_text()):
            time.sleep(0.05)
        time.sleep(0.1)
    return {"score": scale(x) + random.Random(seed).random() + len(data.read_text())}
"""
N_RUNS = 16


class Study:
    """A user's small study, whose runs a test can hold back and count."""

    def __init__(self, control):
        Path("model.py").write_text(MODEL)
        Path("helper.py").write_text("def scale(x): return 10 * x")
        Path("data.txt").write_text("abc")
        Path("own.toml").write_text(
            'model = "model.py:train"\ndata = "data.txt"\nseeds = 8\n[grid]\nx = [1, 2]'
        )
        self.control = control
        self.open_below(99)

    def open_below(self, seed):
        (self.control / "draft").write_text(str(seed))
        (self.control / "draft").replace(self.control / "open_below")

    def started(self):
        log = self.control / "started"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []

    def stored(self, store):
        folder = place(str(store)) / "_store/runs"
        files = [pd.read_parquet(io.BytesIO((folder / name).read())) for name in folder.entries()]
        return [run_id for file in files for run_id in file.run_id]

    def assert_whole(self, store, name="own"):
        """Every run exactly once, with the score that the model's formula gives."""
        runs = pd.read_parquet(io.BytesIO((place(str(store)) / name / "runs.parquet").read()))
        expected = [
            (seed, x, 10 * x + random.Random(seed).random() + 3)
            for seed in range(8)
            for x in (1, 2)
        ]
        assert list(zip(runs.seed, runs.x, runs.score, strict=True)) == expected
        assert sorted(self.stored(store)) == sorted(runs.run_id)


@pytest.fixture
def study(replicate, saved, tmp_path_factory, monkeypatch):
    control = tmp_path_factory.mktemp("control")
    # By way of /proc, whose files are no inputs of a run.
    monkeypatch.setenv("CONTROL", f"/proc/self/root{control}")
    return Study(control)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The server, with this process's AWS settings pointing at it and at nothing else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    nothing = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    for name, value in (s3_server.variables | nothing).items():
        monkeypatch.setenv(name, value)
    client.cache_clear()
    yield s3_server
    client.cache_clear()
