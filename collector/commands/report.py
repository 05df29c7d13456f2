"""`report`: a daemon's or a capture's figures, in some format."""

import argparse
import http.client
import os
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterable
from pathlib import Path

from collector import capture, namespace
from collector.errors import UserError, reason, say
from collector.exits import last_exit_among, last_exit_in
from collector.listener import DEFAULT_ADDRESS
from collector.model import Report
from collector.output import check_writable, write_file
from collector.progress import Progress
from collector.views import json_report, summary
from collector.views.memprof_export import Export

# The daemon may first have to read the symbols of a large program.
_PATIENCE_SECONDS = 600
_OUR_ROUTES = re.compile(r"(/api/v1/(report|capture)|/metrics|/healthz)?/*$")


def _download(url: str, query: str) -> Report:
    try:
        parts = urllib.parse.urlsplit(url)
        route = _OUR_ROUTES.sub("", parts.path, count=1) + "/api/v1/capture"
        local = parts.hostname in ("localhost", "::1") or (parts.hostname or "").startswith("127.")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if local else None))
        with opener.open(
            parts._replace(path=route, query=query).geturl(), timeout=_PATIENCE_SECONDS
        ) as reply:
            data = reply.read(capture.LARGEST)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.INTERNAL_SERVER_ERROR:
            raise UserError(f"the daemon at {url} failed to answer; see its log") from error
        raise UserError(f"{url} is not an itt-collector daemon: HTTP {error.code}") from error
    except OSError as error:
        cause = getattr(error, "reason", error)
        why = reason(cause) if isinstance(cause, OSError) else cause
        raise UserError(f"no daemon answers at {url}: {why}; try `itt-collector serve`") from error
    except (ValueError, http.client.HTTPException) as error:
        raise UserError(f"cannot fetch a report from {url}: {error}") from error
    return capture.decode(data, f"the reply from {url}")


def _local_url() -> str:
    space = namespace.Namespace.from_environment()
    daemon = space.daemon()
    if daemon is None and space.name != namespace.DEFAULT:
        raise UserError(f"no daemon serves the namespace {space.name}; try `itt-collector serve`")
    url = str((daemon or {}).get("url"))
    return url if url.startswith("http://") else DEFAULT_ADDRESS.url


def _load(source: str | None, last_exit_of: str | None) -> Report:
    query = (
        urllib.parse.urlencode({"last_exit": last_exit_of}, errors="replace")
        if last_exit_of
        else ""
    )
    if source is None:
        report = _download(_local_url(), query)
        if not report.processes and not last_exit_of:
            say("start a process with: env $(itt-collector env --malloc) CMD")
        return report
    if source.lower().startswith(("http://", "https://")):
        return _download(source, query)
    if re.fullmatch(r"[^/]+:[0-9]+", source) and not Path(source).exists():
        return _download(f"http://{source}", query)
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
