"""`scan PID`: finds the blocks of a running process that no pointer reaches any more."""

import argparse
import os

from collector.analysis import suppressions
from collector.base.errors import USAGE_ERROR, UserError
from collector.base.output import check_writable
from collector.commands.scan import worker


def main(options: argparse.Namespace) -> int:
    if options.output == "-":
        options.output = None
    if options.format == "capture" and options.output is None and os.isatty(1):
        raise UserError("capture is binary; name a file with -o", USAGE_ERROR)
    # Status 1 means that something is lost, so no error may end with it.
    try:
        rules = [rule for path in options.suppress for rule in suppressions.read(path)]
        if options.output is not None:
            check_writable(options.output)
    except UserError as error:
        raise UserError(str(error), USAGE_ERROR) from error

    def scan() -> int:
        from collector.commands.scan import reporting  # NumPy, which only the worker needs

        return reporting.scan_and_report(options, rules)

    return worker.run(scan)
