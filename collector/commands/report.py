"""`report`: a daemon's or a capture's figures, in some format."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from collector.analysis.selection import Selection, hidden_note
from collector.base.errors import UserError, say
from collector.base.output import check_writable, write_file, write_stdout
from collector.base.progress import Progress
from collector.base.times import AFTER_WARM_UP
from collector.client import loading
from collector.commands.flags import USAGE_ERROR
from collector.model import Report
from collector.storage import capture
from collector.views import folded, json_report
from collector.views.memprof_export import Export
from collector.views.profile_notes import profile_notes
from collector.views.text import summary

_BINARY_FORMATS = ("capture", "pprof", "memprof-raw")
_LATEST_MEMPROF = 4


def _load(options: argparse.Namespace) -> Report:
    selection = Selection.of(vars(options))
    if options.last_exit:
        return selection.require(loading.load_last_exit(options.source, options.last_exit))
    report = loading.load(options.source, selection)
    # The other formats say this themselves.
    if report.hidden_processes and options.format.startswith(("capture", "memprof")):
        say(hidden_note(report))
    if not report.processes and not report.hidden_processes and options.source is None:
        say(loading.HOW_TO_START)
    return report


def _memprof(report: Report, options: argparse.Namespace) -> Iterable[bytes]:
    export, is_raw = Export(report), options.format == "memprof-raw"
    version = options.memprof_version or _LATEST_MEMPROF
    chunks = [export.raw(version)] if is_raw else export.yaml()
    for caveat in export.caveats(has_densities=is_raw and version > 1):
        say(caveat)
    if is_raw and version == 1 and not export.has_fixed_addresses():
        say("LLVM 15 takes only a program that is linked with -no-pie")
    return chunks


def _profile(report: Report, options: argparse.Namespace) -> Iterable[bytes]:
    for note in profile_notes(report):
        say(note)
    if options.format == "folded":
        return folded.render(report, options.measure or "live", options.since)
    from collector.views import pprof  # protobuf is slow to load

    return pprof.render(report)


def _render(report: Report, options: argparse.Namespace) -> Iterable[bytes]:
    if options.format == "json":
        return json_report.render(report, options.since)
    if options.format == "capture":
        return capture.chunks(report)
    if options.format == "html":
        from collector.views import page

        return page.with_report(report, options.since)
    if options.format.startswith("memprof"):
        return _memprof(report, options)
    if options.format in ("folded", "pprof"):
        return _profile(report, options)
    usual = summary.USUAL_DETAIL
    detail = summary.Detail(
        options.top or usual.sites, options.frames or usual.frames, options.since
    )
    return [summary.render(report, detail).encode()]


def main(options: argparse.Namespace) -> int:
    to_file = options.output not in (None, "-")
    if options.memprof_version and options.format != "memprof-raw":
        say("--memprof-version is ignored: it is for --format memprof-raw")
    if options.measure and options.format != "folded":
        raise UserError("--measure is for --format folded", USAGE_ERROR)
    if (
        options.since != AFTER_WARM_UP
        and options.format not in ("text", "json", "html")
        and options.measure != "growth"
    ):
        raise UserError(
            "--since is for text, json, html, and folded with --measure growth", USAGE_ERROR
        )
    if options.format in _BINARY_FORMATS and not to_file and os.isatty(1):
        raise UserError(f"{options.format} is binary; name a file with -o", USAGE_ERROR)
    if to_file:
        check_writable(options.output)
        if options.source and Path(options.output).resolve() == Path(options.source).resolve():
            raise UserError(f"the report would overwrite its capture, {options.source}")
    with Progress(f"reading {options.source or 'from the daemon'}") as progress:
        report = _load(options)
        progress.activity = "writing the report"
        chunks = _render(report, options)
        if to_file:
            write_file(options.output, chunks)
    if not to_file:
        write_stdout(chunks)
    return 0
