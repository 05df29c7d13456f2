"""`attach PID`: loads the agent into a running process."""

import argparse
from collections.abc import Callable

from collector.base.errors import USAGE_ERROR, UserError, say
from collector.base.output import check_writable
from collector.commands.scan import worker


def in_worker(work: Callable[[], int]) -> int:
    """A worker finishes the step that it is in, even if the command is killed or suspended."""

    def reported() -> int:
        try:
            return work()
        except UserError as error:
            say(str(error))
            return 1

    return worker.run(reported)


def main(options: argparse.Namespace) -> int:
    if options.output is not None:
        if options.duration is None:
            raise UserError("-o needs --for; without it, use `itt-collector report`", USAGE_ERROR)
        check_writable(options.output)

    def attach() -> int:
        from collector.commands.attach import lasting, timed  # NumPy, which only the worker needs

        return lasting.attach(options) if options.duration is None else timed.watch(options)

    return in_worker(attach)
