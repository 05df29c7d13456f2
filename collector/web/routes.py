"""The daemon's HTTP routes. All are read-only, and render outside the event loop."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from aiohttp import web

from collector.analysis.selection import Selection, current, no_known_exit
from collector.base.errors import UserError, say
from collector.base.text import printable
from collector.base.times import Since
from collector.metrics import exposition
from collector.model import Report
from collector.server import Daemon
from collector.settings.configuration import SERVICE_FILE
from collector.storage import capture
from collector.views import folded, json_report, page
from collector.views.text import summary
from collector.web.dashboard import Dashboard, since_in
from collector.web.viewers import as_allowed, current_visit

_VARIES = {"Vary": "Accept"}


def _text(report: Report, since: Since) -> Iterator[bytes]:
    yield summary.render(report, summary.Detail(since=since)).encode()


_FORMATS: dict[str, tuple[str, Callable[[Report, Since], Iterator[bytes]]]] = {
    "json": ("application/json", json_report.render),
    "text": ("text/plain; charset=utf-8", _text),
    "html": ("text/html; charset=utf-8", page.with_report),
    "folded": ("text/plain; charset=utf-8", lambda report, _: folded.render(report)),
}


def _pprof_error(status: int, message: str) -> web.Response:
    """With this header, pprof shows the message to its user."""
    return web.Response(status=status, text=f"{printable(message)}\n", headers={"X-Go-Pprof": "1"})


def _live_heap_profile(report: Report) -> bytes:
    from collector.views import pprof  # a daemon that is never asked does not load protobuf

    return b"".join(pprof.render(current(report)))


def _metrics_refusal(user: int | None) -> web.HTTPForbidden:
    """Metrics add up the processes of all users, so a client gets all of them or none."""
    if user is None:
        return web.HTTPForbidden(
            text="the kernel cannot tell which user this client is, so it may not read /metrics; "
            "start the daemon with `serve --token-file FILE`, and send that token\n"
        )
    return web.HTTPForbidden(
        text=f"/metrics covers every user's processes, and the user with id {user} may not read "
        f'them; start the daemon with `serve --reader {user}`, or put reader = ["{user}"] in '
        f"{SERVICE_FILE} and restart the service\n"
    )


class _Routes:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    async def _unfiltered(self, request: web.Request) -> Report:
        if request.query.get("sites") == "none":
            return as_allowed(await self._daemon.brief_report())
        if (program := request.query.get("last_exit")) is None:
            return as_allowed(await self._daemon.report(request.query.get("process")))
        try:
            return as_allowed(await self._daemon.last_exit(program))
        except UserError as error:
            say(str(error))
            raise web.HTTPInternalServerError(text="its capture cannot be read\n") from error

    async def _report(self, request: web.Request) -> Report:
        report = await self._unfiltered(request)
        return await asyncio.to_thread(Selection.of(request.query).apply, report)

    async def front_page(self, request: web.Request) -> web.Response:
        """The dashboard. A client that does not ask for HTML also finds the text summary in it."""
        accepted, text = request.headers.get("Accept", ""), ""
        if "text/html" not in accepted:
            text = await asyncio.to_thread(summary.render, await self._report(request))
        if accepted.startswith("text/plain"):
            return web.Response(text=text, headers=_VARIES)
        return web.Response(
            body=page.live(text), content_type="text/html", charset="utf-8", headers=_VARIES
        )

    async def metrics(self, _: web.Request) -> web.Response:
        if not (viewer := current_visit.get().viewer).may_scrape:
            raise _metrics_refusal(viewer.user)
        started = time.monotonic()
        body = await asyncio.to_thread(exposition.render, await self._daemon.series())
        self._daemon.note_scrape(time.monotonic() - started)
        return web.Response(body=body, headers={"Content-Type": exposition.CONTENT_TYPE})

    async def health(self, _: web.Request) -> web.Response:
        if self._daemon.is_draining():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="not draining\n")

    async def report(self, request: web.Request) -> web.StreamResponse:
        if (name := request.query.get("format", "json")) not in _FORMATS:
            raise web.HTTPBadRequest(text=f"format: there are {', '.join(_FORMATS)}\n")
        (content_type, render), since = _FORMATS[name], since_in(request)
        chunks = filter(None, render(await self._report(request), since))
        response = web.StreamResponse(headers={"Content-Type": content_type})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while request.method != "HEAD" and (
                chunk := await asyncio.to_thread(next, chunks, b"")
            ):
                await response.write(chunk)
        return response

    async def capture(self, request: web.Request) -> web.Response:
        return web.Response(
            body=await asyncio.to_thread(capture.encode, await self._report(request))
        )

    async def pprof(self, request: web.Request) -> web.Response:
        if "seconds" in request.query:
            return _pprof_error(400, "there are no delta profiles; compare two with -diff_base")
        report = await self._unfiltered(request)
        try:
            if (program := request.query.get("last_exit")) is not None and not report.processes:
                raise no_known_exit(program, report)
            report = await asyncio.to_thread(Selection.of(request.query).require, report)
        except UserError as error:
            return _pprof_error(404, str(error))
        return web.Response(
            body=await asyncio.to_thread(_live_heap_profile, report),
            headers={"Content-Disposition": 'attachment; filename="heap.pb.gz"'},
        )


def routes_of(daemon: Daemon) -> list[web.RouteDef]:
    daemon.expects_scrapes = True
    routes, dashboard = _Routes(daemon), Dashboard(daemon)
    return [
        web.get("/", routes.front_page),
        web.get("/metrics", routes.metrics),
        web.get("/healthz", routes.health),
        web.get("/api/v1/report", routes.report),
        web.get("/api/v1/capture", routes.capture),
        web.get("/debug/pprof/heap", routes.pprof),
        web.get("/page/processes", dashboard.processes),
        web.get("/page/process", dashboard.process),
        web.get("/page/site", dashboard.site),
    ]
