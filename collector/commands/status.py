"""`status`: prints one line for each process that the daemon sees."""

import argparse

from collector.analysis.selection import Selection
from collector.base.errors import say
from collector.base.output import write_stdout
from collector.base.progress import Progress
from collector.client import loading
from collector.commands.flags.status import RECENTLY_ENDED
from collector.views.text import status


def main(options: argparse.Namespace) -> int:
    selection = Selection.of(vars(options))
    with Progress(f"reading {options.source or 'from the daemon'}"):
        url = loading.daemon_url(options.source)
        report = loading.load_brief(url) if url else loading.load(options.source, Selection())
    report = selection.require(report)
    if not (report.processes or report.hidden_processes or any(report.unobserved_processes)):
        say(f"no process is seen; {loading.HOW_TO_START}; or ask why with `itt-collector doctor`")
        return 0
    write_stdout([status.render(report, None if options.all else RECENTLY_ENDED).encode()])
    return 0
