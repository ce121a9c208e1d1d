"""A stored run is reused only while everything that it read is unchanged."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import replicate as api
from tests.lab import outside, run, write
from tests.models.own.readers import write_reader
from trainables import hashing

pytestmark = pytest.mark.usefixtures("replicate", "saved", "computed")


def test_a_changed_input_is_named_and_counts_again_once_it_changes_back(replicate, computed):
    write_reader("read(far('n.txt'))")
    path = outside("n.txt", "1")
    assert run().runs.x.item() == 1
    path.write_text("2")
    assert f"{path} has changed" in replicate("run", "lab/mine.toml")[1]
    assert api.load("results/mine").runs.x.item() == 2
    path.write_text("1")
    assert (run().runs.x.item(), len(computed)) == (1, 2)
    assert replicate("report")[0] == 0
    assert api.load("results/mine").runs.x.item() == 1


def test_only_the_runs_that_read_a_file_depend_on_it(computed):
    write_reader("read(far(f'{seed}.txt'))", "seeds = 3")
    for seed in range(3):
        outside(f"{seed}.txt", "1")
    run()
    outside("1.txt", "5")
    assert (run().runs.x.tolist(), len(computed)) == ([1, 5, 1], 4)


def test_variables_that_the_code_reads_count_and_are_never_stored(replicate, computed, monkeypatch):
    write_reader(
        "len(os.getenv('TOKEN', '')) + 0 * len(dict(os.environ)) + 0 * len({**os.environ})",
        top="JOB = os.environ.get('SLURM_JOB_NAME')",
    )
    assert run().runs.x.item() == 0
    monkeypatch.setenv("TOKEN", "hunter2")
    assert "the environment variable TOKEN has changed" in replicate("run", "lab/mine.toml")[1]
    for name in ("SLURM_JOB_NAME", "PATH", "UNRELATED"):
        monkeypatch.setenv(name, os.environ["PATH"] + ":/new")
    assert (run().runs.x.item(), len(computed)) == (7, 2)
    assert not any(b"hunter2" in path.read_bytes() for path in Path("results").rglob("*.json"))


def test_a_library_counts_by_its_version_if_the_run_used_it(replicate, computed, monkeypatch):
    def install(name, version):
        outside(f"site-packages/{name}/__init__.py", "X = 1")
        outside(f"site-packages/{name}.dist-info/METADATA", f"Name: {name}\nVersion: {version}")

    install("used", "1.0")
    install("unused", "1.0")
    monkeypatch.syspath_prepend(outside("site-packages"))
    write("def train(seed):\n    import used\n    return {'x': used.X}")
    assert json.loads(run().runs.versions.item()).keys() == {
        "python",
        "wordlearn-replicate",
        "used",
    }
    install("unused", "2.0")
    assert "1 stored" in replicate("run", "lab/mine.toml", "--dry-run")[1]
    install("used", "2.0")
    assert "the library used is now 2.0" in replicate("run", "lab/mine.toml", "--dry-run")[1]


def test_touching_or_moving_a_project_outdates_nothing_and_an_edit_there_is_seen(computed):
    outside(
        "far.py", "from pathlib import Path\nX = int(Path(__file__).with_name('n').read_text())"
    )
    outside("n", "1")
    write(
        "import sys\nsys.path.append('../elsewhere')\n"
        "import far\ndef train(seed): return {'x': far.X}"
    )
    run()
    os.utime(outside("n"), (0, 0))
    run()
    for name in ("lab", "elsewhere"):
        shutil.copytree(name, f"clone/{name}")
    assert (api.run("clone/lab/mine.toml").runs.x.item(), len(computed)) == (1, 1)
    Path("clone/elsewhere/n").write_text("2")
    assert api.run("clone/lab/mine.toml").runs.x.item() == 2


def test_a_large_file_is_hashed_again_only_when_its_stamp_changes(monkeypatch):
    path, hashed = outside("large", "x" * 2**18), []
    read = hashing.read_and_hash
    monkeypatch.setattr(hashing, "read_and_hash", lambda path: hashed.append(1) or read(path))
    monkeypatch.setattr(hashing, "SECONDS_TO_SETTLE", -1)
    results = set()
    for is_touched in (False, False, True):
        if is_touched:
            os.utime(path, (0, 0))
        results.add(hashing.hash_file(str(path)))
    assert (len(results), len(hashed)) == (1, 2)


def test_status_and_report_show_what_is_stored_and_a_dry_run_changes_nothing(replicate, computed):
    write_reader("read(far('n.txt'))")
    outside("n.txt", "1")
    run()
    outside("n.txt", "2")
    for options in ([], ["--accept-changes"], ["--recompute"]):
        assert replicate("run", "lab/mine.toml", "--dry-run", *options)[0] == 0
    assert replicate("status")[0] == replicate("report")[0] == 0
    assert api.load("results/mine").runs.x.item() == 1
    assert "0 stored, 1 to do" in replicate("run", "lab/mine.toml", "--dry-run")[1]


def test_an_edit_while_the_study_runs_never_mixes_two_states(replicate, computed):
    edit = "def edit(): Path('/proc/self/root' + far('n.txt')).write_text('2')"  # which is not seen
    write_reader("(seed == 2 and edit()) or read(far('n.txt'))", "seeds = 4", edit)
    outside("n.txt", "1")
    status, printed = replicate("run", "lab/mine.toml")
    assert status == replicate("report")[0] == 1
    assert f"while the study ran, {outside('n.txt')} has changed" in printed
    assert api.load("results/mine").runs.x.tolist() == [2, 2]
    assert (run().runs.x.tolist(), len(computed)) == ([2] * 4, 6)


SUBCLASS = """
from trainables.contract import Result
from trainables.nmf.model import NmfModel

class train(NmfModel):
    def load_data(self, path):
        return (float(open({file!r}[::-1]).read()), super().load_data(path)[1])

    def describe(self, parameters, data): return ""
    def estimate_seconds(self, run, data): return None
    def footprint(self, run, data): return None

    def train(self, runs, data, context):
        for _ in runs:
            yield Result(metrics={{"accuracy": data * {factor}}})
"""


def test_a_subclass_of_a_shipped_model_counts_by_its_code_and_by_what_it_loads():
    scores = []
    for factor, text in ((0.25, "1"), (0.99, "1"), (0.99, "2")):
        write(SUBCLASS.format(file=str(outside("n", text))[::-1], factor=factor), "curves = []")
        scores.append(run().runs.accuracy.item())
    assert scores == [0.25, 0.99, 1.98]


CHECKPOINTING = """
import numpy as np
from tests.toy_model import ToyModel
from trainables.contract import Result

class train(ToyModel):
    def train(self, runs, data, context):
        for run in runs:
            if not (state := context.load_checkpoint(run)):
                context.save_checkpoint(run, {{"n": np.loadtxt({file!r}[::-1], ndmin=1)}})
                raise MemoryError
            yield Result(metrics={{"score": state["n"].item()}})
"""


def test_a_checkpoint_is_used_only_while_its_inputs_are_unchanged():
    write(CHECKPOINTING.format(file=str(outside("n", "1"))[::-1]))
    assert not run().is_complete
    outside("n", "2")
    assert not run().is_complete
    assert run().runs.score.item() == 2
    outside("n", "3")
    assert not run().is_complete


def test_provenance_names_the_users_commit():
    write("def train(seed): return {'x': 1}")
    git = ["git", "-C", "lab", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Add a model"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    assert run().runs.commit.item() == commit[:12]
