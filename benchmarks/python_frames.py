"""What Python's frames and the `python` domain cost, in both modes and beside memray.

Time is the whole command's. Ours ends with the finished summary and capture, and memray's with its
raw file, before its report tool has run.
"""

import argparse
import statistics
import sys
from pathlib import Path

import harness
from harness import COMMAND, Daemon, instructions, row, timed

from collector.model import PYTHON_OBJECTS
from collector.storage import capture

MOST_SAMPLED_PERCENT = 5
MOST_SHARE = 0.5  # of the time that memray adds
# The rest come from the interpreter's start and end, when no Python code runs.
LEAST_SHARE_WITH_FRAMES = 0.9
WORKLOADS = {"python-compile": ["compile.py"], "flask": ["flask_service.py", "1000"]}


def check_frames(name: str, path: str) -> int:
    """Exits unless nearly every allocation has a Python frame. Returns the number of sites."""
    process = max(capture.load(path).processes, key=lambda each: each.events)
    tree, has_python = memoryview(process.frames).cast("I"), [False]
    for caller, location in zip(tree[2::2], tree[3::2], strict=True):
        has_python.append(has_python[caller] or process.locations[location].language == "python")
    counts = process.sites.values("allocations")
    stacks = process.sites.values("stack")
    framed = sum(count for count, stack in zip(counts, stacks, strict=True) if has_python[stack])
    is_whole = process.complete and process.python == PYTHON_OBJECTS
    if not is_whole or framed < LEAST_SHARE_WITH_FRAMES * sum(counts):
        sys.exit(f"{name}: only {framed} of {sum(counts)} allocations have Python's frames")
    return len(process.sites)


def measure_exact(name: str, scratch: Path, rounds: int) -> bool:
    script, saved = WORKLOADS[name], f"{scratch}/capture"
    memray = ["-m", "memray", "run", "-qf", "--native", "--trace-python-allocators"]
    commands = {
        "bare": [sys.executable, *script],
        "exact mode": [COMMAND, "run", "-o", saved, "--", sys.executable, *script],
        "memray": [sys.executable, *memray, "-o", f"{scratch}/memray", *script],
    }
    taken = [{c: timed(command).seconds for c, command in commands.items()} for _ in range(rounds)]
    seconds = {c: statistics.median(each[c] for each in taken) for c in commands}
    print(f"\n{name}: {check_frames(name, saved):,} sites")
    for contender, median in seconds.items():
        row(f"  {contender}", median, "s")
    share = (seconds["exact mode"] - seconds["bare"]) / (seconds["memray"] - seconds["bare"])
    return row("  Exact mode adds, as a share of memray's", share, "", MOST_SHARE)


def measure_sampled(name: str, daemon: Daemon, pairs: int) -> bool:
    settings = [f"{key}={value}" for key, value in harness.variables("--malloc").items()]
    program = [sys.executable, *WORKLOADS[name]]
    bare, sampled = ["env", *program], ["env", *settings, *program]
    low, median, high = statistics.quantiles(harness.added_percents(bare, sampled, pairs))
    if any(process["python"] != PYTHON_OBJECTS for process in daemon.processes()):
        sys.exit(f"{name}: Python's objects were not sampled")
    added = 100 * (instructions(sampled) / instructions(bare) - 1)
    row("  Sampled mode adds, in instructions", added, "%")
    quartiles = f"quartiles: {low:.1f} to {high:.1f}"
    return row("  Sampled mode adds, in time", median, "%", MOST_SAMPLED_PERCENT, quartiles)


def main(scratch: Path) -> list[bool]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of exact mode and memray")
    parser.add_argument("--pairs", type=int, default=24, help="of sampled and bare runs")
    parser.add_argument("names", nargs="*", help="workloads to run (default: all)")
    options, verdicts = parser.parse_args(), []
    for name in options.names or WORKLOADS:
        verdicts.append(measure_exact(name, scratch, options.rounds))
        with harness.daemon(scratch) as daemon:
            verdicts.append(measure_sampled(name, daemon, options.pairs))
    return verdicts


if __name__ == "__main__":
    harness.run(main, "valgrind")
