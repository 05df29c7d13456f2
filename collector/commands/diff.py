"""`diff`: what grew and shrank between two captures."""

import argparse

from collector.analysis.comparison import compare
from collector.analysis.selection import Selection, current, hidden_note
from collector.base.errors import UserError, say
from collector.base.output import write_stdout
from collector.base.progress import Progress
from collector.client import loading
from collector.commands.flags.diff import USUAL_SITES
from collector.model import Report
from collector.views import difference


def _load(name: str | None, progress: Progress) -> Report:
    progress.activity = f"reading {name or 'from the daemon'}"
    report = loading.load(name, Selection())
    if hidden := hidden_note(report):
        say(f"in {name or 'the daemon'}, {hidden}")
    if not report.processes:
        raise UserError(f"{name or 'the daemon'} has no process, so there is nothing to compare")
    return current(report)


def main(options: argparse.Namespace) -> int:
    selection = Selection.of(vars(options))
    with Progress("reading") as progress:
        before, after = _load(options.before, progress), _load(options.after, progress)
        selection.require(after._replace(processes=before.processes + after.processes))
        progress.activity = "comparing"
        programs = compare(selection.apply(before), selection.apply(after), options.measure)
        if options.format == "json":
            chunks = difference.as_json_chunks(programs, options.measure, options.top)
        else:
            most = options.top or USUAL_SITES
            text = difference.as_text(programs, options.measure, most, options.frames)
            chunks = iter([text.encode()])
    write_stdout(chunks)
    return 0
