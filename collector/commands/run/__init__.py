"""`run`: one command under a private daemon."""

import argparse
import contextlib
import os

from collector.base.errors import USAGE_ERROR, UserError
from collector.base.output import check_writable
from collector.base.sockets import listen, url_of
from collector.commands.run.launch import launched
from collector.commands.run.timeline.file import TraceFile

# Between `run` and the agent only.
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
        child, space, control = stack.enter_context(
            launched(
                options, url_of(listener) if listener else None, {_TRACE: "1"} if trace else {}
            )
        )

        # Imported only now, so that loading the daemon overlaps with the command's own start.
        from collector.commands.run.follow import follow
        from collector.commands.run.side_tasks import SideTasks

        status = follow(child, space, control, SideTasks(listener, trace), options)
    if trace:
        trace.check()
    return status
