"""Measures the series and the disk space that one program takes in Prometheus. Needs promtool.

    python benchmarks/sizing.py build/leaky_service

The results are in docs/operations.md.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import harness
from harness import Daemon, running, variables

# The scrapes are stored as if they were a minute apart, so 120 fill one two-hour block.
SCRAPES, PAUSE_SECONDS = 120, 0.5
UNMODIFIED = """
import json, random, re, time
kept = [None] * 500
while not time.sleep(0.005):
    text = json.dumps([str(n) for n in range(random.randrange(2000))])
    kept[random.randrange(500)] = text.encode(), json.loads(text), re.split(",", text)
"""


def scrape(daemon: Daemon) -> dict[str, list[str]]:
    """The lines of one scrape, by program."""
    lines = defaultdict(list)
    for line in re.findall(r"(?m)^itt_.*", daemon.get("/metrics")):
        program = re.search(r'program="([^"]*)"', line)
        lines[program[1] if program else "(the daemon)"].append(line)
    return lines


def stored_bytes(scrapes: list[list[str]]) -> int:
    """The size on disk of a Prometheus block with these scrapes, taken to be a minute apart."""
    lines = [f"{line} {60 * minute}\n" for minute, each in enumerate(scrapes) for line in each]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "samples").write_text("".join([*lines, "# EOF\n"]))
        store = ("promtool", "tsdb", "create-blocks-from", "openmetrics", "samples", "data")
        subprocess.run(store, cwd=folder, check=True, capture_output=True)
        return sum(
            file.stat().st_size for file in Path(folder, "data").rglob("*") if file.is_file()
        )


def main(scratch: Path) -> list[bool]:
    with harness.daemon(scratch) as daemon:
        with (
            running(sys.executable, "-c", UNMODIFIED, env=os.environ | variables("--malloc")),
            running(sys.argv[1], env=os.environ | variables()),
        ):
            scrapes = []
            for _ in range(SCRAPES):
                time.sleep(PAUSE_SECONDS)
                scrapes.append(scrape(daemon))
        scrape(daemon)  # after a last scrape, the daemon removes the ended programs' segments
    for program, lines in scrapes[-1].items():
        own = [each[program] for each in scrapes]
        buckets = sum("_bucket{" in line and "itt_heap" in line for line in lines)
        stored = stored_bytes(own) / sum(map(len, own))
        print(
            f"{program}: {len(lines)} series ({buckets} heap buckets), "
            f"{len('/'.join(lines))} B a scrape, {stored:.1f} B a sample"
        )
    print(*(line for line in scrapes[-1]["(the daemon)"] if "resident" in line))
    return [len(scrapes[-1]) == 3]  # the daemon and both programs


if __name__ == "__main__":
    harness.run(main, "promtool")
