"""Both modes beside other heap profilers, in interleaved rounds.

Time is the whole command's. Ours ends with the finished summary and capture; a peer's ends with its
raw file, before its own report tool has run.
"""

import argparse
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import chart
import harness
from harness import COMMAND, Daemon, compiled, row, timed

from collector.sources import capture

CHURN_PAIRS = 8_000_000
# heaptrack counts its own C++ runtime's start-up, and Python's counts vary a little by run.
COUNT_TOLERANCE = 0.001
EXACT, SAMPLED = "itt-collector, exact", "itt-collector, sampled"
JEMALLOC, ITS_PROFILER = "jemalloc", "jemalloc's profiler, sampled"


class Workload(NamedTuple):
    name: str
    command: list[str]
    most_share: float  # of the time that heaptrack adds
    most_sampled_percent: float | None = None
    # `env` sets these for the workload alone, and not for a profiler that is written in Python.
    settings: Sequence[str] = ()
    own_peers: Sequence[tuple[str, list[str]]] = ()


def workloads(scratch: Path) -> list[Workload]:
    churn = compiled("churn", scratch)
    # Without instrumentation of loads and stores, which we do not count here either.
    flags = (
        "-fmemory-profile",
        "-mllvm",
        "-memprof-instrument-reads=0",
        "-mllvm",
        "-memprof-instrument-writes=0",
    )
    memprof = [
        "env",
        f"MEMPROF_OPTIONS=log_path={scratch}/memprof",
        compiled("churn", scratch, *flags, "-w", compiler="clang-19"),
    ]
    memray = [
        sys.executable,
        "-m",
        "memray",
        "run",
        "-qf",
        "--native",
        "-o",
        f"{scratch}/memray",
        "load.py",
    ]
    one, two = ["1", str(CHURN_PAIRS)], ["2", str(CHURN_PAIRS // 2)]
    return [
        Workload("churn", [churn, *one], 1 / 4, own_peers=[("LLVM's MemProf", [*memprof, *one])]),
        Workload("churn, two threads", [churn, *two], 1 / 4),
        Workload("sqlite", ["sqlite3", ":memory:", ".read load.sql"], 1 / 3, 2),
        Workload(
            "python",
            [sys.executable, "load.py"],
            1 / 3,
            2,
            ["PYTHONMALLOC=malloc"],
            [("memray --native", memray)],
        ),
    ]


def contenders(workload: Workload, scratch: Path) -> dict[str, list[str]]:
    env, command = ["env", *workload.settings], workload.command
    sampled = [f"{name}={value}" for name, value in harness.variables("--malloc").items()]
    jemalloc = [*env, "LD_PRELOAD=libjemalloc.so.2"]
    profiling = f"MALLOC_CONF=prof:true,prof_final:true,prof_prefix:{scratch}/jeprof"
    return {
        "bare": [*env, *command],
        SAMPLED: [*env, *sampled, *command],
        JEMALLOC: [*jemalloc, *command],
        ITS_PROFILER: [*jemalloc, profiling, *command],
        EXACT: [COMMAND, "run", "-o", f"{scratch}/capture", "--", *env, *command],
        "heaptrack": [*env, "heaptrack", "-o", f"{scratch}/heaptrack", *command],
    } | {name: [*env, *peer] for name, peer in workload.own_peers}


def check_counts(name: str, scratch: Path, daemon: Daemon, outputs: dict[str, str]) -> None:
    expected = int(re.findall(r"\n\s*allocations:\s*(\d+)", outputs["heaptrack"])[0])
    exact, sampled = capture.load(f"{scratch}/capture").processes[-1], daemon.processes()[-1]
    if not exact.complete or not sampled["complete"] or exact.lost_events or sampled["lost_events"]:
        sys.exit(f"{name}: events were lost")
    with_stack = sum(site.figures.allocations for site in exact.sites if site.stack)
    for count in (
        exact.heaps[0].figures.allocations,
        with_stack,
        sampled["heaps"][0]["allocations"],
    ):
        if abs(count - expected) > COUNT_TOLERANCE * expected:
            sys.exit(f"{name}: {count} allocations, but heaptrack counts {expected}")
    if not any(scratch.glob("jeprof.*")):
        sys.exit("jemalloc wrote no profile")


def instructions(command: list[str]) -> int:
    """In user space, by valgrind: virtual machines often have no counters."""
    settings = [word for word in command[1:] if re.match(r"[A-Z_0-9]+=", word)]
    counting = [
        "valgrind",
        "--tool=cachegrind",
        "--cache-sim=no",
        "--cachegrind-out-file=/dev/null",
    ]
    output = timed(
        ["env", "PYTHONHASHSEED=0", *settings, *counting, *command[1 + len(settings) :]]
    ).output
    return int(re.findall(r"I +refs: +([\d,]+)", output)[-1].replace(",", ""))


def measure(
    workload: Workload, scratch: Path, daemon: Daemon, options: argparse.Namespace
) -> tuple[dict[str, float], list[bool]]:
    """Also gives each profiler's time as a multiple of the program's own."""
    commands, times = contenders(workload, scratch), defaultdict(list)
    for _ in range(options.rounds):
        outputs = {}
        for name, command in commands.items():
            seconds, _, outputs[name] = timed(command)
            times[name].append(seconds)
        check_counts(workload.name, scratch, daemon, outputs)
    medians = {name: statistics.median(found) for name, found in times.items()}
    bare, bare_jemalloc = medians.pop("bare"), medians.pop(JEMALLOC)
    multiples = {
        n: seconds / (bare_jemalloc if n == ITS_PROFILER else bare)
        for n, seconds in medians.items()
    }
    print(f"\n{workload.name}: {bare:.2f} s bare, {bare_jemalloc:.2f} s on jemalloc")
    for name, multiple in multiples.items():
        row(
            f"  {name}",
            multiple,
            "x",
            None,
            f"{medians[name]:.2f} s ({min(times[name]):.2f} to {max(times[name]):.2f})",
        )
    share = (medians[EXACT] - bare) / (medians["heaptrack"] - bare)
    verdicts = [
        row(
            "  Exact mode adds, as a share of heaptrack's", share, "", round(workload.most_share, 3)
        )
    ]
    if most := workload.most_sampled_percent:
        pairs = [
            [timed(commands[name]).seconds for name in (SAMPLED, "bare")]
            for _ in range(3 * options.rounds)
        ]
        added = 100 * (statistics.median(ours / theirs for ours, theirs in pairs) - 1)
        verdicts.append(row("  Sampled mode adds, in time", added, "%", most))
        added = 100 * (instructions(commands[SAMPLED]) / instructions(commands["bare"]) - 1)
        verdicts.append(row("  Sampled mode adds, in instructions", added, "%", most))
    return multiples, verdicts


def main(scratch: Path) -> list[bool]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the results in this SVG file")
    parser.add_argument("names", nargs="*", help="workloads to run (default: all)")
    options = parser.parse_args()
    chosen = [w for w in workloads(scratch) if not options.names or w.name in options.names]
    with harness.daemon(scratch) as daemon:
        results = {
            workload.name: measure(workload, scratch, daemon, options) for workload in chosen
        }
    if options.chart:
        options.chart.write_text(chart.bars({name: found[0] for name, found in results.items()}))
    return [verdict for _, verdicts in results.values() for verdict in verdicts]


if __name__ == "__main__":
    harness.run(main, "clang-19", "heaptrack", "sqlite3", "valgrind")
