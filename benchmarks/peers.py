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
from harness import COMMAND, Daemon, compiled, instructions, row, timed

from collector.storage import capture

CHURN_PAIRS = 4_000_000
SAMPLED_PAIRS = 24
MOST_TIMES_THE_LEAST_SHIM = 1.5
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


def workloads(scratch: Path, repeats: int) -> list[Workload]:
    churn = compiled("churn", scratch)
    # Without instrumentation of loads and stores, which we do not count here either.
    flags = (
        "-fmemory-profile -mllvm -memprof-instrument-reads=0 -mllvm -memprof-instrument-writes=0"
    )
    profiled = compiled("churn", scratch, *flags.split(), "-w", compiler="clang-19")
    memprof = [f"MEMPROF_OPTIONS=log_path={scratch}/memprof", profiled]
    memray = [
        sys.executable,
        *["-m", "memray", "run", "-qf", "--native", "-o"],
        f"{scratch}/memray",
    ]
    one, two = ([str(threads), str(repeats * CHURN_PAIRS // threads)] for threads in (1, 2))
    queries = [".read load.sql", "DROP TABLE t"] * repeats
    script = ["-c", f"for _ in range({repeats}): exec(open('load.py').read(), {{}})"]
    return [
        Workload("churn", [churn, *one], 1 / 4, own_peers=[("LLVM's MemProf", [*memprof, *one])]),
        Workload("churn, two threads", [churn, *two], 1 / 4),
        Workload("sqlite", ["sqlite3", ":memory:", *queries], 1 / 3, 2),
        Workload(
            "python",
            [sys.executable, *script],
            1 / 3,
            2,
            ["PYTHONMALLOC=malloc"],
            [("memray --native", [*memray, *script])],
        ),
    ]


def contenders(workload: Workload, scratch: Path) -> dict[str, list[str]]:
    env, command = ["env", *workload.settings], workload.command
    # heaptrack and jemalloc show no Python frames. python_frames.py measures what those cost.
    variables = harness.variables("--malloc", "--no-python")
    sampled = [f"{name}={value}" for name, value in variables.items()]
    jemalloc = [*env, "LD_PRELOAD=libjemalloc.so.2"]
    profiling = f"MALLOC_CONF=prof:true,prof_final:true,prof_prefix:{scratch}/jeprof"
    return {
        "bare": [*env, *command],
        SAMPLED: [*env, *sampled, *command],
        JEMALLOC: [*jemalloc, *command],
        ITS_PROFILER: [*jemalloc, profiling, *command],
        EXACT: [COMMAND, "run", "--no-python", "-o", f"{scratch}/capture", "--", *env, *command],
        "heaptrack": [*env, "heaptrack", "-o", f"{scratch}/heaptrack", *command],
    } | {name: [*env, *peer] for name, peer in workload.own_peers}


def check_counts(name: str, scratch: Path, daemon: Daemon, outputs: dict[str, str]) -> None:
    expected = int(re.findall(r"\n\s*allocations:\s*(\d+)", outputs["heaptrack"])[0])
    exact, sampled = capture.load(f"{scratch}/capture").processes[-1], daemon.processes()[-1]
    if not exact.complete or not sampled["complete"] or exact.lost_events or sampled["lost_events"]:
        sys.exit(f"{name}: events were lost")
    with_stack = int(exact.sites.column("allocations")[exact.sites.column("stack") > 0].sum())
    for count in (
        exact.heaps[0].figures.allocations,
        with_stack,
        sampled["heaps"][0]["allocations"],
    ):
        if abs(count - expected) > COUNT_TOLERANCE * expected:
            sys.exit(f"{name}: {count} allocations, but heaptrack counts {expected}")
    if not any(scratch.glob("jeprof.*")):
        sys.exit("jemalloc wrote no profile")


def measure(
    workload: Workload, scratch: Path, daemon: Daemon, rounds: int
) -> tuple[dict[str, float], bool]:
    """Also gives each profiler's time as a multiple of the program's own."""
    commands, times = contenders(workload, scratch), defaultdict(list)
    for _ in range(rounds):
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
    most = round(workload.most_share, 3)
    return multiples, row("  Exact mode adds, as a share of heaptrack's", share, "", most)


def measure_sampled(workload: Workload, scratch: Path, most: float) -> list[bool]:
    """A few percent show only in many short pairs of runs."""
    commands = contenders(workload, scratch)
    percents = harness.added_percents(commands["bare"], commands[SAMPLED], SAMPLED_PAIRS)
    low, median, high = statistics.quantiles(percents)
    shim = harness.least_shim(scratch)
    least = ["env", f"LD_PRELOAD={shim}", *commands["bare"][1:]]
    bare = instructions(commands["bare"])
    ours, floor = (100 * (instructions(c) / bare - 1) for c in (commands[SAMPLED], least))
    subject = f"Sampled mode adds to {workload.name}"
    return [
        row(f"{subject}, in time", median, "%", most, f"quartiles: {low:.1f} to {high:.1f}"),
        row(f"{subject}, in instructions", ours, "%", None, f"the least shim: {floor:.2f}"),
        row(
            "  As a multiple of what the least shim adds",
            ours / floor,
            "x",
            MOST_TIMES_THE_LEAST_SHIM,
        ),
    ]


def main(scratch: Path) -> list[bool]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=4, help="of each workload, in one process")
    parser.add_argument("--chart", type=Path, help="draw the results in this SVG file")
    parser.add_argument("names", nargs="*", help="workloads to run (default: all)")
    options = parser.parse_args()

    def chosen(repeats: int) -> list[Workload]:
        return [w for w in workloads(scratch, repeats) if w.name in (options.names or [w.name])]

    multiples, verdicts = {}, []
    with harness.daemon(scratch) as daemon:
        for workload in chosen(options.repeats):
            multiples[workload.name], met = measure(workload, scratch, daemon, options.rounds)
            verdicts.append(met)
        print()
        for workload in chosen(1):
            if most := workload.most_sampled_percent:
                verdicts += measure_sampled(workload, scratch, most)
    if options.chart:
        options.chart.write_text(chart.bars(multiples))
    return verdicts


if __name__ == "__main__":
    harness.run(main, "clang-19", "heaptrack", "sqlite3", "valgrind")
