"""`report`: a daemon's or a capture's figures, in some format."""

import argparse
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from collector.analysis.selection import Selection
from collector.base.errors import USAGE_ERROR, UserError, say
from collector.base.output import check_writable, write_file, write_stdout
from collector.base.progress import Progress
from collector.base.text import size
from collector.base.times import AFTER_WARM_UP
from collector.client import loading
from collector.model import Report
from collector.views.formats import FORMATS, Choices


def _load(options: argparse.Namespace) -> Report:
    selection = Selection.of(vars(options))
    if options.last_exit:
        return selection.require(loading.load_last_exit(options.source, options.last_exit))
    report = loading.load(options.source, selection)
    if not report.processes and not report.hidden_processes and options.source is None:
        say(loading.HOW_TO_START)
    return report


def _check_choices(options: argparse.Namespace) -> None:
    if options.memprof_version and options.format != "memprof-raw":
        say("--memprof-version is ignored: it is for --format memprof-raw")
    if options.measure and options.format != "folded":
        raise UserError("--measure is for --format folded", USAGE_ERROR)
    if options.by not in (None, "stack") and options.format != "text":
        raise UserError("--by is for --format text", USAGE_ERROR)
    shows_growth = FORMATS[options.format].shows_growth or options.measure == "growth"
    if options.since != AFTER_WARM_UP and not shows_growth:
        raise UserError(
            "--since is for text, json, html, and folded with --measure growth", USAGE_ERROR
        )


def _counting(chunks: Iterable[bytes], progress: Progress) -> Iterator[bytes]:
    written = 0
    for chunk in chunks:
        yield chunk
        written += len(chunk)
        progress.activity = f"writing the report ({size(written)} so far)"


def main(options: argparse.Namespace) -> int:
    _check_choices(options)
    to_file, chosen = options.output not in (None, "-"), FORMATS[options.format]
    if chosen.is_binary and not to_file and os.isatty(1):
        raise UserError(f"{options.format} is binary; name a file with -o", USAGE_ERROR)
    if to_file:
        check_writable(options.output)
        if options.source and Path(options.output).resolve() == Path(options.source).resolve():
            raise UserError(f"the report would overwrite its capture, {options.source}")
    with Progress(f"reading {options.source or 'from the daemon'}") as progress:
        report = _load(options)
        progress.activity = "writing the report"
        choices = Choices._make(getattr(options, name) for name in Choices._fields)
        chunks = chosen.render(report, choices, say)
        if to_file:
            write_file(options.output, _counting(chunks, progress))
            return 0
        # A terminal, or a pager behind a pipe, shows the report itself, which progress would spoil.
        if os.path.isfile("/dev/stdout"):
            write_stdout(_counting(chunks, progress))
            return 0
    write_stdout(chunks)
    return 0
