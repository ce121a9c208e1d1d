"""report.html, in a real browser."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests import lab, needs
from tests.processes import start_grid, wait_until

HOSTILE = "<script>document.title='x'</script><img src=x> {{ 7 * 7 }} $a$ ../" + "w" * 80
STUDY = f"""
model = "toy"
description = {json.dumps(HOSTILE)}
seeds = 6
[fixed]
flag = {json.dumps(HOSTILE)}
[grid]
x = [0, 100]
trouble = ["none", "raise", "diverge"]
[[claims]]
claim = {json.dumps(HOSTILE)}
kind = "beats"
metric = "score"
where = {{ trouble = "none" }}
a = {{ x = 100 }}
b = {{ x = 0 }}
"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def test_the_page_stands_alone_fits_a_phone_and_keeps_text_as_text(replicate, computed, tmp_path):
    chromium = needs.program("chromium", "your system's packages")
    Path("toy.toml").write_text(STUDY)
    assert replicate("run", "toy.toml", "--name", "a <b> & c")[0] == 1
    mailed = Path(shutil.copy("results/a <b> & c/report.html", tmp_path / "mailed.html"))
    shutil.rmtree("results")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(mailed.as_uri())

        assert page.title() == "a <b> & c: report"
        assert page.locator("h2").all_inner_texts() == [
            "Verdicts", "Figures", "Tables", "Failed and diverged runs", "Provenance", "Repeat it",
        ]  # fmt: skip
        assert page.locator(".claim").inner_text() == HOSTILE
        assert page.locator(".badge").inner_text() == "✓ supported"
        assert page.locator("script").count() == 0
        text = page.inner_text("body")
        assert "12 failed, 12 diverged" in text
        assert "replicate run toy.toml --name 'a <b> & c'" in text
        assert page.evaluate("[...document.images].map(own => own.naturalWidth > 0)") == [True] * 4
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [url for url in requests if not url.startswith("data:")] == [mailed.as_uri()]


WATCHED = """
import os, time
def train(seed):
    for step in range(1, 100):
        yield {{"loss": 1 / step}}
        while step >= int(open("/proc/self/root{gate}").read() or 0):
            time.sleep(0.1)
"""


@pytest.mark.slow
def test_the_open_page_follows_a_run_that_is_still_training(replicate, tmp_path):
    chromium = needs.program("chromium", "your system's packages")
    (gate := tmp_path / "gate").write_text("3")
    lab.write(WATCHED.format(gate=gate))
    report = tmp_path / "results/mine/report.html"
    with start_grid("lab/mine.toml") as driver, sync_playwright() as playwright:
        driver.wait_until(report.with_name(".underway.json").exists)
        command = [Path(sys.executable).with_name("replicate"), "report", "--watch"]
        watcher = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(report.exists)
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.goto(report.as_uri())
        assert "step 3" in page.inner_text("body")
        assert page.get_by_alt_text("Training now").count() == 1
        for step, text in [(7, "step 7"), (100, "1 runs of")]:
            gate.write_text(str(step))
            page.get_by_text(text).wait_for(timeout=120_000)
        assert (driver.finish()[0], watcher.wait()) == (0, 0)
    assert "refresh" not in report.read_text()
