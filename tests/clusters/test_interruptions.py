"""Ctrl-C, SIGTERM and SIGKILL, on the real command line."""

import signal
from pathlib import Path

import pandas as pd

from tests.processes import start_grid, stored_ids, wait_until

STUDY = ["theta_lambda", "--seeds", 12, "--set", "theta=0.7,0.8", "--set", "lambda=0.2,0.5"]
VARYING = ["seconds", "finished_at"]


def test_a_study_interrupted_in_every_way_ends_like_an_undisturbed_one(replicate, request, saved):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        before = len(stored_ids())
        with start_grid(*STUDY, "--cpus", 1) as driver:
            driver.wait_until(lambda before=before: len(stored_ids()) > before)
            driver.process.send_signal(number)
            status, printed = driver.finish()
            if number == signal.SIGKILL:
                wait_until(lambda: not driver.left_behind(), seconds=30)
            else:
                assert status == 130
                assert "The same command finishes the study" in printed
                assert not driver.left_behind()
    assert len(stored_ids()) < 48
    assert replicate("report")[0] == 1
    assert Path("results/theta_lambda/figures/figure3_final_accuracy.png").exists()

    with start_grid(*STUDY, "--cpus", 2) as driver:
        assert driver.finish()[0] == 0
    assert len(stored_ids()) == len(set(stored_ids())) == 48

    request.getfixturevalue("no_ray")
    assert replicate("run", *STUDY, "--store", "undisturbed")[0] == 0
    for name in ("runs", "items"):
        resumed, undisturbed = (
            pd.read_parquet(f"{store}/theta_lambda/{name}.parquet").drop(
                columns=VARYING, errors="ignore"
            )
            for store in ("results", "undisturbed")
        )
        pd.testing.assert_frame_equal(resumed, undisturbed)
