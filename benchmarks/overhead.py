"""Times the workloads bare, under `itt-collector run` and under heaptrack, in interleaved rounds.

Time is the whole command's. Every `run` is checked: nothing lost, every allocation with a stack,
and as many allocations as heaptrack counts. Exits with 1 if a check or the target fails.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

WORKLOADS = Path(__file__).absolute().with_name("workloads")
COMMAND = str(Path(sys.executable).with_name("itt-collector"))
CHURN_PAIRS = 4_000_000
# heaptrack counts its own C++ runtime's start-up, and Python's counts vary a little by run.
COUNT_TOLERANCE = 0.001


class Workload(NamedTuple):
    name: str
    command: list[str]
    least_allocations: int = 0
    most_share: float | None = None  # of the time that heaptrack adds


def workloads(scratch: Path) -> list[Workload]:
    churn = str(scratch / "churn")
    subprocess.run(["gcc", "-O2", "-g", "-pthread", WORKLOADS / "churn.c", "-o", churn], check=True)
    return [
        Workload("churn", [churn, "1", str(CHURN_PAIRS)], CHURN_PAIRS, most_share=0.5),
        Workload("churn-2-threads", [churn, "2", str(CHURN_PAIRS // 2)], CHURN_PAIRS),
        Workload("sqlite", ["sqlite3", ":memory:", ".read load.sql"]),
        Workload("python", [sys.executable, "load.py"]),
    ]


def timed(command: list[str]) -> tuple[float, str]:
    # The variable is for the python workload. Our own daemon also pays for it.
    environment = os.environ | ({"PYTHONMALLOC": "malloc"} if "load.py" in command else {})
    started = time.perf_counter()
    done = subprocess.run(command, cwd=WORKLOADS, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return seconds, done.stdout + done.stderr


def checked_allocations(capture: Path, workload: Workload, peers_count: int) -> int:
    report = subprocess.check_output([COMMAND, "report", capture, "--format", "json"])
    (process,) = json.loads(report)["processes"]
    count: int = process["heaps"][0]["allocations"]
    with_stack = sum(site["allocations"] for site in process["sites"] if site["frames"])
    if not process["complete"] or process["lost_events"]:
        sys.exit(f"{workload.name}: events were lost")
    if with_stack != count or count < workload.least_allocations:
        sys.exit(f"{workload.name}: {count} allocations, {with_stack} of them with a stack")
    if abs(count - peers_count) > COUNT_TOLERANCE * peers_count:
        sys.exit(f"{workload.name}: {count} allocations, but heaptrack counts {peers_count}")
    return count


def measure(workload: Workload, rounds: int, scratch: Path) -> bool:
    capture = scratch / "capture"
    commands = {
        "bare": workload.command,
        "ours": [COMMAND, "run", "-o", str(capture), "--", *workload.command],
        "peer": ["heaptrack", "-o", str(scratch / "heaptrack"), *workload.command],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        outputs = {}
        for name, command in commands.items():
            seconds, outputs[name] = timed(command)
            times[name].append(seconds)
        peers_count = int(re.findall(r"\n\s*allocations:\s*(\d+)", outputs["peer"])[0])
        count = checked_allocations(capture, workload, peers_count)
    bare, ours, peer = (statistics.median(times[name]) for name in commands)
    share = (ours - bare) / (peer - bare)
    met = workload.most_share is None or share <= workload.most_share
    verdict = f"  {'met' if met else 'MISSED'}: at most {workload.most_share}"
    print(
        f"{workload.name:<16}{count:>12,}{bare:>8.2f} s{ours:>8.2f} s{peer:>8.2f} s{share:>8.2f}"
        f"{verdict if workload.most_share else ''}",
        flush=True,
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("names", nargs="*", help="workloads to run (default: all)")
    options = parser.parse_args()
    if missing := [name for name in ("gcc", "heaptrack", "sqlite3") if not shutil.which(name)]:
        sys.exit(f"the benchmark needs {' and '.join(missing)}")
    print(
        f"Medians of {options.rounds} rounds. Share: time that run adds / time that heaptrack adds."
    )
    print(f"{'':<16}{'allocations':>12}{'bare':>10}{'run':>10}{'heaptrack':>10}{'share':>8}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        chosen = [w for w in workloads(scratch) if not options.names or w.name in options.names]
        verdicts = [measure(workload, options.rounds, scratch) for workload in chosen]
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
