"""What it costs to leave sampled mode on: per allocation, per process, and for an idle daemon.

Each cost in a target is measured beside the same work without the agent. Exits with 1 if a target
is missed, or the daemon did not see the work.
"""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

WORKLOADS = Path(__file__).absolute().with_name("workloads")
COMMAND = str(Path(sys.executable).with_name("itt-collector"))
# The pause keeps the daemon's work on one process out of the next one's time.
STARTS, PAUSE_SECONDS = 400, 0.005
IDLE_TARGETS, IDLE_SECONDS = 100, 20

Environment = dict[str, str]


def compiled(name: str, scratch: Path) -> str:
    subprocess.run(["gcc", "-O2", "-g", WORKLOADS / f"{name}.c", "-o", scratch / name], check=True)
    return str(scratch / name)


@contextlib.contextmanager
def daemon(scratch: Path) -> Iterator[tuple[int, str]]:
    """Its PID and URL."""
    serve = [COMMAND, "serve", "--listen", "0", "--state-dir", tempfile.mkdtemp(dir=scratch)]
    with subprocess.Popen(serve, stderr=subprocess.PIPE) as process:
        try:
            greeting = process.stderr.readline().decode() if process.stderr else ""
            if not (url := re.search(r"serving (\S+)", greeting)):
                sys.exit("the daemon did not start")
            yield process.pid, url[1]
        finally:
            process.terminate()


def reported() -> Any:
    return json.loads(subprocess.check_output([COMMAND, "report", "--format", "json"]))


def row(subject: str, value: float, unit: str, most: float | None, beside: str = "") -> bool:
    met = most is None or value <= most
    verdict = f"{'met' if met else 'MISSED'}: at most {most:g}" if most else ""
    print(f"{subject:<46}{value:>7.2f} {unit:<3} {verdict:<20}{beside}".rstrip(), flush=True)
    return met


def pair(program: str, sampled: Environment, held_mib: int, most: float | None) -> bool:
    output = subprocess.check_output([program, str(held_mib)], env=sampled)
    bare, added, pairs = map(float, output.split())
    if reported()["processes"][-1]["heaps"][0]["allocations"] < pairs:
        sys.exit("the agent did not count every pair")
    subject = f"Added to a pair, with {held_mib:,} MiB live"
    return row(subject, added, "ns", most, f"bare: {bare:.1f} ns")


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


def idle(pid: int, sampled: Environment) -> list[bool]:
    with contextlib.ExitStack() as stack:
        for _ in range(IDLE_TARGETS):
            stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=sampled))
        time.sleep(2)
        if sum(process["running"] for process in reported()["processes"]) != IDLE_TARGETS:
            sys.exit("the daemon does not see every target")
        before = cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        share = 100 * (cpu_seconds(pid) - before) / IDLE_SECONDS
        own, *workers = map(megabytes, family(pid))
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


def main() -> int:
    os.environ["ITT_COLLECTOR_NAMESPACE"] = f"itt-bench-{os.getpid()}"
    lines = subprocess.check_output([COMMAND, "env", "--malloc"], text=True).splitlines()
    sampled = os.environ | dict(line.split("=", 1) for line in lines)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        pairs, short = compiled("pairs", scratch), compiled("start", scratch)
        verdicts = [start(short, sampled, "with no daemon")]
        with daemon(scratch):
            verdicts += [pair(pairs, sampled, 0, 8), pair(pairs, sampled, 1024, 8)]
            verdicts += [pair(pairs, sampled, 10240, None), start(short, sampled, "with a daemon")]
        with daemon(scratch) as (pid, _):
            verdicts += idle(pid, sampled)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
