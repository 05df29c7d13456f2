"""`run`: one command under a private daemon."""

import argparse
import contextlib

from collector.commands.launch import launched
from collector.listener import listen, url_of
from collector.output import check_writable


def main(options: argparse.Namespace) -> int:
    if options.output is not None:
        check_writable(options.output)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(listen(options.listen)) if options.listen else None
        child, space, control = stack.enter_context(
            launched(options, url_of(listener) if listener else None)
        )

        # Imported only now, so that loading the daemon overlaps with the command's own start.
        from collector.commands.companions import companions
        from collector.commands.follow import follow

        return follow(child, space, control, lambda daemon: companions(daemon, listener), options)
