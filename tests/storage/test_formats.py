"""Files written by a release, which every later one must open. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import replicate as api
from replicate.planning.header import Header
from tests.samples import FORMAT_1, FORMAT_2, FORMAT_3
from trainables.curiosity.model import CuriosityModel


@pytest.mark.parametrize(
    ("model", "fixed", "data", "steps"),
    [("nmf", "rank = 3", "speech", [8, 12]), ("curiosity", "epochs = 2", "scenes", [0, 1, 2])],
)
def test_format_1_opens_and_its_runs_are_reused(
    replicate, computed, saved, monkeypatch, model, fixed, data, steps
):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    Path("old.toml").write_text(f'model = "{model}"\n[fixed]\n{fixed}')

    monkeypatch.setattr(CuriosityModel, "version", 1)  # a later one computes its runs again

    status, _ = replicate("run", "old.toml", "--data", f"{data}.parquet", "--store", "store")

    assert (status, computed) == (0, [])
    assert pd.read_parquet("store/old/runs.parquet").host.tolist() == ["laptop"]
    assert pd.read_parquet("store/old/curves.parquet").step.tolist() == steps


@pytest.fixture
def lab(replicate, computed, saved, monkeypatch):
    """Three studies of format 1: a grid and a search of an own model, and a search of the agent."""
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    monkeypatch.chdir("lab")


@pytest.mark.parametrize("name", ["grid", "search", "agent"])
def test_a_folder_of_format_1_opens_whole_with_its_store_and_without(lab, replicate, name):
    before = api.load(f"results/{name}")
    shutil.copytree(f"results/{name}", f"alone/{name}")
    assert replicate("report", name, "--store", "alone")[0] == 0
    status, printed = replicate("report", name)

    assert (status, "runs stored" in printed) == (0, True)
    for after in (api.load(f"results/{name}"), api.load(f"alone/{name}")):
        for table in ("runs", "curves", "candidates", "search_runs"):
            old = getattr(before, table).drop(columns="caveat", errors="ignore")
            pd.testing.assert_frame_equal(
                getattr(after, table)[old.columns], old, check_dtype=False
            )
        assert len(after.verdicts) == len(before.verdicts)


def test_a_shipped_models_search_of_format_1_keeps_its_proposals_and_runs(lab, computed):
    before = api.load("results/agent").candidates
    pd.testing.assert_frame_equal(
        api.run("agent.toml", accept_changes=True).candidates[before.columns], before
    )
    assert computed == []


def test_an_own_models_runs_of_format_1_count_as_changed(lab, replicate, computed):
    """Those at 1.0 got an integer then, and so are other runs now."""
    printed = replicate("run", "grid.toml", "--dry-run")[1]
    assert "no record of what they read" in printed
    assert "6 to do" in printed
    assert api.run("grid.toml", accept_changes=True).runs.host[::2].tolist() == ["laptop"] * 3
    assert [run.parameters["rate"] for run in computed] == [1.0] * 3


def test_a_run_of_format_1_is_repeated_while_its_function_is_unchanged(lab, replicate):
    for header in Path("results").glob("*/study.json"):
        header.write_text(header.read_text().replace("/srv/lab", str(Path.cwd())))
    run_id = api.load("results/grid").runs.run_id[0]
    assert replicate("rerun", run_id)[0] == 0
    Path("hill.py").write_text(Path("hill.py").read_text().replace("0.4", "0.3"))
    assert "is from other code" in replicate("rerun", run_id)[1]


@pytest.fixture
def later_lab(replicate, computed, saved, monkeypatch):
    """Format 2: a grid with a second look and an accepted change, a search, and a judged table."""
    shutil.copytree(FORMAT_2, ".", dirs_exist_ok=True)
    monkeypatch.chdir("lab")


@pytest.mark.parametrize("name", ["grid", "search", "judged"])
def test_a_folder_of_format_2_opens_whole(later_lab, replicate, name):
    before = api.load(f"results/{name}")
    assert replicate("report", name)[0] == 0
    after = api.load(f"results/{name}")
    for table in ("runs", "curves", "candidates", "search_runs", "verdicts"):
        old = getattr(before, table).drop(columns="run_folder", errors="ignore")
        pd.testing.assert_frame_equal(getattr(after, table)[old.columns], old)


def test_the_logs_files_and_code_of_format_2_open(later_lab, replicate):
    replicate("report", "grid")
    run = api.load("results/grid").runs.iloc[0]
    Path("hill.py").unlink()
    assert "climbing at 0.5" in replicate("logs", run.run_id)[1]
    assert Path(run.run_folder, "peak.txt").read_text() == "0.5"
    assert replicate("rerun", run.run_id)[0] == 0


def test_a_search_of_format_2_with_variants_and_stopped_runs_opens_and_keeps_its_course(
    later_lab, replicate, computed, monkeypatch
):
    monkeypatch.chdir("../stopping")
    monkeypatch.setattr("replicate.search.sampler.propose", None)
    before = api.load("results/stopping")
    assert replicate("report")[0] == 0
    after = api.run("stopping.toml", accept_changes=True)
    assert (computed, (after.search_runs.status == "stopped").sum()) == ([], 7)
    for table in ("runs", "candidates", "search_runs", "search_curves"):
        old = getattr(before, table)
        pd.testing.assert_frame_equal(getattr(after, table)[old.columns], old)


def test_a_stored_search_keeps_its_methods_until_its_file_says_otherwise(later_lab, computed):
    study, before = Path("search.toml"), api.load("results/search").candidates
    claim = '[[claims]]\nclaim="c"\nkind="about"\nmetric="score"\nvalue=0\nmargin=99\n'
    study.write_text(study.read_text() + claim)
    kept = api.run("search.toml", accept_changes=True)
    search = kept.header.study.search
    assert (computed, search.sampler, search.repeats) == ([], "tpe", 1)
    pd.testing.assert_frame_equal(kept.candidates[before.columns], before)

    study.write_text(study.read_text().replace("[search]", "[search]\nrepeats = 2"))
    first, second = (rows for _, rows in api.run("search.toml").candidates.groupby("search_repeat"))
    pd.testing.assert_frame_equal(first[before.columns], before)
    assert first.rate.tolist() != second.rate.tolist()


def test_format_3_keeps_its_repeats_losses_items_and_looks(replicate, computed, saved, monkeypatch):
    shutil.copytree(FORMAT_3, ".", dirs_exist_ok=True)
    monkeypatch.chdir("lab")
    monkeypatch.setattr("replicate.search.sampler.propose", None)
    before = api.load("results/bowl")
    after = api.run("bowl.toml", seeds=6, accept_changes=True)
    lost = set(before.search_runs.query("status == 'failed'").run_id)
    assert ({run.id for run in computed}, after.verdicts.look.item()) == (lost, 2)
    for table in ("runs", "items", "candidates", "verdicts"):
        old = getattr(before, table)
        pd.testing.assert_frame_equal(getattr(after, table)[old.columns], old)


def test_a_learners_folder_of_format_2_is_judged_with_its_items():
    claim = {"claim": "c", "kind": "about", "metric": "accuracy", "value": 1.0, "margin": 0.1}
    content = json.loads((FORMAT_2 / "lab/results/grid/study.json").read_text())
    content["study"] |= {"model": "nmf", "claims": [claim | {"over_items": False, "paired": True}]}
    header = Header.from_json(json.dumps(content))
    assert (header.item_columns["accuracy"], header.study.claims[0].over_items) == ("correct", None)
