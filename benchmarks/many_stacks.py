"""Exact mode beside heaptrack on programs with very many stacks, in interleaved rounds.

Time is the whole command's, and memory is the peak of its largest process. Ours ends with the
finished summary and capture. heaptrack's ends with its raw file, before its report tool has run.
"""

import argparse
import re
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import harness
from harness import COMMAND, Timing, row, timed

from collector.storage import capture

MOST_SHARE = 0.5  # of the time that heaptrack adds
# These programs' counts vary a little from run to run.
COUNT_TOLERANCE = 0.01
# A distribution's build. The one from rustup has jemalloc linked in, so no profiler sees its calls.
RUSTC = "/usr/bin/rustc"


class Workload(NamedTuple):
    command: list[str]
    # `env` sets these for the workload alone, and not for our own Python.
    settings: tuple[str, ...] = ()


def workloads(scratch: Path) -> dict[str, Workload]:
    return {
        "clang": Workload(["clang++-19", "-O2", "-c", "regex.cc", "-o", "/dev/null"]),
        "python-compile": Workload([sys.executable, "compile.py"], ("PYTHONMALLOC=malloc",)),
        "rustc": Workload(
            [RUSTC, "-O", "-Ccodegen-units=1", "--emit=obj", f"--out-dir={scratch}", "words.rs"]
        ),
    }


def sites_if_counts_agree(name: str, scratch: Path, heaptracks_output: str) -> int:
    expected = int(re.findall(r"\n\s*allocations:\s*(\d+)", heaptracks_output)[0])
    process = max(capture.load(f"{scratch}/capture").processes, key=lambda each: each.events)
    sites = process.sites
    with_stack = int(sites.column("allocations")[sites.column("stack") > 0].sum())
    if not process.complete or abs(with_stack - expected) > COUNT_TOLERANCE * expected:
        sys.exit(f"{name}: {with_stack} allocations have stacks, but heaptrack counts {expected}")
    return len(sites)


def measure(name: str, workload: Workload, scratch: Path, rounds: int) -> list[bool]:
    env = ["env", *workload.settings]
    # heaptrack shows no Python frames. python_frames.py measures what those cost.
    run = [COMMAND, "run", "--no-python", "-o", f"{scratch}/capture"]
    commands = {
        "bare": [*env, *workload.command],
        "ours": [*run, "--", *env, *workload.command],
        "heaptrack": [*env, "heaptrack", "-o", f"{scratch}/heaptrack", *workload.command],
    }
    timings: dict[str, list[Timing]] = {contender: [] for contender in commands}
    for _ in range(rounds):
        for contender, command in commands.items():
            timings[contender].append(timed(command))
    sites = sites_if_counts_agree(name, scratch, timings["heaptrack"][-1].output)
    seconds = {c: statistics.median(t.seconds for t in found) for c, found in timings.items()}
    peaks = {
        c: statistics.median(t.peak_bytes for t in found) / 2**20 for c, found in timings.items()
    }
    print(f"\n{name}: {sites:,} sites")
    for contender in commands:
        row(f"  {contender}", seconds[contender], "s", None, f"{peaks[contender]:.0f} MiB")
    share = (seconds["ours"] - seconds["bare"]) / (seconds["heaptrack"] - seconds["bare"])
    return [
        row("  Added time, as a share of heaptrack's", share, "", MOST_SHARE),
        row("  Peak memory, as a share of heaptrack's", peaks["ours"] / peaks["heaptrack"], "", 1),
    ]


def main(scratch: Path) -> list[bool]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("names", nargs="*", help="workloads to run (default: all)")
    options, available = parser.parse_args(), workloads(scratch)
    chosen = options.names or available
    return [met for n in chosen for met in measure(n, available[n], scratch, options.rounds)]


if __name__ == "__main__":
    harness.run(main, "clang++-19", "heaptrack", RUSTC)
