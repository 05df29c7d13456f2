"""`check` of a large heap beside LeakSanitizer, and what its scans add to many short processes.

An argument gives the number of blocks; the default is 10 million.
"""

import statistics
import sys
from pathlib import Path

import harness
from harness import COMMAND, compiled, row, timed

ROUNDS, LOST_BYTES, SHORT_PROCESSES = 3, 2_300_000, 200


def seconds_to_find(expected: str, *command: str) -> float:
    """The command must print this text, or it has not done the job that is being timed."""
    timing = timed(command, {"LSAN_OPTIONS": "exitcode=0"})
    if expected not in timing.output:
        sys.exit(f"{command[0]} did not print {expected!r}:\n{timing.output}")
    return timing.seconds


def large_heap(scratch: Path) -> bool:
    blocks = sys.argv[1] if sys.argv[1:] else "10000000"
    plain, sanitized = (compiled("lost_and_kept", scratch, *f) for f in ((), ("-fsanitize=leak",)))
    check = (COMMAND, "check", f"--max-leaked={LOST_BYTES}", "--", plain, blocks)
    rounds = [
        (
            seconds_to_find(f"({LOST_BYTES:,} bytes) leaked", *check),
            # A stale pointer can hide a few blocks from it, so its total is not always the same.
            seconds_to_find("byte(s) leaked in", sanitized, blocks),
        )
        for _ in range(ROUNDS)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    subject = f"check of {int(blocks):,} blocks, to LeakSanitizer"
    return row(subject, ours / theirs, "x", 1, f"{ours:.2f} s and {theirs:.2f} s")


def short_processes() -> bool:
    script = f"for i in $(seq {SHORT_PROCESSES}); do id -u; done"

    def seconds(limit: str) -> float:
        command = (COMMAND, "check", limit, "--program=id", "--", "sh", "-c", script)
        return statistics.median(timed(command).seconds for _ in range(ROUNDS))

    added = seconds("--max-leaked=1G") - seconds("--max-unfreed=1G")
    return row("The scan at exit, for each short process", 1000 * added / SHORT_PROCESSES, "ms")


if __name__ == "__main__":
    harness.run(lambda scratch: [large_heap(scratch), short_processes()])
