"""Which executor a study gets, and the private Ray. test_contract.py has what both promise."""

import ipaddress
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from replicate.executors.environment import temporary_root
from tests import lab
from tests.processes import start_grid, stored_ids, wait_until
from trainables.worker.execution import SECONDS_KEY


@pytest.mark.skipif(sys.platform != "linux", reason="reads other processes' sockets and memory")
@pytest.mark.slow
def test_embedded_ray_is_private_quiet_and_leaves_nothing(replicate):
    study = ["theta_lambda", "--seeds", 2, "--set", "theta=0,0.9", "--set", "lambda=0,0.4"]
    addresses, heads, worker_bytes, libraries = set(), {}, [0], set()

    def inspect(driver):
        for process in driver.living():
            with suppress(psutil.Error):
                for connection in process.net_connections():
                    addresses.update(end.ip for end in (connection.laddr, connection.raddr) if end)
                command = " ".join(process.cmdline())
                if "dashboard.py" in command or "gcs_server" in command:
                    environment = process.environ()
                    if Path(environment["HOME"], "ray_bootstrap_config.yaml").exists():
                        heads[process.pid] = environment
                if command.startswith("ray::") and "train" in command.lower():
                    worker_bytes.append(process.memory_info().rss)
                    libraries.update(Path(item.path).name for item in process.memory_maps())
        return driver.process.poll() is not None

    with start_grid(*study, "--executor", "tune") as driver:
        driver.wait_until(lambda: inspect(driver))
        status, printed = driver.finish()
        assert not driver.left_behind()

    assert status == 0
    assert addresses
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)
    assert len(heads) >= 2
    for environment in heads.values():
        assert environment["HOME"].startswith(str(driver.temporary))
        assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
        assert environment["RAY_AUTH_MODE"] == "token"
    assert 0 < max(worker_bytes) < 500e6
    assert any("llvmlite" in name for name in libraries)
    assert not any("torch" in name for name in libraries)
    assert "0/8 done, 0 reused, 0 failed" in printed
    assert not re.search(r"INFO|WARNING|pid=|Trial|\x1b", printed)
    assert len(list(Path("results/theta_lambda/figures").glob("figure*.png"))) == 3

    again = [sys.executable, "-X", "importtime", "-m", "replicate.grid", *map(str, study)]
    finished = subprocess.run(again, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "8 stored, 0 to do" in finished.stdout
    assert "starting" not in finished.stdout
    assert "pyarrow" in imported
    assert not imported & {"ray", "numba", "torch", "matplotlib", "optuna"}


@pytest.mark.slow
def test_a_killed_long_run_goes_on_from_its_checkpoint_to_the_same_result(
    replicate, request, saved
):
    study = ["curiosity_seeds", "--seeds", 1, "--set", "selection=curiosity", "--keep-models"]
    study += ["--gpus-per-trial", 0]
    checkpoints = Path("results/_store/checkpoints")
    with start_grid(*study, "--checkpoint-seconds", 0.2) as driver:
        driver.wait_until(lambda: any(checkpoints.glob("*.safetensors")))
        driver.process.kill()
        wait_until(lambda: not driver.left_behind(), seconds=30)
    (checkpoint,) = checkpoints.glob("*.safetensors")
    # A mark that the result can carry only by way of this file.
    save_file(load_file(checkpoint) | {SECONDS_KEY: np.array(1e6)}, checkpoint)

    assert replicate("run", *study)[0] == 0

    assert pd.read_parquet("results/curiosity_seeds/runs.parquet").seconds.item() > 1e6
    assert not checkpoint.exists()
    request.getfixturevalue("computed")
    assert replicate("run", *study, "--store", "undisturbed")[0] == 0
    stores = ("results", "undisturbed")
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(f"{store}/curiosity_seeds/curves.parquet") for store in stores)
    )
    np.testing.assert_equal(
        *(load_file(f"{store}/_store/weights/{checkpoint.name}") for store in stores)
    )


@pytest.mark.parametrize(
    ("arguments", "executor"),
    [
        (["theta_lambda"], "Ray Tune"),
        (["theta_lambda", "--seeds", 1], "local workers"),
        (["theta_lambda", "--executor", "local"], "local workers"),
        (["tuned_learners"], "Ray Tune"),
        (["lab/mine.toml"], "local workers"),
        (["lab/mine.toml", "--executor", "tune"], "Ray Tune"),
    ],
)
def test_tune_is_chosen_for_a_shipped_model_with_enough_work(replicate, arguments, executor):
    lab.write("def train(seed): ...", "seeds = 5000")
    assert f", with {executor}\n" in replicate("run", *arguments, "--dry-run")[1]


def test_local_workers_cannot_use_a_cluster(replicate):
    status, printed = replicate("run", "theta_lambda", "--executor", "local", "--address", "auto")
    assert (status, "Leave one out" in printed) == (2, True)


def test_when_ray_does_not_start_the_study_runs_without_it(replicate, saved, monkeypatch):
    monkeypatch.setattr("replicate.executors.tune.SECONDS_TO_START", 0)
    Path("toy.toml").write_text('model = "toy"\nseeds = 10')
    status, printed = replicate("run", "toy.toml", "--executor", "tune")
    kept = re.search(r"Ray did not start.* Its logs are kept in (.*)\. The study", printed)[1]
    assert (status, Path(kept, "engine.log").exists()) == (0, True)
    assert len(stored_ids()) == len(set(stored_ids())) == 10


def test_an_address_where_nothing_listens_is_refused_at_once(replicate):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        status, printed = replicate("run", "theta_lambda", "--address", address)
    assert status == 2
    assert f"no Ray cluster answers at {address}" in printed


def test_a_long_temporary_folder_is_not_used_for_sockets(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/scratch/" + "job" * 20)
    assert temporary_root() == "/tmp"
