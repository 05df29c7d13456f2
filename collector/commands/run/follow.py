"""Follows a command that has been started, until it and its background processes have ended.

`run` and `check` share the collecting. The summary at the end is `run`'s.
"""

import argparse
import asyncio
import contextlib
import posixpath
import signal
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import uvloop

from collector import namespace
from collector.analysis.suppressions import UserRules
from collector.base.errors import say
from collector.base.output import write_file, write_stderr
from collector.base.progress import Progress
from collector.base.text import counted
from collector.commands.run import diagnosis
from collector.commands.run.child import processes_with_variable
from collector.commands.run.exit_scan import findings
from collector.commands.run.exit_scan.results import ExitScan, Failure, Result
from collector.commands.run.launch import Launch
from collector.commands.run.side_tasks import SideTasks
from collector.daemon.budget import Retention, share_out, usual_memory
from collector.daemon.program_names import UnqualifiedNames
from collector.model import Report
from collector.server import Daemon
from collector.storage import capture
from collector.views.text import summary
from collector.views.unobserved import unobserved_notes

RETENTION = Retention(processes=20_000, records=4_000_000)
_SHORTEST_LINGER_PAUSE, _LONGEST_LINGER_PAUSE = 0.01, 0.2
# One look at /proc can miss a process that is in the middle of a fork or an exec.
_EMPTY_LOOKS = 2
_MOST_FAILURES = 3  # of scans, that the summary explains

# Work that goes on beside the daemon. It starts once the daemon runs, and ends after the report.
Alongside = Callable[[Daemon], contextlib.AbstractAsyncContextManager[object]]


# Not a tuple: asyncio takes the repr of its task's result when it ends, and a report can be huge.
@dataclass(repr=False)
class Collected:
    report: Report
    left_running: int  # how many processes outlived --linger
    scans: dict[str, Result]  # by the id of the process

    def with_lost_blocks(self, rules: UserRules) -> Report:
        """The report, with what the scans at exit have found."""
        processes = (
            findings.with_findings(process, scan, rules)
            if isinstance(scan := self.scans.get(process.id), ExitScan)
            else process
            for process in self.report.processes
        )
        return self.report._replace(processes=tuple(processes))


def _processes(count: int) -> str:
    return counted(count, "background process", "background processes")


async def _linger(
    daemon: Daemon, space: namespace.Namespace, seconds: float, hurry: asyncio.Event
) -> int:
    """Waits for the processes that outlive the command. Returns how many still run after that."""
    deadline, empty_looks, pause = time.monotonic() + seconds, 0, _SHORTEST_LINGER_PAUSE
    with Progress("waiting for background processes") as progress:
        while True:
            pids = processes_with_variable(namespace.VARIABLE, space.name)
            pids |= await daemon.running_pids()
            empty_looks = 0 if pids else empty_looks + 1
            if empty_looks == _EMPTY_LOOKS or time.monotonic() >= deadline or hurry.is_set():
                return len(pids)
            progress.activity = f"waiting for {_processes(len(pids))} (Ctrl-C reports now)"
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_LINGER_PAUSE)


def private_daemon(space: namespace.Namespace, options: argparse.Namespace) -> Daemon:
    budget = share_out(options.max_memory or usual_memory(share_of_machine=0.5), RETENTION)
    daemon = Daemon(space, budget, options.debug_dir, names=UnqualifiedNames())
    daemon.symbolizer.is_for_one_report = True
    return daemon


async def _collect(
    launch: Launch,
    daemon: Daemon,
    alongside: Alongside,
    linger: float,
    on_hurry: Callable[[], None],
) -> Collected:
    child, space, control, scanner = launch
    loop, exited, hurry = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    reading_symbols = False

    def on_late_stop() -> None:
        """For Ctrl-C after the command has ended: cuts the current wait short."""
        hurry.set()
        if reading_symbols:
            daemon.symbolizer.close()
            on_hurry()

    child.supervise(
        lambda: loop.call_soon_threadsafe(exited.set),
        lambda: loop.is_closed() or loop.call_soon_threadsafe(on_late_stop),
    )
    if scanner:
        scanner.prepare(daemon)
    async with daemon.running(control), alongside(daemon):
        async with scanner.scanning() if scanner else contextlib.nullcontext():
            await exited.wait()
            left = await _linger(daemon, space, linger, hurry)
        reading_symbols = True
        with Progress("reading symbols") as progress:

            def on_reading(path: str) -> None:
                progress.activity = f"reading the symbols of {posixpath.basename(path)}"

            daemon.symbolizer.on_reading = on_reading
            report = await daemon.report()
    return Collected(report, left, scanner.results if scanner else {})


def collect(
    launch: Launch,
    daemon: Daemon,
    alongside: Alongside,
    linger: float,
    on_hurry: Callable[[], None] = lambda: None,
) -> Collected:
    """Runs the daemon until the command has ended. `linger` is in seconds."""
    return uvloop.run(_collect(launch, daemon, alongside, linger, on_hurry))


def _explain_absences(report: Report, options: argparse.Namespace, left: int) -> None:
    if left:
        silent = ", with no events yet" * diagnosis.is_silent(report)
        say(f"stopped following {_processes(left)}{silent}; see --linger")
    elif any(report.unobserved_processes) and diagnosis.is_silent(report):
        say("; ".join(unobserved_notes(report.unobserved_processes)))
    elif why := diagnosis.explain_absences(report, options.command, malloc=not options.no_malloc):
        say(why)


def _show(report: Report) -> None:
    if diagnosis.is_silent(report):
        return
    with Progress("ranking sites"):
        text = summary.render(report)
    write_stderr(f"\n{text}")


def _explain_failed_scans(collected: Collected) -> None:
    failures = Counter(
        (process.program, scan.cause)
        for process in collected.report.processes
        if isinstance(scan := collected.scans.get(process.id), Failure)
    )
    for (program, cause), _ in failures.most_common(_MOST_FAILURES):
        say(f"{program} was not scanned for lost blocks: {cause}")


def follow(launch: Launch, side_tasks: SideTasks, options: argparse.Namespace) -> int:
    """Prints the summary of `run`, and returns the command's exit status."""
    child, daemon = launch.child, private_daemon(launch.space, options)
    collected = collect(launch, daemon, side_tasks.beside, options.linger, side_tasks.hurry)
    report = collected.with_lost_blocks(UserRules([]))
    # Compressing needs no GIL, so a large capture is written while the summary is made.
    written = None
    if options.output is not None:
        written = ThreadPoolExecutor(1).submit(write_file, options.output, capture.chunks(report))
    _show(report)
    _explain_failed_scans(collected)
    _explain_absences(report, options, collected.left_running)
    if number := child.killed_by():
        hint = " (its seccomp filter may forbid one of the agent's system calls)" * (
            number == signal.SIGSYS
        )
        say(f"{options.command[0]} was ended by a signal: {signal.strsignal(number)}{hint}")
    if written:
        with Progress(f"writing {options.output}"):
            written.result()
    return child.wait()
