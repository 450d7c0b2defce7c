"""The page that --html writes, in headless Chromium, from the results in docs/."""

import json
import shutil

import pytest
from conftest import COMMAND, SOURCE, run
from playwright.sync_api import sync_playwright

ROWS = [json.loads(line) for line in (SOURCE / "docs/performance.jsonl").read_text().splitlines()]
RACED = [row for row in ROWS if "vendor_us" in row]
ODD_NAME = '</script><img src=x onerror="document.title=1">'


@pytest.fixture(params=[1280, 390])
def page(request, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no Chromium")
    failed = {
        "name": ODD_NAME,
        "problem": "gemm f16 m=8 n=8 k=8",
        "status": "error",
        "message": "<b>why</b>",
        "versions": {"cuDNN": "<i>9</i>"},
    }
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, [*ROWS, failed])))
    run(COMMAND, "report", tmp_path / "rows.jsonl", "--html", tmp_path / "page.html", status=1)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": request.param, "height": 800}
        )
        troubles = []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda request: request.url.endswith("page.html") or troubles.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        yield page
        assert not troubles


def test_it_shows_every_row_as_text_within_the_window(page):
    assert page.title() == "warpsmith on the " + " and ".join(dict.fromkeys(row["device"] for row in ROWS))
    versions = [f"{name} {number}" for name, number in ROWS[0]["versions"].items()]
    assert page.locator("#versions").inner_text().split(" · ") == [*versions, "cuDNN <i>9</i>"]
    assert page.locator("#roofline .point").count() == len(ROWS)
    assert page.locator("#bars i").count() == len(RACED)
    assert page.locator("tr.failed td").first.inner_text() == ODD_NAME
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    heading, first = page.get_by_role("button", name="Speed-up"), page.locator("#rows td").first
    by_speedup = sorted(RACED, key=lambda row: row["vendor_us"] / row["us"])
    for expected in (by_speedup[0], by_speedup[-1]):
        heading.click()
        assert first.inner_text() == expected["name"]
