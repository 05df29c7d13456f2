"""`status`: a line per process."""

import argparse

from collector import source
from collector.errors import say
from collector.output import write_stdout
from collector.progress import Progress
from collector.selection import Selection
from collector.views import status

_RECENTLY_ENDED = 10


def main(options: argparse.Namespace) -> int:
    selection = Selection.of(vars(options))
    with Progress(f"reading {options.source or 'from the daemon'}"):
        url = source.daemon_url(options.source)
        report = source.load_brief(url) if url else source.load(options.source, Selection())
    report = selection.require(report)
    if not report.processes:
        say(f"no process is seen; {source.HOW_TO_START}; or ask why with `itt-collector doctor`")
        return 0
    write_stdout([status.render(report, None if options.all else _RECENTLY_ENDED).encode()])
    return 0
