"""What it costs to leave sampled mode on: per allocation, per process, and for an idle daemon.

Each cost in a target is measured beside the same work without the agent.
"""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness
from harness import COMMAND, Daemon, Environment, compiled, row, timed

# The pause keeps the daemon's work on one process out of the next one's time.
STARTS, PAUSE_SECONDS = 400, 0.005
COUNTED_PAIRS = 2_000_000  # enough for some hundred samples, whose cost is part of the figure
IDLE_TARGETS, IDLE_SECONDS = 100, 20


def pair(
    program: str, sampled: Environment, daemon: Daemon, held_mib: int, most: float | None
) -> bool:
    output = subprocess.check_output([program, str(held_mib)], env=sampled)
    bare, added, pairs = map(float, output.split())
    if daemon.processes()[-1]["heaps"][0]["allocations"] < pairs:
        sys.exit("the agent did not count every pair")
    subject = f"Added to a pair, with {held_mib:,} MiB live"
    return row(subject, added, "ns", most, f"bare: {bare:.1f} ns")


def shortest_run() -> bool:
    commands = [COMMAND, "run", "--", "true"], [sys.executable, "-c", "import asyncio"]
    rounds = [[timed(command).seconds for command in commands] for _ in range(41)]
    ours, floor = map(statistics.median, zip(*rounds, strict=True))
    return row("`run -- true`", ours, "s", 0.3, f"Python with asyncio alone: {floor:.2f} s")


def least_pair(program: str, scratch: Path) -> bool:
    shim = harness.least_shim(scratch)
    added = float(timed([program, "0"], {"LD_PRELOAD": shim}).output.split()[1])
    return row("Added by a shim that only forwards and tallies", added, "ns")


def instructions_a_pair(program: str, settings: Environment, scratch: Path) -> float:
    """Counts with callgrind. The difference of two runs leaves out the process's start and end."""

    def counted(pairs: int) -> int:
        callgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={scratch}/callgrind"]
        output = timed([*callgrind, program, "1", str(pairs)], settings).output
        return int(re.findall(r"Collected : (\d+)", output)[0])

    return (counted(2 * COUNTED_PAIRS) - counted(COUNTED_PAIRS)) / COUNTED_PAIRS


def added_instructions(sampled: Environment, daemon: Daemon, scratch: Path) -> bool:
    churn = compiled("churn", scratch)
    shims: list[Environment] = [{}, {"LD_PRELOAD": harness.least_shim(scratch)}, sampled]
    bare, least, ours = (instructions_a_pair(churn, shim, scratch) for shim in shims)
    if max(p["heaps"][0]["allocations"] for p in daemon.processes()) < 2 * COUNTED_PAIRS:
        sys.exit("the agent did not count every pair")
    beside = f"{ours - bare:.1f} a pair, against {least - bare:.1f}"
    subject = "Instructions added, against the least shim's"
    return row(subject, (ours - bare) / (least - bare), "x", 1.5, beside)


def start(program: str, sampled: Environment, condition: str) -> bool:
    def milliseconds(environment: Environment) -> float:
        time.sleep(PAUSE_SECONDS)
        started = time.perf_counter()
        os.waitpid(os.posix_spawn(program, [program], environment), 0)
        return (time.perf_counter() - started) * 1000

    times = [(milliseconds(dict(os.environ)), milliseconds(sampled)) for _ in range(STARTS)]
    bare, ours = map(statistics.median, zip(*times, strict=True))
    return row(f"Added to a process, {condition}", ours - bare, "ms", 1, f"bare: {bare:.2f} ms")


def family(pid: int) -> list[Path]:
    """The daemon and its symbol worker."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [
        Path("/proc", member)
        for member in (str(pid), *" ".join(p.read_text() for p in lists).split())
    ]


def cpu_seconds(pid: int) -> float:
    stats = (path for member in family(pid) for path in member.glob("task/*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in stats) / 1e9


def megabytes(process: Path) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", (process / "status").read_text())[0]) * 1024 / 1e6


def idle(daemon: Daemon, sampled: Environment) -> list[bool]:
    with contextlib.ExitStack() as stack:
        for _ in range(IDLE_TARGETS):
            stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=sampled))
        time.sleep(2)
        if sum(process["running"] for process in daemon.processes()) != IDLE_TARGETS:
            sys.exit("the daemon does not see every target")
        before = cpu_seconds(daemon.pid)
        time.sleep(IDLE_SECONDS)
        share = 100 * (cpu_seconds(daemon.pid) - before) / IDLE_SECONDS
        own, *workers = map(megabytes, family(daemon.pid))
    subject = f"Idle daemon with {IDLE_TARGETS} targets"
    return [
        row(f"{subject}: of a core", share, "%", 2),
        row(
            f"{subject}: resident",
            own + sum(workers),
            "MB",
            100,
            f"{sum(workers):.0f} MB are the symbol worker's",
        ),
    ]


def main(scratch: Path) -> list[bool]:
    sampled = os.environ | harness.variables("--malloc")
    pairs, short = compiled("pairs", scratch), compiled("start", scratch)
    verdicts = [
        shortest_run(),
        start(short, sampled, "with no daemon"),
        least_pair(pairs, scratch),
    ]
    with harness.daemon(scratch) as daemon:
        verdicts.append(added_instructions(sampled, daemon, scratch))
        verdicts += [
            pair(pairs, sampled, daemon, *case) for case in ((0, 5), (1024, None), (10240, None))
        ]
        verdicts.append(start(short, sampled, "with a daemon"))
    with harness.daemon(scratch) as daemon:
        return verdicts + idle(daemon, sampled)


if __name__ == "__main__":
    harness.run(main, "valgrind")
