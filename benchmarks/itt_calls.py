"""Measures what ITT calls cost with this collector, and with Intel's reference collector."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
from harness import COMMAND, WORKLOADS, row

ITTAPI = Path(__file__).absolute().parents[1] / "build/ittapi"
ROUNDS, TASKS, LOGGED_TASKS, INCREMENTS = 9, 5_000_000, 300_000, 100_000_000


def compile_with_itt(output: Path, *inputs: Path | str) -> None:
    includes = (f"-I{ITTAPI}/include", f"-I{ITTAPI}/src/ittnotify")
    subprocess.run(
        ["gcc", "-O2", "-w", *includes, *inputs, "-pthread", "-ldl", "-o", output], check=True
    )


def ours(scratch: Path, kind: str, threads: int, repeats: int) -> float:
    """The nanoseconds that one task or one increment takes under `itt-collector run`."""
    work = [f"{scratch}/work", kind, str(threads), str(repeats)]
    run = [COMMAND, "run", "--no-malloc", "-o", f"{scratch}/capture", "--"]
    nanoseconds = float(subprocess.check_output([*run, *work], stderr=subprocess.DEVNULL))
    report = subprocess.check_output([COMMAND, "report", scratch / "capture", "--format", "json"])
    (process,) = json.loads(report)["processes"]
    counted = process["spans"][0]["count"] if kind == "task" else process["counters"][0]["value"]
    if counted != threads * repeats:
        sys.exit(f"{counted} of {threads * repeats} {kind} calls were counted")
    return nanoseconds


def reference(scratch: Path) -> float:
    """The nanoseconds that one task takes under Intel's reference collector."""
    with tempfile.TemporaryDirectory() as logs:
        variables = {
            "INTEL_LIBITTNOTIFY64": f"{scratch}/reference.so",
            "INTEL_LIBITTNOTIFY_LOG_DIR": logs,
        }
        work = [f"{scratch}/work", "task", "1", str(LOGGED_TASKS)]
        return float(subprocess.check_output(work, env=os.environ | variables))


def main(scratch: Path) -> list[bool]:
    compile_with_itt(
        scratch / "work", WORKLOADS / "itt_calls.c", ITTAPI / "src/ittnotify/ittnotify_static.c"
    )
    compile_with_itt(
        scratch / "reference.so", "-shared", "-fPIC", *ITTAPI.glob("src/ittnotify_refcol/*.c")
    )
    pairs = [(ours(scratch, "task", 1, TASKS), reference(scratch)) for _ in range(ROUNDS)]
    own, theirs = map(statistics.median, zip(*pairs, strict=True))
    share = 100 * statistics.median(a / b for a, b in pairs)
    beside = f"{own:.0f} ns against {theirs:.0f} ns"
    verdicts = [row("A task, as a share of the reference collector's", share, "%", 10, beside)]
    for threads in (1, 2):
        cost = statistics.median(
            ours(scratch, "counter", threads, INCREMENTS) for _ in range(ROUNDS)
        )
        verdicts.append(
            row(f"An increment; threads that share the counter: {threads}", cost, "ns", 5)
        )
    return verdicts


if __name__ == "__main__":
    harness.run(main)
