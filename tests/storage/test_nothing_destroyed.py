"""No command replaces results by fewer or older ones, and damage is named."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import replicate as api
from replicate.reporting import pipeline
from replicate.storage.store import Store
from replicate.storage.writer import Writer, find_unsent, unsent_folder

pytestmark = pytest.mark.usefixtures("computed")


@pytest.fixture(autouse=True)
def toy_study(replicate, saved):
    Path("toy.toml").write_text('model = "toy"\nseeds = 3\n[grid]\nx = [0.5, 10]')


def tables(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!v]*.parquet")}


@pytest.mark.parametrize("arguments", [["--store", "copy"], ["copy/toy"]])
def test_a_folder_without_its_store_keeps_its_tables_and_gets_a_report(replicate, arguments):
    replicate("run", "toy.toml")
    shutil.copytree("results/toy", "copy/toy")
    Path("copy/toy/report.html").unlink()
    status, printed = replicate("report", *arguments)
    assert (status, tables("copy/toy")) == (0, tables("results/toy"))
    assert "6 finished runs in its own tables" in printed
    assert Path("copy/toy/report.html").exists()
    assert Path("copy/toy/figures/score_final.png").exists()


def test_a_colleagues_folder_is_not_replaced_by_this_stores_runs(replicate):
    replicate("run", "toy.toml", "--store", "theirs")
    replicate("run", "toy.toml", "--name", "mine")
    shutil.copytree("theirs/toy", "results/toy")
    assert replicate("report")[0] == 0
    assert tables("results/toy") == tables("theirs/toy")

    assert "held 6 runs that the store lacks" in replicate("run", "toy.toml")[1]
    (kept,) = Path("results/_store/replaced").iterdir()
    assert tables(kept) == tables("theirs/toy")


def test_a_report_that_began_before_a_study_ended_leaves_its_results(replicate, monkeypatch):
    replicate("run", "toy.toml", "--seeds", 1)
    analyse = pipeline.analyse

    def finish_the_study_meanwhile(*arguments):
        monkeypatch.setattr(pipeline, "analyse", analyse)
        api.run("toy.toml")
        return analyse(*arguments)

    monkeypatch.setattr(pipeline, "analyse", finish_the_study_meanwhile)
    replicate("report")
    assert len(api.load("results/toy").runs) == 6
    assert "6 runs of toy" in Path("results/toy/report.html").read_text(encoding="utf-8")


def test_unsent_results_follow_a_store_that_was_moved(replicate, computed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "_try", lambda *_: False)
        patch.setattr(Writer, "settle", lambda *_: False)
        replicate("run", "toy.toml")
    assert not list(Path("results/_store").glob("runs/*"))
    Path("results").rename("moved")

    assert replicate("run", "toy.toml", "--store", "moved")[0] == 0
    assert len(computed) == len(pd.read_parquet("moved/_store/runs")) == 6
    assert not find_unsent(Store("moved"))


@pytest.mark.parametrize(("folder", "status"), [("lost+found", 0), ("_store/runs", 1)])
def test_a_folder_that_cannot_be_read_is_named(replicate, monkeypatch, folder, status):
    """The tests may run as root, who can read everything."""
    replicate("run", "toy.toml")
    Path("results", folder).mkdir(exist_ok=True)
    iterdir = Path.iterdir

    def refuse(path):
        if path == Path("results", folder):
            raise PermissionError(13, "Permission denied", str(path))
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", refuse)
    found, printed = replicate("status")
    assert (found, folder in printed) == (status, True)


def test_an_unreadable_file_among_the_unsent_is_named(replicate, monkeypatch):
    store = Store("results")
    store.create()
    (file := unsent_folder(store) / "runs/a.parquet").parent.mkdir(parents=True)
    file.touch()
    Path("toy.toml").write_text('model = "toy"')
    open_file = Path.open

    def refuse(path, *rest, **options):
        if path == file:
            raise PermissionError(13, "Permission denied")
        return open_file(path, *rest, **options)

    monkeypatch.setattr(Path, "open", refuse)
    status, printed = replicate("run", "toy.toml")
    assert (status, f"cannot read {file}" in printed, file.exists()) == (1, True, True)
