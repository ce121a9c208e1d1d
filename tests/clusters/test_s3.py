"""Stores and data on a real S3 server, and stores that fail."""

import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest
from moto.server import ThreadedMotoServer

import replicate as api
from replicate.storage.s3 import client
from tests import needs
from tests.clusters.conftest import N_RUNS
from tests.clusters.servers import BUCKET, KEYS, READER, free_ports
from tests.corpora import make_corpus
from tests.lab import run, write
from tests.processes import start_grid, wait_until
from trainables.nmf.data.corpus_file import write_corpus


def test_data_store_status_report_rerun_and_analysis_all_take_urls(
    replicate, s3, computed, saved, monkeypatch
):
    write_corpus(Path("speech.parquet"), make_corpus(train=20, sizes=(9, 7, 5)))
    s3.client.upload_file("speech.parquet", BUCKET, "data/é speech.parquet")
    Path("config").write_text(
        f"[profile lab]\nendpoint_url = {s3.variables['AWS_ENDPOINT_URL']}\n"
        + "".join(f"{name.lower()} = {value}\n" for name, value in KEYS.items())
    )
    for name in [*KEYS, "AWS_ENDPOINT_URL"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(Path("config").absolute()))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    small, store = {"seeds": 2, "set": {"rank": 5, "theta": [0, 0.9]}}, "s3://lab/urls/"

    remote = api.run("theta_lambda", data="s3://lab/data/é speech.parquet", store=store, **small)

    local = api.run("theta_lambda", data="speech.parquet", **small)
    assert remote.runs[["run_id", "accuracy"]].equals(local.runs[["run_id", "accuracy"]])
    assert remote.verdicts.equals(local.verdicts)
    for command in (["status"], ["report"], ["rerun", remote.runs.run_id[0]]):
        assert replicate(*command, "--store", store)[0] == 0
    subprocess.run([sys.executable, "-m", "analysis.versteegh2010", remote.folder], check=True)
    assert s3.read("urls/theta_lambda/figures/figure1_baseline.png").startswith(b"\x89PNG")
    assert replicate("run", "theta_lambda", "--data", "s3://lab/none.parquet")[0] == 2


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (dict.fromkeys(KEYS, ""), "no AWS credentials found"),
        ({"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, "rejects the AWS credentials"),
        (READER, "cannot write s3://lab/refused/_store/format.json: access is denied"),
        ({"AWS_SECRET_ACCESS_KEY": "a-secret\r"}, "a line end in it"),
        ({"AWS_PROFILE": "nobody"}, "profile (nobody) could not be found"),
    ],
)
def test_bad_access_gets_one_line_before_any_compute(
    replicate, study, s3, computed, monkeypatch, variables, cause
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    status, printed = replicate("run", "own.toml", "--store", "s3://lab/refused")
    assert (status, computed, s3.keys("refused")) == (2, [], [])
    assert cause in printed.splitlines()[-1]
    assert "secret" not in printed


def test_a_missing_bucket_and_a_dead_server_are_named(replicate, study, s3, computed, monkeypatch):
    (port,) = free_ports(1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    assert (
        f"no answer from 127.0.0.1:{port}" in replicate("run", "own.toml", "--store", "s3://lab")[1]
    )
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)  # SeaweedFS would create it
    server.start()
    client.cache_clear()
    status, printed = replicate("run", "own.toml", "--store", "s3://nowhere/results")
    server.stop()
    assert (status, computed) == (2, [])
    assert "the bucket nowhere does not exist" in printed


def test_damaged_and_foreign_files_are_named_and_a_newer_store_is_left_alone(
    replicate, study, s3, computed
):
    command = ["run", "own.toml", "--store", "s3://lab/damage"]
    replicate(*command)
    cut = s3.keys("damage/_store/runs/")[0]
    s3.client.put_object(Bucket=BUCKET, Key=cut, Body=s3.read(cut)[:-50])
    s3.client.put_object(Bucket=BUCKET, Key="damage/_store/runs/notes.txt", Body=b"mine")
    status, printed = replicate(*command)
    assert (status, len(computed)) == (0, N_RUNS + 1)
    assert printed.count(cut) == printed.count("notes.txt") == 1

    s3.client.put_object(
        Bucket=BUCKET, Key="damage/_store/format.json", Body=b'{"format_version": 9}'
    )
    before = {key: s3.read(key) for key in s3.keys("damage/")}
    assert replicate(*command, "--seeds", 9)[0] == 2
    assert {key: s3.read(key) for key in s3.keys("damage/")} == before


def kept_here():
    return list(Path(os.environ["XDG_STATE_HOME"]).rglob("*.parquet"))


def test_a_long_outage_loses_nothing(replicate, study, s3, computed):
    command = ["run", "own.toml", "--store", "s3://lab/long", "--wait-for-store", 1]

    def stop_the_server():
        wait_until(lambda: len(study.started()) == 5)
        s3.stop()
        study.open_below(99)

    study.open_below(2)
    threading.Thread(target=stop_the_server, daemon=True).start()
    status, printed = replicate(*command)
    s3.start()
    assert status == 1
    assert "are kept in" in printed
    assert "run the same command" in printed
    assert "wait on this machine" in replicate("status", "--store", "s3://lab/long")[1]

    assert replicate(*command)[0] == 0
    study.assert_whole("s3://lab/long")
    assert len(study.started()) <= N_RUNS + 1  # one may have been training when the command ended
    assert kept_here() == []


def test_a_study_works_through_a_restart_and_a_hang_and_keeps_all_when_stopped(
    replicate, study, s3, request
):
    store = "s3://lab/outage"
    study.open_below(2)
    with start_grid("own.toml", "--store", store) as driver:
        driver.wait_until(lambda: len(study.stored(store)) == 4)
        s3.stop()
        study.open_below(4)
        s3.start()
        driver.wait_until(lambda: len(study.stored(store)) == 8 and not kept_here())
        with s3.frozen():
            study.open_below(6)
            driver.wait_until(lambda: sum(map(len, map(pd.read_parquet, kept_here()))) == 4)
            driver.process.terminate()
            status, printed = driver.finish()
    assert status == 130
    assert "The store is back" in printed
    assert "are kept in" in printed

    study.open_below(99)
    computed = request.getfixturevalue("computed")
    assert replicate("run", "own.toml", "--store", store)[0] == 0
    study.assert_whole(store)
    assert len(computed) == 4


def test_a_killed_driver_leaves_no_credential_and_no_lock_in_the_way(replicate, study, s3, request):
    store = "s3://lab/killed"
    study.open_below(3)
    with start_grid("own.toml", "--store", store, "--executor", "tune") as driver:
        driver.wait_until(lambda: len(study.stored(store)) == 6)
        rays = [path.read_bytes() for path in driver.temporary.rglob("*") if path.is_file()]
        driver.process.kill()
        _, printed = driver.finish()
        wait_until(lambda: not driver.left_behind())
    study.open_below(99)
    computed = request.getfixturevalue("computed")
    status, again = replicate("run", "own.toml", "--store", store)

    assert (status, len(computed)) == (0, 10)
    assert "Waiting" not in again
    study.assert_whole(store)
    assert len(rays) > 10
    for content in [*rays, *map(s3.read, s3.keys("killed/")), printed.encode()]:
        assert not any(key.encode() in content for key in KEYS.values())


@pytest.mark.parametrize(("store", "name"), [("s3://lab/both", "own"), ("results", "other")])
def test_two_drivers_on_one_store_compute_each_run_once(study, s3, store, name):
    study.open_below(2)
    with start_grid("own.toml", "--store", store) as first:
        first.wait_until(study.started)
        with start_grid("own.toml", "--store", store, "--name", name) as second:
            while "Waiting for the command" not in (line := second.process.stdout.readline()):
                assert line
            study.open_below(99)
            assert first.finish()[0] == second.finish()[0] == 0
    study.assert_whole(store, name)
    assert len(study.started()) == N_RUNS


def test_the_lock_of_a_lost_machine_expires(replicate, study, s3, computed, monkeypatch):
    monkeypatch.setattr("replicate.storage.lease.EXPIRY_SECONDS", 5)
    s3.client.put_object(Bucket=BUCKET, Key="lost/own/.lock", Body=b"elsewhere 1 x")
    status, printed = replicate("run", "own.toml", "--store", "s3://lab/lost")
    assert status == 0
    assert "Waiting for the command" in printed
    assert "lost/own/.lock" not in s3.keys("lost/")


def test_a_full_disk_loses_nothing(replicate, study, computed):
    needs.namespaces()
    Path("disk").mkdir()
    script = "mount -t tmpfs -o size=2m none disk && echo && exec sleep 600"
    with subprocess.Popen(
        ["unshare", "--mount", "sh", "-c", script], stdout=subprocess.PIPE
    ) as mount:
        try:
            mount.stdout.readline()
            disk = Path(f"/proc/{mount.pid}/cwd/disk")
            command = ["run", "own.toml", "--store", disk / "results", "--wait-for-store", 0]

            def fill():
                wait_until(lambda: len(study.started()) == 5)
                subprocess.run(["cp", "/dev/zero", disk / "filler"], capture_output=True)
                study.open_below(99)

            study.open_below(2)
            threading.Thread(target=fill, daemon=True).start()
            status, printed = replicate(*command)
            assert status == 1
            assert "No space left on device" in printed.splitlines()[-1]
            assert replicate(*command)[0] == 2

            (disk / "filler").unlink()
            assert replicate(*command)[0] == 0
            study.assert_whole(disk / "results")
            assert len(computed) == N_RUNS
        finally:
            mount.kill()


def test_logs_files_and_code_are_kept_on_s3(replicate, s3, computed, saved):
    write(
        "def train(seed):\n    print('hello')\n    open('é.pt', 'w').close()\n    return {'x': 1}"
    )
    (row,) = run(store="s3://lab/kept").runs.itertuples()
    shutil.rmtree("lab")
    assert s3.read(f"{row.run_folder}/é.pt".removeprefix("s3://lab/")) == b""
    assert replicate("logs", row.run_id, "--store", "s3://lab/kept")[1].startswith("hello\n")
    assert replicate("rerun", row.run_id, "--store", "s3://lab/kept")[0] == 0


def test_a_download_that_is_cut_short_is_an_error_and_is_not_cached(
    replicate, s3, computed, saved, monkeypatch
):
    sent = iter([500, 1000, 1000])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.send_header("ETag", '"one"')
            self.end_headers()
            self.wfile.write(b"x" * next(sent))

    write("def train(seed, data): return {'size': data.stat().st_size}", 'data = "s3://lab/d.bin"')
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        status, printed = replicate("run", "lab/mine.toml")
        assert (status, computed, "cut short" in printed) == (1, [], True)
        assert run().runs["size"].item() == 1000
        (cached,) = Path(os.environ["XDG_CACHE_HOME"]).rglob("d.bin")
        cached.write_bytes(b"half")  # as an earlier release could leave it
        assert run().runs["size"].item() == 1000
        server.shutdown()


def test_export_and_prune_work_on_s3(replicate, s3, computed, saved):
    write("def train(seed):\n    open('.best', 'w').write('12345')\n    return {'x': 1}")
    store = ["--store", "s3://lab/tidy"]
    run(seeds=2, store=store[1])
    run_id = run(store=store[1]).runs.run_id.item()
    assert "Deleted 1 file, 5 bytes" in replicate("prune", "--unplanned", "--delete", *store)[1]
    assert "files take 5 bytes" in replicate("status", *store)[1]
    assert replicate("export", "mine", "copy", *store)[0] == 0
    assert replicate("rerun", run_id, "--store", "copy/results")[0] == 0
