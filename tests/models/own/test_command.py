"""A command as the model."""

import json
import shlex
from pathlib import Path
from textwrap import dedent

import pytest

import replicate as api
from tests.lab import outside, run, write
from trainables.own.command import fill_in

pytestmark = pytest.mark.usefixtures("replicate", "computed", "saved")

SCRIPT = """
import argparse, random, sys
from helper import SCALE
parser = argparse.ArgumentParser()
parser.add_argument("--layers", type=int, nargs="+")
parser.add_argument("--note", default="none")
parser.add_argument("--seed", type=int)
if __name__ == "__main__":
    args = parser.parse_args()
    for epoch in (1, 2):
        print("50%|##", end="\\r", file=sys.stderr)
        print(f"Epoch {10 * epoch}, Loss: {SCALE * sum(args.layers) / epoch}, lr 1")
    print('{"seed": 0, "draw": %s, "said": "%s"}' % (random.random(), args.note))
    file = open("model.txt", "w")
    file.write("weights")
"""
STUDY = r"""
[grid]
layers = [[4], [4, 2]]
note = ["a; $b"]
[metrics]
step = 'Epoch (\d+)'
loss = 'Loss: (\S+)'
"""


def study(command, rest="", **files):
    write("", name="unused.txt", **{name: dedent(text) for name, text in files.items()})
    Path("lab/mine.toml").write_text(f"command = {json.dumps(command)}\n{rest}")


@pytest.mark.parametrize("start", ["python src/fit.py", "python -m fit", "python -B src/fit.py"])
def test_an_argparse_script_runs_as_it_is(replicate, computed, start):
    folder = "" if "-m" in start else "src/"
    files = {f"{folder}fit.py": SCRIPT, f"{folder}helper.py": "SCALE = 1"}
    study(f"{start} --layers {{layers}} --note {{note}} --seed {{seed}}", STUDY, **files)
    results = run()
    first = results.runs.iloc[0]
    assert (results.runs.loss.tolist(), first.said) == ([2, 3], "a; $b")
    assert results.curves[["step", "loss"]][:2].to_numpy().tolist() == [[10, 4], [20, 2]]
    assert Path(first.run_folder, "model.txt").read_text() == "weights"
    assert "Epoch 20" in replicate("logs", first.run_id)[1]
    if "-B" not in start:  # whose own interpreter seeds nothing
        assert replicate("rerun", first.run_id)[0] == 0

    Path(f"lab/{folder}fit.py").write_text(f"{SCRIPT}# a comment")
    run()
    assert len(computed) == 2
    Path(f"lab/{folder}helper.py").write_text("SCALE = 2")
    assert run().runs.loss.tolist() == [4, 6]


@pytest.mark.parametrize("start", ["python", "python -B"])
def test_what_a_python_script_reads_is_an_input(start, monkeypatch):
    table = outside("table.txt", "1")
    script = f"""
    import os, replicate
    path = os.path.join({str(table.parent.parent)[1:]!r}, "elsewhere", "table.txt")
    replicate.log(x=int(open("/" + path).read()) + int(os.environ.get("MORE", 0)))
    """
    study(f"{start} fit.py", **{"fit.py": script})
    assert run().runs.x.item() == 1
    table.write_text("2")
    assert run().runs.x.item() == 2
    monkeypatch.setenv("MORE", "5")
    assert run().runs.x.item() == 7


def test_a_shell_script_keeps_its_executable_bit_and_gets_the_data(replicate):
    script = '#!/bin/sh\nsleep 30 &\nfor n in 1 2; do echo "sum=$(($1 + n + $(cat "$2/n")))"; done'
    rest = "data = 'set'\nseeds = 2\nmetrics.sum = 'sum=(.*)'"
    study("./fit.sh {seed} {data}", rest, **{"fit.sh": script, "set/n": "10"})
    with pytest.raises(api.InputError, match="chmod"):
        run()
    Path("lab/fit.sh").chmod(0o755)
    results = run(timeout=20)
    assert results.curves["sum"].tolist() == [11, 12, 12, 13]
    Path("lab/fit.sh").unlink()
    assert replicate("rerun", results.runs.run_id[1])[0] == 0


@pytest.mark.parametrize("group", [r"([\d.]+)", r"(\d+(?:\.\d+)?)", r"(\S+)"])
def test_a_pattern_for_plain_decimals_misses_no_exponent_sign_or_nan(group):
    rest = f"grid.last = ['2e-05', '-1.5', 'nan']\nmetrics.loss = 'Loss: {group}'"
    study("printf 'Loss: 0.1, \\nLoss: %s, ' {last}", rest)
    runs = run().runs
    assert (runs.loss[:2].tolist(), runs.status[2]) == ([2e-05, -1.5], "diverged")


def test_each_way_to_end_badly_has_its_cause():
    script = """
    import sys, time
    how = sys.argv[1]
    if how != "silent":
        print('{"loss": 1}')
    if how == "nan":
        print('{"loss": NaN}\\n' * 3)
    if how in ("nan", "hang"):
        time.sleep(60)
    if how == "raise":
        1 / 0
    if how == "exit":
        sys.exit("no GPU")
    """
    rest = 'grid.how = ["nan", "hang", "raise", "exit", "silent"]'
    study("python fit.py {how}", rest, **{"fit.py": script})
    runs = run(timeout=2).runs
    assert runs.status.tolist() == ["diverged", *["failed"] * 3, "ok"]
    causes = [
        "nan in 3 reports running",
        "timeout of 2",
        'lab/fit.py", line 11',
        "1: no GPU",
        "No metric",
    ]
    for cause, error in zip(causes, runs.error, strict=True):
        assert cause in error


@pytest.mark.parametrize(
    ("command", "rest", "cause"),
    [
        ("python fit.py {rate}", "fixed.rates = 1", "{rate}, which is no parameter; did you mean"),
        ("python fit.py", "fixed.lr = 1", "never uses lr"),
        ("no-such-program", "", "no program no-such-program"),
        ("python other.py", "", "no script"),
        ("python fit.py > out", "", "no shell"),
        ("python 'fit.py", "", "no closing quotation"),
        ("python fit.py {data}", "", "takes data"),
        ("python fit.py", "metrics.loss = 'loss'", "needs one group"),
        ("python fit.py", "model = 'nmf'", "either a model or a command"),
    ],
)
def test_a_command_that_could_not_work_is_refused_before_any_compute(
    computed, command, rest, cause
):
    study(command, rest, **{"fit.py": ""})
    with pytest.raises(api.InputError) as refusal:
        run()
    assert (cause in str(refusal.value), computed) == (True, [])


@pytest.mark.parametrize(
    ("value", "filled"),
    [
        ("a b", "--x 'a b' '--y=a b' 'z=a b' --on {x}"),
        ((64, 32), "--x 64 32 --y=[64,32] z=[64,32] --on {x}"),
        (None, "z=null {x}"),
        (False, "--x false --y=false z=false {x}"),
    ],
)
def test_each_kind_of_value_in_a_command(value, filled):
    words = ["--x", "{x}", "--y={x}", "z={x}", "{x:--on}", "{{x}}"]
    assert fill_in(words, {"x": value}) == shlex.split(filled)


@pytest.mark.slow
def test_the_shipped_example_needs_no_data(replicate):
    assert replicate("init", "spoken_digits")[0] == 0
    results = api.run("spoken_digits.toml", seeds=2, quiet=True)
    assert results.runs.accuracy.min() > 0.3
    assert "not testable" not in set(results.verdicts.verdict)
    assert Path(results.runs.run_folder[0], "net.pt").exists()
