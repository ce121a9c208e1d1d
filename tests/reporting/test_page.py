"""report.html, in a real browser."""

import json
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests import needs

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
