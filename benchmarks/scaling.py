"""What ten times the blocks, sites, threads or processes cost `run`, to its finished capture."""

import statistics
import sys
from pathlib import Path

import harness
from harness import COMMAND, Timing, compiled, row, timed

from collector.sources import capture

ROUNDS, MOST_RATIO = 3, 12


def observed(command: list[str], count: int, scratch: Path) -> Timing:
    timing = timed([COMMAND, "run", "-o", f"{scratch}/capture", "--", *command, str(count)])
    processes = capture.load(f"{scratch}/capture").processes
    live = sum(heap.figures.live_blocks for process in processes for heap in process.heaps)
    if live < count or not all(process.complete and not process.overflows for process in processes):
        sys.exit(f"{' '.join(command)}: {live} of {count} blocks were seen, or a limit was met")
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
