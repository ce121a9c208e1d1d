"""A function that is in no file, as in a notebook or at a prompt."""

import threading
from importlib import import_module
from pathlib import Path

import pytest

import replicate as api
from replicate.planning.pickling import Describer

pytestmark = pytest.mark.usefixtures("replicate", "computed", "saved")

CELL = """
import dataclasses, functools, os
import numpy as np, pandas as pd, torch
OFFSET, TABLE, NAMES, WEIGHTS = 1, pd.DataFrame({"x": [1.0, 2]}), {"a", "b", "c"}, torch.ones(2)
UNUSED = 0

@dataclasses.dataclass
class Settings:
    scale: float = 2
    def apply(self, x):
        return self.scale * x

@functools.lru_cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

def make(shift):
    def train(seed, lr=0.1):
        base = TABLE.x.sum() + len(NAMES) + sum([OFFSET for _ in WEIGHTS]) + factorial(3) + shift
        base += int(os.environ.get("MORE", 0)) + WEIGHTS.sum()
        return {"score": Settings().apply(lr) * (seed + 1) + base}
    return train
train = make(0)
"""


def define(source, name="<stdin>"):
    scope = {"__name__": "__main__"}
    exec(compile(source, name, "exec"), scope)
    return scope["train"]


@pytest.mark.slow
def test_a_function_without_source_gets_a_verdict_and_is_reused(replicate, computed, monkeypatch):
    claim = {"claim": "c", "kind": "beats", "metric": "score", "a": {"lr": 1}, "b": {"lr": 0.5}}
    study = {"seeds": 5, "grid": {"lr": (0.5, 1)}, "claims": [claim], "quiet": True}
    results = api.run(define(CELL), **study)
    assert (results.runs.score[0], results.verdicts.verdict.item()) == (17, "supported")
    assert "supported" in results._repr_html_()
    api.run(define(f"\n\n# another cell\n{CELL}", "<cell 9>"), **study)
    assert len(computed) == 10
    assert replicate("rerun", results.runs.run_id[0])[0] == replicate("report", "train")[0] == 0
    monkeypatch.setenv("MORE", "1")
    assert api.run(define(CELL), **study | {"seeds": 1}).runs.score[0] == 18


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 1, pd", "= 2, pd"),
        ("[1.0, 2]", "[1.0, 3]"),
        ('"c"}', '"d"}'),
        ("ones(2)", "zeros(2)"),
        ("float = 2", "float = 3"),
        ("self.scale * x", "self.scale + x"),
        ("else 1", "else 2"),
        ("make(0)", "make(1)"),
        ("lr=0.1", "lr=0.2"),
        ("UNUSED = 0", "UNUSED = 1"),
    ],
)
def test_its_identity_is_all_that_it_uses_and_nothing_else(old, new):
    before, after = (Describer().digest(define(text)) for text in (CELL, CELL.replace(old, new)))
    assert (before == after) == ("UNUSED" in old)


def test_a_module_beside_the_notebook_travels_and_counts(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("beside_notebook.py").write_text("def f(): return 1")
    train = define("from beside_notebook import f\ndef train(seed): return {'x': f()}")
    assert api.run(train, quiet=True).runs.x.item() == 1
    Path("beside_notebook.py").write_text("def f(): return 2")
    assert api.run(train, quiet=True).runs.x.item() == 2


def test_a_variable_that_is_assigned_in_a_module_travels_and_counts(monkeypatch, computed):
    monkeypatch.syspath_prepend(".")
    Path("my_config.py").write_text("SCALE = 1\nOPTIONS = {'shift': 0}")
    Path("my_net.py").write_text(
        "import my_config as c\ndef train(seed): return {'x': c.SCALE + c.OPTIONS['shift']}"
    )
    net, found = import_module("my_net"), []
    for net.c.SCALE, net.c.OPTIONS["shift"] in [(1, 0), (5, 0), (5, 2), (1, 0)]:
        found.append(api.run(net.train, quiet=True).runs.x.item())
    assert (found, len(computed)) == ([1, 5, 7, 1], 3)


def test_what_cannot_travel_and_an_unknown_key_are_refused():
    lock = threading.Lock()
    with pytest.raises(api.InputError, match=r"cannot be sent to a worker.*lock"):
        api.run(lambda seed: lock)
    with pytest.raises(api.InputError, match="Did you mean 'grid'"):
        api.run(lambda seed: 1, grids={})
