"""A daemon that holds 100,000 sites: its page, its scrape, and what both do to draining."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness
from harness import Daemon, compiled, row
from selenium import webdriver

SITES, ROUNDS = 100_000, 9
IS_DRAWN = "return [...document.querySelectorAll('.box')].some(box => box.innerText == 'main')"


def scrape_ms(daemon: Daemon) -> float:
    time.sleep(0.3)
    began = time.monotonic()
    if "itt_heap_site_live_bytes{" not in daemon.get("/metrics"):
        sys.exit("the scrape has no site")
    return 1000 * (time.monotonic() - began)


def page_seconds(browser: webdriver.Chrome, url: str) -> float:
    """Until the flame graph shows names."""
    browser.get("about:blank")
    began = time.monotonic()
    browser.get(url)
    while not browser.execute_script(IS_DRAWN):
        time.sleep(0.02)
    return time.monotonic() - began


def slowest_burst_ms(target: subprocess.Popen[bytes]) -> float:
    assert target.stdin
    assert target.stdout
    os.write(target.stdin.fileno(), b"\n")
    return float(target.stdout.readline())


def chromium() -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--no-proxy-server", "--window-size=1366,900"):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def measure(daemon: Daemon, target: subprocess.Popen[bytes]) -> list[bool]:
    with chromium() as browser:
        time.sleep(3)
        slowest_burst_ms(target)
        time.sleep(3)
        quiet = slowest_burst_ms(target)
        pages = [page_seconds(browser, daemon.url) for _ in range(ROUNDS)]
        scrapes = [scrape_ms(daemon) for _ in range(3 * ROUNDS)]
        busy = slowest_burst_ms(target)
    (process,) = daemon.processes()
    if process["heaps"][0]["live_blocks"] < SITES or process["overflows"]:
        sys.exit("the daemon does not hold every site")
    return [
        row(
            "The page is usable after",
            statistics.median(pages),
            "s",
            2,
            f"at worst {max(pages):.2f}",
        ),
        row(
            "A scrape, with the page open",
            statistics.median(scrapes),
            "ms",
            200,
            f"at worst {max(scrapes):.0f}",
        ),
        row("The target's slowest burst meanwhile", busy, "ms", None, f"{quiet} before"),
        row("Events lost", process["lost_events"], "", 0),
    ]


def main(scratch: Path) -> list[bool]:
    exact = os.environ | harness.variables("--malloc", "--sample-bytes=0")
    command, pipe = [compiled("sites", scratch), str(SITES)], subprocess.PIPE
    with (
        harness.daemon(scratch) as daemon,
        subprocess.Popen(command, env=exact, stdin=pipe, stdout=pipe) as target,
    ):
        return measure(daemon, target)


if __name__ == "__main__":
    harness.run(main, "chromedriver")
