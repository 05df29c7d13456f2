"""How long each view takes for a process with 500,000 sites, as a whole command."""

import os
import pty
import statistics
import subprocess
import sys
import termios
import time
from pathlib import Path

import harness
from harness import COMMAND, compiled, row, timed
from many_sites import chromium, page_seconds

from collector.storage import capture

SITES, ROUNDS = 500_000, 3


def first_screen_seconds(source: str) -> float:
    """Until `top` has drawn the name of a site."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 140))
    began, drawn = time.monotonic(), b""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with harness.running(
        COMMAND, "top", source, env=os.environ | {"TERM": "xterm"}, **streams
    ) as top:
        os.close(terminal)
        while b"step_" not in drawn:
            drawn += os.read(screen, 1 << 16)
        seconds = time.monotonic() - began
        top.kill()
    os.close(screen)
    return seconds


def from_captures(program: str, scratch: Path) -> list[bool]:
    first, second, out = (f"{scratch}/{name}" for name in ("first", "second", "out"))
    for path, count in ((first, SITES - 1000), (second, SITES)):
        timed([COMMAND, "run", "-o", path, "--", program, str(count)])
    if len(capture.load(second).processes[-1].sites) < SITES:
        sys.exit("the capture does not have every site")
    report = [COMMAND, "report", second, "-o", out, "--format"]
    commands = {
        "The summary": ([*report, "text"], 2),
        "The summary by function": ([*report, "text", "--by=function"], 2),
        "pprof": ([*report, "pprof"], 2),
        "Folded stacks": ([*report, "folded"], 2),
        "diff": ([COMMAND, "diff", first, second], 4),
        "The HTML file": ([*report, "html"], 4),
    }
    verdicts = []
    for subject, (command, most) in commands.items():
        timings = [timed(command) for _ in range(ROUNDS)]
        seconds, peak = statistics.median(t.seconds for t in timings), timings[-1].peak_bytes
        verdicts.append(row(subject, seconds, "s", most, f"{peak >> 20} MiB"))
    top = statistics.median(first_screen_seconds(second) for _ in range(ROUNDS))
    return [*verdicts, row("top's first screen, from a capture", top, "s", 2)]


def from_a_daemon(program: str, scratch: Path) -> list[bool]:
    exact, pipe = os.environ | harness.variables("--malloc", "--sample-bytes=0"), subprocess.PIPE
    exact["ITT_COLLECTOR_MAX_WAIT_MS"] = "forever"  # so that a busy machine loses no site
    with (
        harness.daemon(scratch) as daemon,
        subprocess.Popen([program, str(SITES)], env=exact, stdin=pipe, stdout=pipe),
        chromium() as browser,
    ):
        while sum(h["live_blocks"] for p in daemon.processes() for h in p["heaps"]) < SITES:
            time.sleep(0.5)
        time.sleep(3)
        summary = [timed([COMMAND, "report", daemon.url]).seconds for _ in range(ROUNDS)]
        top = [first_screen_seconds(daemon.url) for _ in range(ROUNDS)]
        pages = [page_seconds(browser, daemon.url) for _ in range(ROUNDS)]
    return [
        row("The summary, from a daemon", statistics.median(summary), "s", 2),
        row("top's first screen, from a daemon", statistics.median(top), "s", 2),
        row("The dashboard's flame graph", statistics.median(pages), "s", 2),
    ]


def main(scratch: Path) -> list[bool]:
    program = compiled("sites", scratch)
    return from_captures(program, scratch) + from_a_daemon(program, scratch)


if __name__ == "__main__":
    harness.run(main, "chromedriver")
