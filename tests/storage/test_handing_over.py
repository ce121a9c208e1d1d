"""`replicate export`, `replicate prune`, and the sizes in `replicate status`."""

import re
import shutil
from pathlib import Path

import pytest

import replicate as api
from tests.lab import run, write

pytestmark = pytest.mark.usefixtures("computed", "saved")

MODEL = """
import numpy
from pathlib import Path
def train(seed, data, x):
    print("at", x)
    Path(".out").mkdir()
    Path(".out/best.txt").write_text("x" * 1000)
    return {"score": x + int((data / "n").read_text())}
"""


@pytest.fixture(autouse=True)
def lab(replicate):
    write(MODEL, 'data = "set"\ngrid.x = [1, 2]', **{"set/n": "10"})


def test_a_colleague_reports_repeats_and_widens_an_exported_study(replicate, computed, monkeypatch):
    run(set={"x": 77}, name="private")
    before = run().runs
    assert replicate("export", "mine", "lab/../for them")[0] == 0
    assert replicate("export", "mine", "lab")[0] == 2
    for folder in ("lab", "results"):
        shutil.rmtree(folder)
    monkeypatch.chdir("for them")

    assert "numpy==" in Path("requirements.txt").read_text()
    assert replicate("report")[0] == replicate("rerun", before.run_id[0])[0] == 0
    after = api.load("results/mine").runs
    assert after.drop(columns="run_folder").equals(before.drop(columns="run_folder"))
    assert Path(after.run_folder[1], ".out/best.txt").exists()
    assert "at 2" in replicate("logs", after.run_id[1])[1]
    computed.clear()
    assert api.run("mine.toml", set={"x": [1, 2, 77]}).runs.score.tolist() == [11, 12, 87]
    assert len(computed) == 1


def test_prune_deletes_only_when_told_and_only_what_no_study_uses(replicate, computed):
    first = run().runs
    run(set={"x": 1})
    for key in (f"checkpoints/{first.run_id[1]}.safetensors", "weights/abc.safetensors"):
        Path("results/_store", key).parent.mkdir(exist_ok=True)
        Path("results/_store", key).write_text("")
    files = [Path(folder, ".out/best.txt") for folder in first.run_folder]
    assert "2 files, 0 bytes" in replicate("prune")[1]
    assert "3 files, 1.0 kB" in replicate("prune", "--unplanned")[1]
    assert [file.exists() for file in files] == [True, True]
    assert replicate("prune", "--unplanned", "--delete")[0] == 0
    assert [file.exists() for file in files] == [True, False]
    assert re.search(r"Last run \d{4}-.*files take 1.0 kB", replicate("status")[1])

    assert run(set={"x": 2}, name="other", dry_run=True).runs.run_folder.isna().all()
    assert Path(run().runs.run_folder[1], ".out/best.txt").exists()
    assert len(computed) == 3
    Path("lab/my model.py").write_text(f"{MODEL}X = 1")
    run()
    assert "2 files, 2.0 kB" in replicate("prune")[1]
