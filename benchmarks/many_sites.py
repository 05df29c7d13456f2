"""A daemon that holds 100,000 sites: its page, its scrape, and what both do to draining.

Exits with 1 if a target is missed, or an event was lost.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from always_on import COMMAND, compiled, daemon, row
from selenium import webdriver

SITES, ROUNDS = 100_000, 9
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
IS_DRAWN = "return [...document.querySelectorAll('.box')].some(box => box.innerText == 'main')"


def get(url: str) -> str:
    with DIRECT.open(url) as reply:
        return str(reply.read().decode())


def scrape_ms(url: str) -> float:
    time.sleep(0.3)
    began = time.monotonic()
    if "itt_heap_site_live_bytes{" not in get(f"{url}/metrics"):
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


def measure(url: str, target: subprocess.Popen[bytes]) -> list[bool]:
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--no-proxy-server", "--window-size=1366,900"):
        options.add_argument(flag)
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        time.sleep(3)
        slowest_burst_ms(target)
        time.sleep(3)
        quiet = slowest_burst_ms(target)
        pages = [page_seconds(browser, url) for _ in range(ROUNDS)]
        scrapes = [scrape_ms(url) for _ in range(3 * ROUNDS)]
        busy = slowest_burst_ms(target)
    (process,) = json.loads(get(f"{url}/api/v1/report?sites=none"))["processes"]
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


def main() -> int:
    os.environ["ITT_COLLECTOR_NAMESPACE"] = f"itt-bench-{os.getpid()}"
    lines = subprocess.check_output([COMMAND, "env", "--malloc", "--sample-bytes=0"], text=True)
    exact = os.environ | dict(line.split("=", 1) for line in lines.splitlines())
    with tempfile.TemporaryDirectory() as folder, daemon(Path(folder)) as (_, url):
        command = [compiled("sites", Path(folder)), str(SITES)]
        with subprocess.Popen(
            command, env=exact, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as target:
            return 0 if all(measure(url, target)) else 1


if __name__ == "__main__":
    sys.exit(main())
