"""`attach`: how long it holds a thread, and what a malloc costs afterwards and after `detach`."""

import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

import harness
from harness import COMMAND, Daemon, compiled, reply_to_line, row, running, timed

HOLDS, ROUNDS = 10, 5
MOST_HOLD_MS = 50
# Two measurements of the same pair differ by up to this much.
NOISE_NS = 0.5
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def holds_ms(*command: str) -> tuple[float, float]:
    """A new process's longest hold in a cycle: as `attach` reports it, and as the process felt."""
    with running(*command, **PIPES) as target:
        reply_to_line(target)
        said = timed([COMMAND, "attach", str(target.pid)]).output
        timed([COMMAND, "detach", str(target.pid)])
        return float(re.findall(r"held for (\d+) ms", said)[0]), 1000 * float(reply_to_line(target))


def longest_hold(scratch: Path) -> bool:
    program = compiled("kept_list", scratch)
    reported, felt = zip(*(holds_ms(program, "256") for _ in range(HOLDS)), strict=True)
    beside = f"the process felt {statistics.median(felt):.0f} ms in the median"
    return row("The longest hold of a thread", max(*reported, *felt), "ms", MOST_HOLD_MS, beside)


def added_ns(target: subprocess.Popen[str]) -> float:
    return float(reply_to_line(target).split()[1])


def pair_costs(scratch: Path, daemon: Daemon) -> list[bool]:
    command, rounds = (compiled("pairs", scratch), "0", "each line"), []
    with running(*command, env=os.environ | harness.variables("--malloc"), **PIPES) as preloaded:
        for _ in range(ROUNDS):
            with running(*command, **PIPES) as target:
                before = added_ns(target)
                timed([COMMAND, "attach", str(target.pid)])
                attached = added_ns(target)
                if not any(p["heaps"] for p in daemon.processes() if p["pid"] == target.pid):
                    sys.exit("the attached agent counted nothing")
                timed([COMMAND, "detach", str(target.pid)])
                rounds.append((added_ns(preloaded), attached, added_ns(target) - before))
    from_start, attached, detached = map(statistics.median, zip(*rounds, strict=True))
    beside = f"with the agent from the start: {from_start:.2f} ns"
    return [
        row("Added to a pair after attach", attached, "ns", from_start + NOISE_NS, beside),
        row("Added to a pair after detach", detached, "ns", NOISE_NS),
    ]


def main(scratch: Path) -> list[bool]:
    with harness.daemon(scratch) as daemon:
        return [longest_hold(scratch), *pair_costs(scratch, daemon)]


if __name__ == "__main__":
    harness.run(main)
