"""The service with real workers, local ones and Ray Tune's."""

import ipaddress
import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from replicate.engine.environment import temporary_root
from tests import lab
from tests.processes import start_grid, stored_ids, wait_until
from trainables.worker.execution import SECONDS_KEY


@pytest.mark.skipif(sys.platform != "linux", reason="reads other processes' sockets and memory")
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

    with start_grid(*study, on_tune=True) as driver:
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


def test_packs_reuse_workers_that_have_one_thread_and_see_no_gpu(replicate, saved, any_workers):
    Path("toy.toml").write_text('model = "toy"\nseeds = 200\n[fixed]\nsleep = 0.01')
    status, printed = replicate("run", "toy.toml", "--cpus", 2)
    workers = pd.read_parquet("results/toy/items.parquet")
    assert status == 0
    assert 10 < int(re.search(r"(\d+) packs on 2 cores", printed)[1]) < 30
    assert workers.pid.nunique() <= 2
    assert os.getpid() not in set(workers.pid)
    assert set(workers.threads) == {1}
    assert set(workers.cards) == {""}
    assert set(workers.home) == {str(Path.home())}
    assert pd.read_parquet("results/toy/runs.parquet").score.tolist() == list(range(200))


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
    request.getfixturevalue("no_ray")
    assert replicate("run", *study, "--store", "undisturbed")[0] == 0
    stores = ("results", "undisturbed")
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(f"{store}/curiosity_seeds/curves.parquet") for store in stores)
    )
    np.testing.assert_equal(
        *(load_file(f"{store}/_store/weights/{checkpoint.name}") for store in stores)
    )


def test_a_run_that_kills_its_worker_fails_alone(replicate, saved, any_workers):
    Path("toy.toml").write_text('model = "toy"\n[grid]\ntrouble = ["die", "none", "raise", "exit"]')
    status, _ = replicate("run", "toy.toml", "--cpus", 2)
    runs = pd.read_parquet("results/toy/runs.parquet").set_index("trouble")
    assert status == 1
    assert runs.status.tolist() == ["failed", "ok", "failed", "failed"]
    assert "worker process died" in runs.error["die"]
    assert "ZeroDivisionError" in runs.error["raise"]
    assert "SystemExit" in runs.error["exit"]
    assert len(stored_ids()) == 4


COUNTING = """
import os, psutil, time
def train(seed, log):
    worker = " ".join(psutil.Process().parent().parent().cmdline())
    is_tunes = worker.startswith("ray::")
    with open("/proc/self/root/" + log, "a", buffering=1) as file:
        print(seed, 1, is_tunes, file=file)
        has_begun = "True" in open(file.name).read()
        time.sleep(0.02 if has_begun else 0.5)
        print(seed, -1, is_tunes, file=file)
    return {"score": seed}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="writes through /proc")
def test_tune_takes_over_a_long_batch_with_no_run_twice_and_no_core_shared(
    replicate, saved, monkeypatch, tmp_path
):
    monkeypatch.setattr("replicate.engine.job.SECONDS_BEFORE_TUNE", 0.5)
    monkeypatch.setattr("replicate.engine.job.SECONDS_WORTH_TUNE", 1)
    lab.write(COUNTING, f'seeds = 300\n[fixed]\nlog = "{str(tmp_path)[1:]}/log"')
    assert lab.run(cpus=2).runs.score.tolist() == list(range(300))
    log = pd.read_csv("log", sep=" ", names=["seed", "change", "is_tunes"])
    assert (len(log), log.change.cumsum().max()) == (600, 2)
    assert log.is_tunes.iloc[[0, -1]].tolist() == [False, True]


def test_an_interruption_stores_the_results_that_a_worker_was_holding_back(
    replicate, saved, monkeypatch
):
    poll, finished = Connection.poll, []

    def interrupt_once(connection, timeout):
        seeds = [int(path.name) for path in ends.iterdir()]
        if len(seeds) > 12 and not finished:
            finished.extend(seeds)
            raise KeyboardInterrupt
        return poll(connection, timeout)

    monkeypatch.setattr("replicate.engine.client.SECONDS_FOR_LAST_EVENTS", 3)  # on a busy machine
    monkeypatch.setattr(Connection, "poll", interrupt_once)
    (ends := lab.outside("ends")).mkdir(parents=True)
    lab.write(
        "import time\ndef train(seed):\n    time.sleep(0.1)\n"
        f"    open({str(ends)!r} + f'/{{seed}}', 'w').close()\n    return {{'x': seed}}",
        "seeds = 200",
    )
    assert replicate("run", "lab/mine.toml", "--cpus", 1)[0] == 130
    assert set(finished) <= set(pd.read_parquet("results/mine/runs.parquet").seed)


def test_a_short_search_starts_no_ray_and_keeps_its_workers(replicate, saved):
    lab.write(
        "import os\ndef train(seed, x):\n    return {'score': x, 'template': os.getppid()}",
        "[search]\nmetric = 'score'\ngoal = 'maximize'\ncandidates = 12\n"
        "[search.space]\nx = { uniform = [0, 1] }",
    )
    with start_grid("lab/mine.toml", "--cpus", 2) as driver:
        assert driver.finish()[0] == 0
        assert not driver.left_behind()
    assert pd.read_parquet("results/mine/search_runs.parquet").template.nunique() <= 2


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
