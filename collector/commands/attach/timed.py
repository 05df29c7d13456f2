"""`attach --for TIME`: watches a process under a daemon of its own, and prints the summary."""

import argparse
import asyncio
import contextlib
import signal
import socket
import time

import uvloop

from collector import namespace
from collector.base import sockets
from collector.base.errors import UserError, say
from collector.base.output import write_file, write_stdout
from collector.base.progress import Progress
from collector.commands.attach import lasting
from collector.commands.attach.attachment import Attachment, explained
from collector.commands.run.follow import private_daemon
from collector.model import Report
from collector.server import Daemon
from collector.storage import capture
from collector.tracee import status
from collector.tracee.errors import TraceError
from collector.views.text import summary

_LOOK_SECONDS = 0.1


class _Watch:
    def __init__(self, target: Attachment, options: argparse.Namespace) -> None:
        self._target, self._options = target, options
        self._space = namespace.Namespace.from_environment().private()
        self._variables = lasting.new_variables(self._space, options)
        self._is_interrupted = False
        self.report: Report | None = None  # kept here, so that it is not lost if detaching fails

    def _attach(self) -> None:
        with explained(f"attach to {self._options.pid}"):
            self._target.attach(self._variables)

    def _detach(self) -> None:
        processes = self.report.processes if self.report else ()
        lasting.detach_family(
            self._target.pid,
            self._variables,
            trusts_seccomp=self._options.trust_seccomp,
            relatives=[process.visible_pid for process in processes if process.visible_pid],
            releases=True,
        )

    async def _wait(self, daemon: Daemon) -> None:
        deadline = time.monotonic() + self._options.duration
        with Progress("watching (Ctrl-C reports now)"):
            while not self._is_interrupted and await daemon.targets():
                if (left := deadline - time.monotonic()) <= 0:
                    return
                await asyncio.sleep(min(left, _LOOK_SECONDS))

    async def _collect(self, daemon: Daemon, control: socket.socket) -> None:
        """The daemon runs from before the first event until after the last."""
        async with daemon.running(control):
            try:
                await asyncio.to_thread(self._attach)
                await self._wait(daemon)
                # This comes before detaching, while every free is still seen.
                with Progress("reading symbols"):
                    self.report = await daemon.report()
            finally:
                await asyncio.to_thread(self._detach)

    def _interrupt(self, *_: object) -> None:
        self._is_interrupted = True

    def run(self) -> None:
        # The worker gets SIGTERM when the command is interrupted or killed. It must still detach.
        signal.signal(signal.SIGTERM, self._interrupt)
        with contextlib.ExitStack() as stack:
            control = stack.enter_context(sockets.listen_for_control())
            stack.callback(self._space.remove_segments)
            stack.enter_context(self._space.held(None, sockets.name_of(control)))
            try:
                uvloop.run(self._collect(private_daemon(self._space, self._options), control))
            except* UserError as group:  # the daemon's tasks wrap it
                raise group.exceptions[0] from None


def watch(options: argparse.Namespace) -> int:
    with explained(f"attach to {options.pid}"):
        target = Attachment(options.pid, trusts_seccomp=options.trust_seccomp)
        if target.runtime.has_other_agent():
            raise TraceError("it already has the agent, from its start; try `itt-collector report`")
        target.undo_if_unfinished()
        if target.variables():
            raise TraceError(
                f"it is already attached; run `itt-collector detach {target.pid}` first"
            )
        # This process is the daemon, and works in the target's /dev/shm if that is another.
        if not (folder := lasting.shm_folder_of(target)).samefile(namespace.SHM_FOLDER):
            namespace.SHM_FOLDER = folder
    namespace.remove_abandoned_runs()
    timed = _Watch(target, options)
    try:
        timed.run()
    finally:
        if timed.report:
            if options.output is not None:
                write_file(options.output, capture.chunks(timed.report))
            write_stdout([summary.render(timed.report).encode()])
    if status.has_ended(target.runtime.thread_id):
        say("the process has ended")
    return 0
