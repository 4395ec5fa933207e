"""The page of `run --listen`, in Chromium. SCREENSHOTS may name a folder for pictures of it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("PLIMSOLL", ROOT / "target" / "debug" / "plimsoll")
PASSWORD = "open sesame"
MARKUP = "<img src=x onerror=alert(1)>"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

# The limit turns a hang into a failure, and does not judge speed.
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = os.environ.get("CHROMIUM") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


class Shops:
    """Two jobs on the sales of three tills, each of which writes to a FIFO."""

    def __init__(self, folder):
        tables = "CREATE TABLE nowhere (n BIGINT) WITH ('connector' = 'blackhole');\n"
        self.tills = {}
        for till in ("north", "south", "web"):
            os.mkfifo(folder / till)
            self.tills[till] = os.open(folder / till, os.O_RDWR)
            tables += f"""CREATE TABLE {till} (item STRING, sold TIMESTAMP(3),
                WATERMARK FOR sold AS sold - INTERVAL '5' SECOND)
                WITH ('connector' = 'filesystem', 'path' = '{till}', 'format' = 'csv');\n"""
        script = f"""{tables} INSERT INTO nowhere SELECT 1 FROM (VALUES 'a') AS t (a) WHERE a = 'a';
            CREATE VIEW sales AS TABLE north UNION ALL TABLE south UNION ALL TABLE web;
            SELECT window_end, COUNT(*) AS sales, COUNT(*) FILTER (WHERE item = '{MARKUP}') AS odd
            FROM TUMBLE(TABLE sales, DESCRIPTOR(sold), INTERVAL '1' MINUTE)
            GROUP BY window_start, window_end"""
        self.process = subprocess.Popen(
            [BINARY, "run", "--listen", "127.0.0.1:0", "-e", script],
            cwd=folder,
            env=os.environ | {"PLIMSOLL_PASSWORD": PASSWORD},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.url = re.search(r"http://\S+", self.process.stderr.readline())[0]

    def sell(self, till, *times):
        os.write(self.tills[till], "".join(f"tea,2025-01-31 {it}\n" for it in times).encode())


@pytest.fixture
def shops(tmp_path):
    shops = Shops(tmp_path)
    yield shops
    shops.process.kill()
    shops.process.wait()


def photograph(page, name):
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}-{width}.png", full_page=True)


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (380, "dark")])
def test_the_page_says_who_holds_results_back(browser, shops, width, scheme):
    page = browser.new_page(viewport={"width": width, "height": 600}, color_scheme=scheme)
    errors, asked = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: asked.append(request.url))
    page.goto(shops.url)
    for password in ("wrong", PASSWORD):
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        if password != PASSWORD:
            expect(page.get_by_role("alert")).to_have_text("That is not the password.")
            photograph(page, "login")

    shops.sell("north", "09:00:10", "09:01:20", "09:02:45")
    shops.sell("south", "09:00:05", "09:00:25")
    shops.sell("web", "09:00:30", "09:02:10")
    expect(page.locator(".blamed")).to_contain_text("south")
    expect(page.locator(".blamed")).to_contain_text("2025-01-31 09:00:20.000")
    expect(page.locator("#waits")).to_contain_text("'scan.watermark.idle-timeout'")
    expect(page.locator("#plan")).to_contain_text(MARKUP)
    expect(page.locator("#plan path")).to_have_count(page.locator(".operator").count() - 1)
    assert page.locator("img").count() == 0
    photograph(page, "held")

    shops.sell("south", "09:02:30", "09:00:01")
    expect(page.locator("#warnings")).to_contain_text("dropped 1 late row")
    expect(page.locator("#waits")).to_contain_text("09:02:59.999")
    photograph(page, "late")

    page.get_by_role("link", name="nowhere").click()
    expect(page.locator("#plan")).to_contain_text("Writes to nowhere")
    shops.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    photograph(page, "ended")
    assert not errors
    assert all(url.startswith(shops.url) for url in asked)
