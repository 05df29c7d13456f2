"""The rest of `run`, once its command has started: collect, wait for stragglers, and report."""

import argparse
import asyncio
import contextlib
import posixpath
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

import uvloop

from collector import namespace
from collector.base.errors import say
from collector.base.output import write_file, write_stderr
from collector.base.progress import Progress
from collector.base.text import counted
from collector.commands.run import diagnosis
from collector.commands.run.child import Child, processes_with_variable
from collector.commands.run.side_tasks import SideTasks
from collector.daemon.budget import Retention, share_out, usual_memory
from collector.daemon.program_names import UnqualifiedNames
from collector.model import Report
from collector.reading.unobserved import unobserved_processes
from collector.server import Daemon
from collector.storage import capture
from collector.views.text import summary
from collector.views.unobserved import unobserved_notes

RETENTION = Retention(processes=20_000, records=4_000_000)
_LINGER_POLL_SECONDS = 0.01
# A process in the middle of a fork or an exec can slip through one look.
_EMPTY_LOOKS = 2

# Entered once the daemon runs, and left after the last drain.
Alongside = Callable[[Daemon], contextlib.AbstractAsyncContextManager[object]]


# As a task's result, a tuple would be spelt out in full when asyncio restores its signal handler.
@dataclass(repr=False)
class Collected:
    report: Report
    left_running: int
    unobserved: tuple[int, ...]


def _processes(count: int) -> str:
    return counted(count, "background process", "background processes")


async def _linger(
    daemon: Daemon, space: namespace.Namespace, seconds: float, hurry: asyncio.Event
) -> int:
    """Returns how many processes are still running."""
    deadline, empty_looks, pause = time.monotonic() + seconds, 0, _LINGER_POLL_SECONDS
    with Progress("waiting for background processes") as progress:
        while True:
            pids = processes_with_variable(namespace.VARIABLE, space.name)
            pids |= await daemon.running_pids()
            empty_looks = 0 if pids else empty_looks + 1
            if empty_looks == _EMPTY_LOOKS or time.monotonic() >= deadline or hurry.is_set():
                return len(pids)
            progress.activity = f"waiting for {_processes(len(pids))} (Ctrl-C reports now)"
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.2)


def private_daemon(space: namespace.Namespace, options: argparse.Namespace) -> Daemon:
    budget = share_out(options.max_memory or usual_memory(share_of_machine=0.5), RETENTION)
    return Daemon(space, budget, options.debug_dir, names=UnqualifiedNames())


async def _collect(
    child: Child,
    daemon: Daemon,
    space: namespace.Namespace,
    control: socket.socket,
    alongside: Alongside,
    linger: float,
    on_hurry: Callable[[], None],
) -> Collected:
    loop, exited, hurry = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    reading_symbols = False

    def on_late_stop() -> None:
        """Cuts the current wait short, and keeps the report."""
        hurry.set()
        if reading_symbols:
            daemon.symbolizer.close()
            on_hurry()

    child.supervise(
        lambda: loop.call_soon_threadsafe(exited.set),
        lambda: loop.is_closed() or loop.call_soon_threadsafe(on_late_stop),
    )
    async with daemon.running(control), alongside(daemon):
        await exited.wait()
        left = await _linger(daemon, space, linger, hurry)
        reading_symbols = True
        with Progress("reading symbols") as progress:

            def on_reading(path: str) -> None:
                progress.activity = f"reading the symbols of {posixpath.basename(path)}"

            daemon.symbolizer.on_reading = on_reading
            report = await daemon.report()
    return Collected(report, left, unobserved_processes(space))


def collect(
    child: Child,
    daemon: Daemon,
    space: namespace.Namespace,
    control: socket.socket,
    alongside: Alongside,
    linger: float,
    on_hurry: Callable[[], None] = lambda: None,
) -> Collected:
    return uvloop.run(_collect(child, daemon, space, control, alongside, linger, on_hurry))


def _explain_absences(report: Report, options: argparse.Namespace, left: int) -> None:
    if left:
        silent = ", with no events yet" * diagnosis.is_silent(report)
        say(f"stopped following {_processes(left)}{silent}; see --linger")
    elif why := diagnosis.explain_absences(report, options.command, malloc=not options.no_malloc):
        say(why)


def _show(report: Report) -> None:
    if diagnosis.is_silent(report):
        return
    with Progress("ranking sites"):
        text = summary.render(report)
    write_stderr(f"\n{text}")


def follow(
    child: Child,
    space: namespace.Namespace,
    control: socket.socket,
    side_tasks: SideTasks,
    options: argparse.Namespace,
) -> int:
    daemon = private_daemon(space, options)
    collected = collect(
        child, daemon, space, control, side_tasks.beside, options.linger, side_tasks.hurry
    )
    report = collected.report
    _show(report)
    for note in unobserved_notes(collected.unobserved):
        say(note)
    if not any(collected.unobserved):
        _explain_absences(report, options, collected.left_running)
    if number := child.killed_by():
        hint = " (its seccomp filter may forbid one of the agent's)" * (number == signal.SIGSYS)
        say(f"{options.command[0]} was ended by a signal: {signal.strsignal(number)}{hint}")
    if options.output is not None:
        with Progress(f"writing {options.output}"):
            write_file(options.output, capture.chunks(report))
    return child.wait()
