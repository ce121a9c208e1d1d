"""--address, on a running Ray with two cores and one logical GPU."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from replicate.executors.cleanup import clean_up
from replicate.executors.environment import engine_environment
from tests.lab import write
from tests.processes import start_grid

pytestmark = pytest.mark.usefixtures("saved")

HEAD = """
import ray, sys
context = ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def address():
    """One cluster serves every test, so each also shows that the one before left it up."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    environment = engine_environment(os.environ, folder, is_private=True)
    with (
        subprocess.Popen(
            [sys.executable, "-c", HEAD],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as head,
        pytest.MonkeyPatch.context() as patch,
    ):
        for key in environment:
            if key.startswith("RAY_"):
                patch.setenv(key, environment[key])
        try:
            yield head.stdout.readline().strip()
        finally:
            clean_up(head.pid, folder)


def test_a_lost_worker_costs_no_run(replicate, address, tmp_path):
    Path("toy.toml").write_text('model = "toy"\nseeds = 6\n[fixed]\ntrouble = "die_once"')
    status, printed = replicate(
        "run", "toy.toml", "--address", address, "--set", f"flag={tmp_path}/died"
    )
    assert status == 0, printed
    assert Path("died").exists()
    assert len(pd.read_parquet("results/_store/runs")) == 6
    assert set(pd.read_parquet("results/toy/items.parquet").cards) == {""}


def test_four_trials_share_one_gpu_at_once(replicate, address, tmp_path):
    Path("toy.toml").write_text('model = "toy"\nseeds = 4\n[fixed]\nmeet = 4\n[grid]\nx = [1, 2]')
    Path("meeting").mkdir()
    options = ["--address", address, "--gpus-per-trial", 0.25, "--set", f"flag={tmp_path}/meeting"]
    status, printed = replicate("run", "toy.toml", *options)
    workers = pd.read_parquet("results/toy/items.parquet")
    assert status == 0, printed
    assert "4 packs of up to 2 stacked runs, 4 at once, each on 0.25 of a GPU" in printed
    assert workers.pid.nunique() == 4
    assert set(workers.cards) == {"0"}


def test_stacks_on_a_gpu_fraction_store_what_cores_do(replicate, address, request):
    """The learner stacks on CPU tensors too. The agent's stacks are tested in test_agent.py."""
    study = "theta_lambda --seeds 2 --set theta=0.7,0.8 --set lambda=0.2 --set stimuli=20"
    command = ["run", *study.split(), "--set", "rank=8", "--name", "same"]
    status, printed = replicate(*command, "--address", address, "--gpus-per-trial", 1)
    assert status == 0, printed
    assert "1 pack of up to" in printed
    request.getfixturevalue("computed")
    replicate(*command, "--store", "cores", "--gpus-per-trial", 0)

    stacked, alone = (
        pd.read_parquet(f"{store}/same/runs.parquet") for store in ("results", "cores")
    )
    assert stacked.run_id.tolist() == alone.run_id.tolist()
    assert stacked.corrected.tolist() == alone.corrected.tolist()
    assert stacked.seconds.max() == pytest.approx(stacked.seconds.min(), rel=0.05)  # one stack
    assert stacked.versions.str.contains("torch").all()
    assert ("no card behind" in printed) == stacked.device[0].startswith("cpu")


WAITING = """#!/bin/sh
echo "{\\"total\\": $(cat "$1/in/n")}"
while [ ! -e "/$2" ]; do sleep 0.1; done
"""


def test_a_command_gets_a_data_folder_on_a_cluster_and_is_seen_while_it_trains(
    replicate, address, tmp_path
):
    baseline = "def train(seed, data):\n    return {'total': int((data / 'in/n').read_text()) + 1}"
    write(baseline, **{"fit.sh": WAITING, "set/in/n": "7"})
    Path("lab/mine.toml").write_text(
        'data = "set"\nvariants.function.model = "my model.py:train"\n'
        f'variants.script.command = "sh fit.sh {{data}} {str(tmp_path)[1:]}/go"'
    )
    options = ["--address", address, "--gpus-per-trial", 0.5]
    with start_grid("lab/mine.toml", *options, keep_ray_variables=True) as driver:
        driver.wait_until(lambda: "step 1, total 7" in replicate("status")[1])
        run_id = re.search(r"Training: run (\w+)", replicate("status")[1])[1]
        assert '{"total": 7}' in replicate("logs", run_id[:6])[1]
        Path("go").touch()
        status, printed = driver.finish()
    assert status == 0, printed
    assert pd.read_parquet("results/mine/runs.parquet").total.tolist() == [8, 7]
    assert "Training" not in replicate("status")[1]
