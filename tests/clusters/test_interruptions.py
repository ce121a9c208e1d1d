"""Ctrl-C, SIGTERM and SIGKILL, on the real command line."""

import signal
from pathlib import Path

import pandas as pd

from tests.lab import write
from tests.processes import start_grid, stored_ids, wait_until

STUDY = ["theta_lambda", "--seeds", 60, "--set", "theta=0.7,0.8", "--set", "lambda=0.2,0.5"]
VARYING = ["seconds", "finished_at"]


def test_a_study_interrupted_in_every_way_ends_like_an_undisturbed_one(replicate, request, saved):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        before = len(stored_ids())
        executor = "local" if number == signal.SIGTERM else "tune"
        with start_grid(*STUDY, "--cpus", 1, "--executor", executor) as driver:
            driver.wait_until(lambda before=before: len(stored_ids()) > before)
            driver.process.send_signal(number)
            status, printed = driver.finish()
            if number == signal.SIGKILL:
                wait_until(lambda: not driver.left_behind(), seconds=30)
            else:
                assert status == 130
                assert "The same command finishes the study" in printed
                assert not driver.left_behind()
    assert len(stored_ids()) < 240
    assert replicate("report")[0] == 1
    assert Path("results/theta_lambda/figures/figure3_final_accuracy.png").exists()

    with start_grid(*STUDY, "--cpus", 2) as driver:
        assert driver.finish()[0] == 0
    assert len(stored_ids()) == len(set(stored_ids())) == 240

    request.getfixturevalue("computed")
    assert replicate("run", *STUDY, "--store", "undisturbed")[0] == 0
    for name in ("runs", "items"):
        resumed, undisturbed = (
            pd.read_parquet(f"{store}/theta_lambda/{name}.parquet").drop(
                columns=VARYING, errors="ignore"
            )
            for store in ("results", "undisturbed")
        )
        pd.testing.assert_frame_equal(resumed, undisturbed)


HANGING = """
import os, time
def train(seed, how):
    open(os.environ["STARTS"], "a").write(f"{how}{seed}\\n")
    time.sleep(1e6 if how == "hang" else 0.01)
    return {"score": seed}
"""


def test_a_hanging_run_is_named_and_goes_last_after_a_hangup_or_a_closed_output(
    replicate, monkeypatch
):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be running under nohup
    starts = Path("starts").absolute()
    monkeypatch.setenv("STARTS", f"/proc/self/root{starts}")  # which makes it no input
    write(HANGING, 'seeds = 3\n[grid]\nhow = ["well", "hang"]')
    with start_grid("lab/mine.toml", "--cpus", 1) as driver:
        while "(how=hang seed=0) has taken" not in (line := driver.process.stdout.readline()):
            assert line
        driver.watch()
        driver.process.send_signal(signal.SIGHUP)
        status, printed = driver.finish()
        assert not driver.left_behind()
    assert (status, "how=hang seed=0" in printed, "1 of 6 runs stored" in printed) == (130, 1, 1)
    assert "(how=hang seed=0) has taken" in replicate("status")[1]

    with start_grid("lab/mine.toml", "--cpus", 1) as driver:
        driver.wait_until(lambda: starts.read_text().count("hang") == 2)
        driver.process.stdout.close()
        driver.wait_until(lambda: driver.process.poll() is not None)
        assert (driver.process.returncode, driver.left_behind()) == (130, [])
    assert starts.read_text().split() == ["well0", "hang0", "well1", "well2", "hang1"]
    assert len(pd.read_parquet("results/mine/runs.parquet")) == 3
