"""Checks that `run` scales linearly with the number of blocks, sites, threads and processes.

Ten times as many may take at most MOST_RATIO times the time and the memory, up to the moment at
which the capture is written.
"""

import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness
from harness import COMMAND, Timing, compiled, row, timed

from collector.storage import capture

ROUNDS, MOST_RATIO = 3, 12


def fault_in(path: str, count: int) -> str | None:
    """Why a capture shows that the run skipped some of its work, or None if it did all of it."""
    processes = capture.load(path).processes
    live = sum(heap.figures.live_blocks for process in processes for heap in process.heaps)
    if live < count or not all(process.complete for process in processes):
        return f"{live} of {count} blocks were seen, or events were lost"
    # The limit on shared memory loses nothing: a lane that cannot grow makes its thread wait.
    limits = {limit for process in processes for limit in process.overflows} - {"shared_memory"}
    return f"it met the limits {sorted(limits)}" if limits else None


def observed(command: list[str], count: int, scratch: Path) -> Timing:
    path = f"{scratch}/capture"
    timing = timed([COMMAND, "run", "-o", path, "--", *command, str(count)])
    # The capture is loaded in another process to keep this one small. A child's peak memory starts
    # at the size of the process that forked it.
    with ProcessPoolExecutor(1) as reader:
        if fault := reader.submit(fault_in, path, count).result():
            sys.exit(f"{' '.join(command)}: {fault}")
    return timing


def main(scratch: Path) -> list[bool]:
    many, verdicts = compiled("many", scratch), []
    for subject, command, count in (
        ("blocks", [many, "blocks"], 1_000_000),
        ("sites", [compiled("sites", scratch)], 20_000),
        ("threads", [many, "threads"], 200),
        ("processes", [many, "processes"], 200),
    ):
        rounds = [
            [observed(command, n, scratch) for n in (count, 10 * count)] for _ in range(ROUNDS)
        ]
        for measure, field, unit, scale in (("time", 0, "s", 1), ("memory", 1, "MB", 1e6)):
            small, large = (
                statistics.median(float(t[field]) for t in each) / scale
                for each in zip(*rounds, strict=True)
            )
            beside = f"{small:.3g} {unit} for {count:,}, {large:.3g} {unit}"
            verdicts.append(
                row(f"Ten times the {subject}: {measure}", large / small, "x", MOST_RATIO, beside)
            )
    return verdicts


if __name__ == "__main__":
    harness.run(main)
