"""`top`: the live view for a terminal."""

import argparse
import os
import sys

from collector.analysis.selection import Selection
from collector.base.errors import USAGE_ERROR, UserError
from collector.base.progress import Progress
from collector.client.credentials import without_password
from collector.commands.top.feed import Feed

_GIL_TURN_SECONDS = 0.0005


def main(options: argparse.Namespace) -> int:
    if not (os.isatty(0) and os.isatty(1) and os.isatty(2)) or os.environ.get("TERM") == "dumb":
        raise UserError(
            "top needs a terminal as its stdin, stdout and stderr (ssh -t gives one); "
            "`status` and `report` print plain text",
            USAGE_ERROR,
        )
    with Progress(f"reading {without_password(options.source or 'from the daemon')}"):
        feed = Feed(options.source, Selection.of(vars(options)), options.since)
        overview = feed.overview()
    from collector.commands.top.app import Top

    # The keys must answer while another thread decodes a large process.
    sys.setswitchinterval(_GIL_TURN_SECONDS)
    for name in ("COLUMNS", "LINES"):  # if exported, they would override every resize
        os.environ.pop(name, None)
    screen = Top(feed, overview, options.interval)
    screen.run()
    return screen.return_code or 0
