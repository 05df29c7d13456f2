"""The dashboard as one HTML file: empty for a daemon to feed, or with a report inside."""

import base64
import functools
import hashlib
import html
import json
from collections.abc import Iterator, Mapping
from importlib import resources

from collector.analysis.ranking import groups_by_interest
from collector.analysis.trends import Trends
from collector.analysis.whole_program import WholeProgram, with_workers
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import Report
from collector.views.chunks import in_chunks
from collector.views.json_report import Object
from collector.views.page import data

_SCRIPTS = (
    *("dom", "format", "frames", "profile", "chart", "resident", "flame", "sites", "findings"),
    *("panels", "programs", "layout", "daemon", "app"),
)
_WINDOWS = ("5m", "15m", "1h", "6h", "24h")
_ENCODED_AT_ONCE = 3 << 16  # a multiple of 3, so that base64 pads only the last piece
_DETAILED_PROCESSES = 100
_DETAILED_SITES = 1000  # by each measure

_dump = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@functools.cache
def _halves() -> tuple[bytes, bytes]:
    """The text that stands before a report's data, and after it."""
    script = '"use strict";\n' + "".join(_asset(f"{name}.js") for name in _SCRIPTS)
    style = _asset("style.css")
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    page = _asset("page.html").replace("@policy@", policy).replace("@style@", style)
    before, after = page.split("@data@")
    return before.encode(), after.replace("@script@", script).encode()


def live(summary: str) -> bytes:
    before, after = _halves()
    return (
        before
        + f"<noscript><pre>\n{html.escape(summary, quote=False)}</pre></noscript>\n".encode()
        + after
    )


def as_json(value: object) -> bytes:
    return _dump(value).encode()


def _json_pieces(value: object) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield b'"'
        for start in range(0, len(value), _ENCODED_AT_ONCE):
            yield base64.b64encode(value[start : start + _ENCODED_AT_ONCE])
        yield b'"'
    elif isinstance(value, data.Parts):
        for index, (key, part) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"{", as_json(key))
            yield from _json_pieces(part)
        yield b"}"
    else:
        # Without a `<`, no text of a target's can end the element that this is put in.
        yield as_json(value).replace(b"<", rb"\u003c")


def json_chunks(value: object) -> Iterator[bytes]:
    """JSON text, a little at a time. Bytes within `data.Parts` become base64."""
    return in_chunks(_json_pieces(value))


def _island(name: str, value: object) -> Iterator[bytes]:
    """An element that holds data for the script."""
    yield b'<script type="application/json" id="%b">' % name.encode()
    yield from json_chunks(value)
    yield b"</script>\n"


def _saved_details(whole: WholeProgram, since: Since) -> Object:
    process = whole.process
    shorter = {
        n: Since.parse(n) for n in _WINDOWS if (Since.parse(n).seconds or 0) < process.seconds
    }
    growth = whole.growth([Trends(worker, since).growth() for worker in whole.workers])
    sites = data.site_details(whole, data.leading_rows(process, growth, _DETAILED_SITES))
    return data.Parts(data.details(whole, {"": since, **shorter}), site_details=sites)


def with_report(
    report: Report, since: Since = AFTER_WARM_UP, view: Mapping[str, str] | None = None
) -> Iterator[bytes]:
    """`view` has the parameters of the URL with which the page opens, unless its URL has any."""
    before, after = _halves()
    yield before
    choices = {"has_own_window": since != AFTER_WARM_UP, "view": view or {}}
    yield from _island("overview", data.overview(report) | choices)
    for number, workers in enumerate(with_workers(report.processes).values()):
        yield from _island(f"program-{number}", _saved_details(WholeProgram(workers), since))
    ranked = [
        process for group in groups_by_interest(report) for process in reversed(group.processes)
    ]
    detailed = {id(process) for process in ranked[:_DETAILED_PROCESSES]}
    for number, process in enumerate(report.processes):
        if id(process) in detailed:
            yield from _island(f"process-{number}", _saved_details(WholeProgram([process]), since))
    yield after
