"""What `Executor` promises, tried on the local workers and on Ray Tune."""

import json
import os
import re
import signal
from pathlib import Path

import pandas as pd
import pytest

from tests import lab
from tests.processes import start_grid, stored_ids, wait_until

pytestmark = pytest.mark.parametrize(
    "executor", ["local", pytest.param("tune", marks=pytest.mark.slow)]
)


def test_every_run_gets_one_outcome_and_one_that_kills_its_worker_fails_alone(
    replicate, saved, executor
):
    troubles = {name: f'{{ trouble = "{name}" }}' for name in ("die", "raise", "exit")}
    wells = {f"x{x}": f"{{ x = {x}, sleep = 0.01 }}" for x in range(60)}
    variants = "\n".join(f"{name} = {table}" for name, table in (wells | troubles).items())
    Path("toy.toml").write_text(f'model = "toy"\ncurves = []\n[variants]\n{variants}')
    status, printed = replicate("run", "toy.toml", "--cpus", 2, "--executor", executor)

    runs = pd.read_parquet("results/toy/runs.parquet").set_index("variant")
    assert (status, len(stored_ids())) == (1, 63)
    assert runs.score[list(wells)].tolist() == list(range(60))
    assert "worker process died" in runs.error["die"]
    assert "ZeroDivisionError" in runs.error["raise"]
    assert "SystemExit" in runs.error["exit"]

    workers = pd.read_parquet("results/toy/items.parquet")
    assert workers.pid.nunique() < 7 <= int(re.search(r"(\d+) packs on 2 cores", printed)[1])
    assert os.getpid() not in set(workers.pid)
    assert (set(workers.threads), set(workers.cards)) == ({1}, {""})
    assert set(workers.home) == {str(Path.home())}


LOOKING = """
import json, os, signal, subprocess
def train(seed, x):
    helper = subprocess.Popen(["sleep", "5"])
    helper.send_signal(signal.SIGINT)
    return {
        "score": x,
        "helper": helper.wait(),
        "blocked": len(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "niceness": os.nice(0),
        "is_in_pwd": os.environ["PWD"] == os.getcwd() == os.path.dirname(__file__),
        "variables": json.dumps(dict(os.environ)),
        "template": os.getppid(),
    }
"""
SEARCH = """search = { metric = "score", goal = "maximize", candidates = 16, space.x.uniform = [0, 1] }"""  # noqa: E501
OURS = {
    "PWD",
    "TMPDIR",
    "MASTER_PORT",
    "PET_MASTER_PORT",
    "CUDA_VISIBLE_DEVICES",
    "WORDLEARN_FOLDER",
    "WORDLEARN_OBSERVER",
    "WORDLEARN_KERNEL_OBSERVES",
    "PYTEST_CURRENT_TEST",
}


def test_a_run_finds_the_callers_environment_and_a_search_keeps_its_workers(
    replicate, saved, executor
):
    lab.write(LOOKING, SEARCH)
    runs = lab.run(cpus=2, executor=executor).search_runs
    found = runs[["helper", "blocked", "niceness", "is_in_pwd"]].drop_duplicates()
    assert found.to_numpy().tolist() == [[-signal.SIGINT, 0, os.nice(0), 1]]
    differing = {name for name, _ in json.loads(runs.variables[0]).items() ^ os.environ.items()}
    assert {name for name in differing - OURS if not re.search("^PYTHON|_THREADS$", name)} == set()
    assert (len(runs), runs.template.nunique() <= 2) == (16, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_leaves_nothing_behind_and_ctrl_c_loses_no_finished_run(
    replicate, executor, number
):
    (ends := Path("ends").absolute()).mkdir()
    model = f"""
        import os, time
        def train(seed):
            time.sleep(0.1)
            os.mkdir("/proc/self/root{ends}/" + str(seed))
            return {{"x": seed}}
        """
    lab.write(model, "seeds = 900")
    with start_grid("lab/mine.toml", "--cpus", 1, "--executor", executor) as driver:
        driver.wait_until(lambda: len(list(ends.iterdir())) > 10)
        finished = sorted(int(path.name) for path in ends.iterdir())[:-1]
        driver.process.send_signal(number)
        status, _ = driver.finish()
        wait_until(lambda: not driver.left_behind(), seconds=0 if status == 130 else 30)
    if number == signal.SIGINT:
        assert status == 130
        assert set(finished) <= set(pd.read_parquet("results/mine/runs.parquet").seed)
