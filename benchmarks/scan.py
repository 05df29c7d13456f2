"""`scan` of a heap of small blocks: how long the target pauses, and how long the scan takes.

An argument gives the heap's size in MiB; the default is 1024.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import harness
from harness import COMMAND, compiled, reply_to_line, row, running

ROUNDS, LOST_BLOCKS = 5, 1000


class Result(NamedTuple):
    """In seconds for each GiB that is resident."""

    reported_pause: float
    felt_pause: float  # by the target's own clock
    whole: float


def scan_once(target: subprocess.Popen[str]) -> Result:
    reply_to_line(target)
    began = time.perf_counter()
    command = (COMMAND, "scan", str(target.pid), "--format=json", "--max-pause=30s")
    done = subprocess.run(command, capture_output=True, text=True)
    whole, felt = time.perf_counter() - began, float(reply_to_line(target))
    if done.returncode != 1:
        sys.exit(f"the scan ended with {done.returncode}: {done.stderr}")
    (process,) = json.loads(done.stdout)["processes"]
    if process["scan"]["lost_blocks"] != LOST_BLOCKS:
        sys.exit(f"the scan found {process['scan']['lost_blocks']} lost blocks")
    gibibytes = process["resident_bytes"] / 2**30
    times = process["scan"]["paused_seconds"], felt, whole
    return Result._make(seconds / gibibytes for seconds in times)


def median_scan(*command: str) -> Result:
    with running(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        rounds = [scan_once(target) for _ in range(ROUNDS)]
    return Result._make(map(statistics.median, zip(*rounds, strict=True)))


def pause_row(subject: str, result: Result, most_ms: float) -> bool:
    pause_ms = 1000 * max(result.reported_pause, result.felt_pause)
    felt = f"the target felt {1000 * result.felt_pause:.0f} ms"
    return row(subject, pause_ms, "ms", most_ms, felt)


def measure(scratch: Path) -> list[bool]:
    program, mebibytes = compiled("kept_list", scratch), (sys.argv[1:] or ["1024"])[0]
    forked, copied = median_scan(program, mebibytes), median_scan(program, mebibytes, "seccomp")
    return [
        pause_row("A scan's pause, for each GiB", forked, 50),
        pause_row("The same where it must copy", copied, 500),
        row("A whole scan, for each GiB", forked.whole, "s", 5),
        row("The same where it must copy", copied.whole, "s", 5),
    ]


if __name__ == "__main__":
    harness.run(measure)
