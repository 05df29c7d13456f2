"""`run`: runs one command under a daemon of its own, and prints a summary of its memory."""

import argparse
import contextlib
import os

from collector.base.errors import USAGE_ERROR, UserError
from collector.base.output import check_writable
from collector.base.sockets import listen, url_of
from collector.commands.run.launch import launched
from collector.commands.run.timeline.file import TraceFile

# Makes the agent send the events of a timeline. Only `run` sets it, and only the agent reads it.
_TRACE = "ITT_COLLECTOR_TRACE"


def main(options: argparse.Namespace) -> int:
    if options.output is not None:
        check_writable(options.output)
        if options.trace and os.path.realpath(options.trace) == os.path.realpath(options.output):
            raise UserError("the trace and the capture need a file each", USAGE_ERROR)
    with contextlib.ExitStack() as stack:
        listener = None
        if options.listen:
            needed = None if options.insecure else "--insecure to allow that"
            listener = stack.enter_context(listen(options.listen, needed_beyond_loopback=needed))
        trace = TraceFile(options.trace) if options.trace else None
        url, variables = url_of(listener) if listener else None, {_TRACE: "1"} if trace else {}
        launch = stack.enter_context(launched(options, url, variables, is_scanned=lambda _: True))

        # Imported only now, so that loading the daemon overlaps with the command's own start.
        from collector.commands.run.follow import follow
        from collector.commands.run.side_tasks import SideTasks

        status = follow(launch, SideTasks(listener, trace), options)
    if trace:
        trace.check()
    return status
