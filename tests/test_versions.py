"""One quick use of each library and of what differs between Pythons.

`make test-versions` runs this file at the lowest versions allowed, and on the newest Python.
"""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from botocore.stub import Stubber

import replicate as api
from replicate.storage import s3
from tests import lab

pytestmark = pytest.mark.usefixtures("replicate")

SEARCH = """
seeds = 3
variants = { a = { shift = 0 }, b = { shift = 1 } }
[search]
metric = "loss"
goal = "minimize"
candidates = 12
repeats = 1
sampler = "tpe"
space = { x.uniform = [0, 1], y.choice = [1, 2] }
[[claims]]
claim = "a is better"
kind = "beats"
metric = "loss"
better = "lower"
a = { variant = "a" }
b = { variant = "b" }
"""


def test_a_search_ends_in_a_verdict_and_a_report():
    lab.write("def train(seed, x, y, shift): return {'loss': x * y + shift + seed % 3 / 9}", SEARCH)
    assert lab.run().verdicts.estimate.tolist() == pytest.approx([-1])
    assert "What mattered" in Path("results/mine/report.html").read_text(encoding="utf-8")


def test_the_learner_runs_on_tune(saved):
    values = {"theta": 0.8, "lambda": 0.4, "stimuli": 20, "rank": 12}
    results = api.run("theta_lambda", seeds=2, set=values, executor="tune", cpus=1, quiet=True)
    assert results.runs.status.tolist() == ["ok", "ok"]


def test_tensorboards_events_are_read(saved):
    script = "import tensorboardX as x; w = x.SummaryWriter(); w.add_scalar('a', 2, 7); w.close()"
    Path("t.py").write_text(script)
    Path("s.toml").write_text('command = "python t.py"')
    assert api.run("s.toml", quiet=True).curves[["step", "a"]].to_numpy().tolist() == [[7, 2]]


def test_boto3_takes_a_conditional_write(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    s3.client.cache_clear()
    with Stubber(s3.client()) as stub:
        stub.add_response(
            "put_object", {}, {"Bucket": "b", "Key": "k", "Body": b"x", "IfMatch": "1"}
        )
        s3.S3Place("b", "k").replace(s3.LockState("", 0, "1"), "x")
        stub.assert_no_pending_responses()
    s3.client.cache_clear()


def test_a_pool_has_the_runs_data_and_an_annotation_may_be_for_type_checkers(saved):
    future = "from __future__ import annotations" if sys.version_info < (3, 14) else ""
    model = f"""
        {future}
        import multiprocessing, random, typing
        if typing.TYPE_CHECKING:
            from decimal import Decimal
        DATA = random.random()
        def look(_): return DATA
        def train(seed, sizes: Decimal = (1,)):
            with multiprocessing.Pool(1) as pool:
                return {{"difference": pool.map(look, [0])[0] - DATA}}
        """
    lab.write(model, "fixed.sizes = [2]", name="pooled.py")
    assert lab.run().runs.difference.tolist() == [0]


def test_moving_a_cell_that_holds_a_dataclass_computes_nothing_again():
    cell = """
        import dataclasses, replicate
        @dataclasses.dataclass
        class Config:
            rate: float = 0.5
        def train(seed: int):
            return {"x": Config().rate}
        print(replicate.run(train, quiet=True, dry_run=IS_DRY).is_complete)
        """
    for start in ("IS_DRY = False", "IS_DRY = True\n\n\n"):
        assert subprocess.check_output([sys.executable, "-c", start + dedent(cell)]) == b"True\n"
