"""Lists, None and nested keys as parameters, text as results, and a folder as data."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import replicate as api
from replicate.options import RunOptions
from replicate.planning.values import _as_written
from tests.lab import run, write
from trainables import hashing
from trainables.values import frozen
from trainables.worker.data import DataFiles

pytestmark = pytest.mark.usefixtures("replicate", "computed", "saved")

LAYERS = """
def train(seed, hidden: list[int] = [64], dropout: float | None = None, name: str = "a", k=(1,)):
    score = sum(hidden) + seed**2 * len(hidden) + (dropout or 0) * (seed + 9)
    return {"score": score, "got": repr((hidden, dropout, name, k))}
"""


def test_lists_and_none_arrive_as_they_are_and_tables_stay_typed(replicate):
    write(LAYERS, "[grid]\nhidden = [[64], [64, 32]]")
    sets = ["dropout=None,0.1", 'name=None,"a,b"', "k=[2, [3]]"]
    assert replicate("run", "lab/mine.toml", *(f"--set={one}" for one in sets))[0] == 0
    runs = api.load("results/mine").runs
    assert runs.got.iloc[[0, -1]].tolist() == [
        "([64], None, 'None', (2, (3,)))",
        "([64, 32], 0.1, 'a,b', (2, (3,)))",
    ]
    assert (runs.hidden.unique().tolist(), runs.dropout.dtype) == (["[64]", "[64, 32]"], float)
    assert replicate("status")[0] == replicate("report")[0] == 0
    assert replicate("rerun", runs.run_id[0])[0] == 0


def test_a_default_that_is_spelt_out_is_the_same_run(computed):
    write(LAYERS)
    run()
    run(set={"hidden": [[64], [8]], "dropout": None})
    assert len(computed) == 2


def test_claims_searches_and_looks_take_lists_and_none():
    claim = '[[claims]]\nclaim = "c"\nkind = "beats"\nmetric = "score"\n'
    claim += 'a.dropout = 0.5\nb.dropout = "None"\nwhere.hidden = [[64, 32]]\n'
    search = '[search]\nrepeats = 1\nmetric = "score"\ngoal = "maximize"\ncandidates = 4\n'
    search += "space.hidden.choice = [[8], [64, 32]]\n"
    write(LAYERS, f'seeds = 2\nmax_seeds = 4\ngrid.dropout = ["None", 0.5]\n{search}{claim}')
    (found,) = run().verdicts.itertuples()
    assert (found.verdict, found.n, found.estimate) == ("supported", 4, 5.25)


def test_nested_keys_fill_a_dict_and_nested_results_are_flattened():
    model = """
    def train(seed, optim={"name": "sgd", "lr": 1}):
        return {"val": {"lr": optim["lr"] + seed**2 * optim["lr"]}, "used": optim["name"]}
    """
    claim = (
        '[[claims]]\nclaim = "c"\nkind = "beats"\nmetric = "val.lr"\na.optim.lr = 3\nb.optim.lr = 2'
    )
    write(model, f"seeds = 2\n[grid]\noptim.lr = [2, 3]\n{claim}")
    results = run()
    assert results.runs[["optim.lr", "val.lr", "used"]].iloc[1].tolist() == [3, 3, "sgd"]
    assert results.verdicts.estimate.item() == 1.5


def test_a_list_parameter_refuses_an_axis_of_numbers():
    write(LAYERS, "[grid]\nhidden = [64, 32]")
    with pytest.raises(api.InputError, match=r"one list is written \[\[64, 32\]\]"):
        run()


TEXTS = st.text("ab ,[]1'", max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | TEXTS, st.lists, max_leaves=4
)


@given(st.lists(VALUES, min_size=1, max_size=3))
def test_the_reports_command_gives_back_the_values_from_python(values):
    assignment = shlex.split(RunOptions(set={"x": values}).command("study"))[-1]
    read = [_as_written("x", text) for text in RunOptions(set=[assignment]).axes["x"]]
    assert repr(tuple(read)) == repr(frozen(values))


def test_log_reports_steps_from_anywhere_and_does_nothing_outside_a_run(capsys):
    model = """
    import replicate
    def epoch(number, lr):
        replicate.log(step=number, loss=lr if number else 1)
        replicate.log({"val": {"acc": number}}, step=number)
    def train(seed, lr):
        for number in range(2):
            try:
                epoch(number, lr or float("nan"))
            except Exception:
                pass
    """
    write(model, "grid.lr = [0.5, 0.0]")
    results = run()
    assert results.runs.status.tolist() == ["ok", "diverged"]
    assert results.curves[["step", "loss", "val.acc"]][:2].to_numpy().tolist() == [
        [0, 1, 0],
        [1, 0.5, 1],
    ]
    api.log(loss=1)
    assert capsys.readouterr().out == ""


def test_a_folder_counts_by_its_content_and_is_read_only(computed):
    model = """
    def train(seed, data, spoil=False):
        if spoil:
            (data / "a/1.txt").write_text("0")
        return {"total": sum(int(path.read_text()) for path in data.rglob("*.txt"))}
    """
    write(model, 'data = "set"', **{"set/a/1.txt": "1", "set/b/2.txt": "2"})
    assert run(set={"spoil": [True, False]}).runs.status.tolist() == ["failed", "ok"]
    Path("lab/set").rename("moved")
    assert (run(data="moved").runs.total.item(), len(computed)) == (3, 2)
    Path("moved/b/2.txt").write_text("5")
    assert run(data="moved").runs.total.item() == 6


def test_an_unchanged_folder_is_not_read_again(monkeypatch):
    write("", **{f"set/{number}": "1" for number in range(100)})
    monkeypatch.setattr(hashing, "SECONDS_TO_SETTLE", -1)
    before = hashing.hash_folder(Path("lab/set"))
    monkeypatch.setattr(hashing, "read_and_hash", None)
    assert hashing.hash_folder(Path("lab/set")) == before


def test_workers_on_a_node_share_one_copy_that_came_in_parcels(monkeypatch, tmp_path):
    write("", **{"set/long": "0123456789", "set/in/empty": ""})
    monkeypatch.setattr("trainables.worker.data.PARCEL_BYTES", 4)
    files = DataFiles(Path("lab"), "set", {"set/long": 10, "set/in/empty": 0})
    parcels = [lambda parcel=parcel: parcel for parcel in files.read_parcels()]
    files = replace(files, folder=Path("/gone"), parcels=parcels)
    first, second = (files.fetch(tmp_path / f"wordlearn-{n}") for n in (1, 2))
    assert ((first / "long").read_text(), (second / "in/empty").read_text()) == ("0123456789", "")
    assert (first / "long").samefile(second / "long")


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
@pytest.mark.slow
def test_cores_per_run_reach_its_libraries_and_rerun_but_not_its_id(
    replicate, computed, monkeypatch
):
    monkeypatch.setattr("replicate.executors.hardware.available_cores", lambda: 2)
    write("import torch\ndef train(seed):\n    return {'threads': torch.get_num_threads()}")
    (row,) = run(cpus_per_trial=2).runs.itertuples()
    assert (row.threads, row.device.endswith("2 cores")) == (2, True)
    assert replicate("rerun", row.run_id)[0] == 0
    assert (run().runs.run_id.item(), len(computed)) == (row.run_id, 1)
    with pytest.raises(api.InputError, match="there are only 1 cores"):
        run(seeds=2, cpus=1, cpus_per_trial=2)
