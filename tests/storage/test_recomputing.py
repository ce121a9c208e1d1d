"""Hours of compute are not redone or deleted by accident, and accepted changes are visible."""

import io
import sys
from pathlib import Path

import pytest

import replicate as api
from replicate.cli.display import Terminal
from tests import lab

pytestmark = pytest.mark.usefixtures("replicate", "computed", "saved")

MODEL = """
def train(seed):
    open("weights.txt", "w").write("{0}")
    return {{"x": {0} + seed / 100}}
"""
CLAIM = '\n[[claims]]\nclaim = "near"\nkind = "about"\nmetric = "x"\nvalue = 1\nmargin = 9'


def interrupt_after(monkeypatch, computed, count):
    def received(*_):
        if len(computed) == count:
            computed.append(None)
            raise KeyboardInterrupt

    monkeypatch.setattr(Terminal, "received", received)


def test_an_unfinished_recomputation_leaves_the_last_tables_and_their_files(
    replicate, computed, monkeypatch
):
    lab.write(MODEL.format(1), "seeds = 8")
    before = lab.run().runs
    lab.write(MODEL.format(2), "seeds = 8")
    interrupt_after(monkeypatch, computed, 10)
    assert replicate("run", "lab/mine.toml")[0] == 130

    assert "2 of 8 runs stored" in replicate("status")[1]
    assert "unfinished/report.html" in replicate("report")[1]
    assert "half computed again" in replicate("export", "mine", "out")[1]
    assert "Every file" in replicate("prune", "--delete", "--unplanned")[1]
    assert api.load("results/mine").runs.equals(before)
    assert Path("results/mine/report.html").exists()
    assert api.load("results/mine/unfinished").runs.x.tolist() == [2, 2.01]

    assert lab.run().runs.x.min() == 2
    assert not Path("results/mine/unfinished").exists()
    assert "Deleted 8 files" in replicate("prune", "--delete")[1]


def test_an_edit_that_breaks_every_run_replaces_no_table(replicate):
    lab.write(MODEL.format(1), "seeds = 2")
    lab.run()
    lab.write(MODEL.format("1 / 0"), "seeds = 2")
    assert set(lab.run().runs.status) == {"failed"}
    assert api.load("results/mine").runs.x.tolist() == [1, 1.01]
    lab.write(MODEL.format(1), "seeds = 2")
    assert replicate("run", "lab/mine.toml")[0] == 0
    assert not Path("results/mine/unfinished").exists()


@pytest.mark.parametrize(
    ("answer", "options", "is_computed"),
    [("\n", [], False), ("y\n", [], True), ("\n", ["--yes"], True), (None, [], True)],
)
def test_a_terminal_is_asked_before_much_is_computed_again(
    replicate, computed, monkeypatch, answer, options, is_computed
):
    monkeypatch.setattr("replicate.runner.SECONDS_WORTH_A_QUESTION", 0)
    lab.write(MODEL.format(1), "seeds = 2")
    lab.run()
    assert "again" not in replicate("run", "lab/mine.toml", "--seeds", 3)[1]
    lab.write(MODEL.format(2), "seeds = 3")
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: answer is not None)
    printed = replicate("run", "lab/mine.toml", *options)[1]
    assert "my model.py has changed" in printed
    assert "computes 3 stored runs again" in printed
    assert len(computed) == (6 if is_computed else 3)


def test_tables_verdicts_report_and_export_say_which_runs_are_from_earlier_code(replicate):
    lab.write(MODEL.format(1), "seeds = 3" + CLAIM)
    lab.run()
    lab.write(MODEL.format(2), "seeds = 3" + CLAIM)
    assert "mixes" not in lab.run(accept_changes=True).verdicts.note[0]
    lab.run(seeds=5)
    replicate("report")
    results, line = api.load("results/mine"), "3 of 5 runs are from before a change to my model.py."
    assert results.runs.accepted_changes.notna().tolist() == [True] * 3 + [False] * 2
    assert "mixes runs from before and after a change to my model.py" in results.verdicts.note[0]
    assert line in Path("results/mine/report.html").read_text()
    assert line in replicate("export", "mine", "out")[1]
    assert line in Path("out/README.txt").read_text()


def test_weights_of_a_record_that_was_set_aside_are_not_served(computed):
    values = {"epochs": 1, "hidden": 4, "embedding": 4, "selection": "random"}
    for options in [{"keep_models": True}] * 2 + [{"recompute": True}, {"keep_models": True}]:
        api.run("curiosity_seeds", seeds=1, set=values, quiet=True, **options)
    assert [run.wants_weights for run in computed] == [True, False, True]
