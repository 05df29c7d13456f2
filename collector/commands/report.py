"""`report`: a daemon's or a capture's figures, in some format."""

import argparse
import os
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterable
from pathlib import Path

from collector import capture
from collector.download import download, local_url
from collector.errors import UserError, reason, say
from collector.exits import last_exit_among, last_exit_in
from collector.model import Report
from collector.output import check_writable, write_file
from collector.progress import Progress
from collector.views import json_report, summary
from collector.views.memprof_export import Export


def _load(source: str | None, last_exit_of: str | None) -> Report:
    query = (
        urllib.parse.urlencode({"last_exit": last_exit_of}, errors="replace")
        if last_exit_of
        else ""
    )
    if source is None:
        report = download(local_url(), query)
        if not report.processes and not last_exit_of:
            say("start a process with: env $(itt-collector env --malloc) CMD")
        return report
    if source.lower().startswith(("http://", "https://")):
        return download(source, query)
    if re.fullmatch(r"[^/]+:[0-9]+", source) and not Path(source).exists():
        return download(f"http://{source}", query)
    if not os.path.isdir(source):
        return capture.load(source)
    if not last_exit_of:
        raise UserError(f"{source} is a directory; for a state directory, add --last-exit NAME")
    process = last_exit_in(source, last_exit_of)
    return Report(time.time(), (process,) if process else ())


def _last_exit(report: Report, program: str) -> Report:
    if not (process := last_exit_among(report.processes, program)):
        raise UserError(f"no process of a program named {program} is known to have ended")
    return Report(report.taken_at, (process,))


def _only(report: Report, program: str) -> Report:
    processes = tuple(process for process in report.processes if process.program == program)
    if not processes:
        known = ", ".join(sorted({process.program for process in report.processes})[:20])
        raise UserError(f"no program is named {program}" + f"; there are: {known}" * bool(known))
    return report._replace(processes=processes)


def _render(report: Report, options: argparse.Namespace) -> Iterable[bytes]:
    if options.format == "json":
        return json_report.render(report)
    if options.format.startswith("memprof"):
        export, is_raw = Export(report), options.format == "memprof-raw"
        chunks = [export.raw(options.memprof_version)] if is_raw else export.yaml()
        for caveat in export.caveats(has_densities=is_raw and options.memprof_version > 1):
            say(caveat)
        if is_raw and options.memprof_version == 1 and not export.has_fixed_addresses():
            say("LLVM 15 takes only a program that is linked with -no-pie")
        return chunks
    usual = summary.USUAL_DETAIL
    detail = summary.Detail(options.top or usual.sites, options.frames or usual.frames)
    return [summary.render(report, detail).encode()]


def _print(chunks: Iterable[bytes]) -> None:
    try:
        with open(1, "wb", closefd=False) as stdout:
            stdout.writelines(chunks)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write the report: {reason(error)}") from error


def main(options: argparse.Namespace) -> int:
    to_file = options.output not in (None, "-")
    if options.format == "memprof-raw" and not to_file and os.isatty(1):
        raise UserError("memprof-raw is binary; name a file with -o", exit_status=2)
    if to_file:
        check_writable(options.output)
        if options.source and Path(options.output).resolve() == Path(options.source).resolve():
            raise UserError(f"the report would overwrite its capture, {options.source}")
    with Progress(f"reading {options.source or 'from the daemon'}") as progress:
        report = _load(options.source, options.last_exit)
        if options.last_exit:
            report = _last_exit(report, options.last_exit)
        progress.activity = "writing the report"
        chunks = _render(_only(report, options.program) if options.program else report, options)
        if to_file:
            write_file(options.output, chunks)
    if not to_file:
        _print(chunks)
    return 0
