"""--accept-changes and --recompute, which overrule the check on inputs."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import replicate as api
from tests.lab import outside, run, write
from tests.models.own.readers import write_reader

pytestmark = pytest.mark.usefixtures("replicate", "saved", "computed")


def test_accepted_changes_stay_accepted_until_the_next(replicate, computed):
    write_reader("read(far('n.txt'))")
    outside("n.txt", "1")
    run()
    outside("n.txt", "2")
    assert "Kept, though out of date" in replicate("run", "lab/mine.toml", "--accept-changes")[1]
    assert run(seeds=2).runs.x.tolist() == [1, 2]
    assert replicate("status")[0] == 0
    outside("n.txt", "3")
    assert run(seeds=2).runs.x.tolist() == [3, 3]


def test_an_edit_to_the_code_is_named_and_can_be_accepted_with_a_new_parameter(replicate, computed):
    write("def train(seed, a=1): return {'x': a}", "seeds = 2")
    before = run().runs.run_id.tolist()
    write("def train(seed, a=1, b=0): return {'x': a + b}", "seeds = 2")
    assert "my model.py has changed" in replicate("run", "lab/mine.toml", "--dry-run")[1]
    assert run(accept_changes=True).runs.run_id.tolist() == before
    assert (run(set={"b": [0, 5]}).runs.x.tolist(), len(computed)) == ([1, 6, 1, 6], 4)
    assert replicate("status")[0] == 0

    write("def train(seed, a=1): return {'x': a}", "seeds = 2")
    assert (run().runs.run_id.tolist(), len(computed)) == (before, 4)


def test_recompute_counts_the_new_results_keeps_the_old_and_points_out_a_difference(
    replicate, computed, monkeypatch
):
    write("import time\ndef train(seed): return {'x': time.time()}", "seeds = 3")
    first = run().runs.x

    def interrupt(progress, events):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt)
        assert "without --recompute" in replicate("run", "lab/mine.toml", "--recompute")[1]
    assert (run().runs.x > first).all()
    assert len(computed) == len(pd.read_parquet("results/_store/runs")) == 6
    assert "Two records disagree for 3 runs" in replicate("status")[1]


def test_accepting_never_brings_back_an_older_version_or_another_projects(replicate):
    write("def train(seed): return {'v': 1}")
    run(seeds=4)
    write("def train(seed): return {'v': 2}")
    run(seeds=3)
    write("def train(seed): return {'v': 1 + 1}")
    assert run(seeds=4, accept_changes=True).runs.v.tolist() == [2] * 4

    shutil.copytree("lab", "other")
    Path("other/my model.py").write_text("def train(seed): return {'v': 9}")
    other = api.run("other/mine.toml", name="other", accept_changes=True)
    api.run("other/mine.toml", name="other", recompute=True)
    assert other.runs.v.item() == 9
    assert "4 stored, 0 to do" in replicate("run", "lab/mine.toml", "--seeds", 4, "--dry-run")[1]


def test_an_edit_can_still_be_accepted_after_an_interrupted_start(replicate, computed, monkeypatch):
    write("def train(seed): return {'v': 1}", "seeds = 4")
    run()
    write("def train(seed): return {'v': 1.5}", "seeds = 4")

    def interrupt(progress, events):
        raise KeyboardInterrupt

    monkeypatch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt)
    assert replicate("run", "lab/mine.toml")[0] == 130
    assert (run(accept_changes=True).runs.v.tolist(), len(computed)) == ([1] * 4, 5)
