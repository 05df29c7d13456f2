"""The daemon's HTTP routes. They change nothing, and render off the event loop."""

import asyncio
import contextlib
import time
from typing import Protocol

from aiohttp import web

from collector import capture
from collector.errors import UserError, say
from collector.model import Report, without_addresses
from collector.selection import Selection
from collector.series import Series
from collector.text import printable
from collector.views import json_report, prometheus, summary


class Source(Protocol):
    def is_draining(self) -> bool: ...
    async def report(self) -> Report: ...
    async def brief_report(self) -> Report: ...
    async def last_exit(self, program: str) -> Report: ...
    async def series(self) -> Series: ...
    def note_scrape(self, seconds: float) -> None: ...


def _pprof_error(status: int, message: str) -> web.Response:
    """With this header, pprof shows the message to its user."""
    return web.Response(status=status, text=f"{printable(message)}\n", headers={"X-Go-Pprof": "1"})


def _live_heap_profile(report: Report) -> bytes:
    """What a program's ended workers left unfreed is not in use, and would look like a leak."""
    from collector.views import pprof  # a daemon that is never asked does not load protobuf

    running = {process.program for process in report.processes if process.running}
    current = tuple(p for p in report.processes if p.running or p.program not in running)
    return pprof.render(report._replace(processes=current))


class _Routes:
    def __init__(self, source: Source) -> None:
        self._source = source

    async def _unfiltered(self, request: web.Request) -> Report:
        if request.query.get("sites") == "none":
            return without_addresses(await self._source.brief_report())
        if (program := request.query.get("last_exit")) is None:
            return without_addresses(await self._source.report())
        try:
            return without_addresses(await self._source.last_exit(program))
        except UserError as error:
            say(str(error))
            raise web.HTTPInternalServerError(text="its capture cannot be read\n") from error

    async def _report(self, request: web.Request) -> Report:
        report = await self._unfiltered(request)
        return await asyncio.to_thread(Selection.of(request.query).apply, report)

    async def front_page(self, request: web.Request) -> web.Response:
        text = await asyncio.to_thread(summary.render, await self._report(request))
        return web.Response(text=f"{text}\nAlso here: /metrics  /healthz  /api/v1/report\n")

    async def metrics(self, _: web.Request) -> web.Response:
        started = time.monotonic()
        body = await asyncio.to_thread(prometheus.render, await self._source.series())
        self._source.note_scrape(time.monotonic() - started)
        return web.Response(body=body, headers={"Content-Type": prometheus.CONTENT_TYPE})

    async def health(self, _: web.Request) -> web.Response:
        if self._source.is_draining():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="not draining\n")

    async def json(self, request: web.Request) -> web.StreamResponse:
        chunks = json_report.render(await self._report(request))
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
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
            report = await asyncio.to_thread(Selection.of(request.query).require, report)
        except UserError as error:
            return _pprof_error(404, str(error))
        return web.Response(
            body=await asyncio.to_thread(_live_heap_profile, report),
            headers={"Content-Disposition": 'attachment; filename="heap.pb.gz"'},
        )


def routes_of(source: Source) -> list[web.RouteDef]:
    routes = _Routes(source)
    return [
        web.get("/", routes.front_page),
        web.get("/metrics", routes.metrics),
        web.get("/healthz", routes.health),
        web.get("/api/v1/report", routes.json),
        web.get("/api/v1/capture", routes.capture),
        web.get("/debug/pprof/heap", routes.pprof),
    ]
