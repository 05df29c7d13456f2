"""The daemon's HTTP routes. All are read-only, and render outside the event loop."""

import asyncio
import contextlib
import time
from argparse import ArgumentTypeError
from collections.abc import Collection, Iterator

from aiohttp import web

from collector.analysis.selection import Selection, current, no_known_exit
from collector.base import values
from collector.base.errors import UserError, say
from collector.base.text import printable
from collector.metrics import exposition
from collector.model import Process, Report
from collector.server import Daemon
from collector.settings.configuration import SERVICE_FILE
from collector.views import page
from collector.views.formats import FORMATS, GROUPINGS, MEASURES, Choices
from collector.views.text import summary
from collector.web.dashboard import Dashboard, allowed_post_mortem, since_in
from collector.web.replies import Replies
from collector.web.viewers import as_allowed, current_visit

_VARIES = {"Vary": "Accept"}


def _choice(request: web.Request, name: str, allowed: Collection[str]) -> str | None:
    if (value := request.query.get(name)) is not None and value not in allowed:
        raise web.HTTPBadRequest(text=f"{name}: there are {', '.join(allowed)}\n")
    return value


def _choices(request: web.Request) -> Choices:
    try:
        top = values.positive(request.query["top"]) if "top" in request.query else None
    except (ValueError, ArgumentTypeError) as error:
        raise web.HTTPBadRequest(text=f"top: {printable(str(error))}\n") from error
    by, measure = _choice(request, "by", GROUPINGS), _choice(request, "measure", MEASURES)
    return Choices(since_in(request), top, by=by, measure=measure)


def _rendered(name: str, report: Report, choices: Choices) -> Iterator[bytes]:
    """A generator, so that even the format's first steps run outside the event loop."""
    yield from FORMATS[name].render(report, choices, lambda _remark: None)


def _pprof_error(status: int, message: str) -> web.Response:
    """With this header, pprof shows the message to its user."""
    return web.Response(status=status, text=f"{printable(message)}\n", headers={"X-Go-Pprof": "1"})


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
    def __init__(self, daemon: Daemon, replies: Replies) -> None:
        self._daemon, self._replies = daemon, replies

    def _room_for(self, request: web.Request) -> contextlib.AbstractAsyncContextManager[None]:
        if request.query.get("sites") == "none":
            return contextlib.nullcontext()
        return self._replies.room_for(request.query.get("process"))

    async def _last_exit(self, program: str) -> Report:
        """A user who sees only their own processes gets their own last exit of that name.

        The count of hidden processes does not depend on the name, so it cannot be used to test
        which programs other users have run.
        """
        viewer = current_visit.get().viewer
        if viewer.sees_every_process:
            return as_allowed(await self._daemon.last_exit(program))
        everything = await self._daemon.brief_report()
        own: tuple[Process, ...] = ()
        if viewer.user is not None:
            own = (await self._daemon.last_exit(program, viewer.user)).processes
        hidden = (process for process in everything.processes if not viewer.may_see(process))
        return as_allowed(Report(everything.taken_at, (*own, *hidden)))

    async def _unfiltered(self, request: web.Request) -> Report:
        if request.query.get("sites") == "none":
            with_post_mortems = "post_mortems" in request.query
            return as_allowed(await self._daemon.brief_report(with_post_mortems=with_post_mortems))
        if (program := request.query.get("last_exit")) is None:
            report = as_allowed(await self._daemon.report(id_ := request.query.get("process")))
            if not id_ or any(process.id == id_ for process in report.processes):
                return report
            saved = await allowed_post_mortem(self._daemon, id_)
            return as_allowed(report._replace(processes=tuple(saved))) if saved else report
        try:
            return await self._last_exit(program)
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
            async with self._room_for(request):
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

    async def _send_report(self, request: web.Request, name: str) -> web.StreamResponse:
        choices, headers = _choices(request), {"Content-Type": FORMATS[name].content_type}
        async with self._room_for(request):
            chunks = _rendered(name, await self._report(request), choices)
            return await self._replies.send(request, chunks, headers)

    async def report(self, request: web.Request) -> web.StreamResponse:
        served = [name for name, each in FORMATS.items() if each.is_served]
        return await self._send_report(request, _choice(request, "format", served) or "json")

    async def capture(self, request: web.Request) -> web.StreamResponse:
        return await self._send_report(request, "capture")

    async def pprof(self, request: web.Request) -> web.StreamResponse:
        if "seconds" in request.query:
            return _pprof_error(400, "there are no delta profiles; compare two with -diff_base")
        async with self._room_for(request):
            return await self._send_profile(request)

    async def _send_profile(self, request: web.Request) -> web.StreamResponse:
        choices, report = _choices(request), await self._unfiltered(request)
        try:
            if (program := request.query.get("last_exit")) is not None and not report.processes:
                raise no_known_exit(program, report)
            report = await asyncio.to_thread(Selection.of(request.query).require, report)
        except UserError as error:
            return _pprof_error(404, str(error))
        headers = {
            "Content-Type": FORMATS["pprof"].content_type,
            "Content-Disposition": 'attachment; filename="heap.pb.gz"',
        }
        chunks = _rendered("pprof", current(report), choices)
        return await self._replies.send(request, chunks, headers)


def routes_of(daemon: Daemon) -> list[web.RouteDef]:
    daemon.expects_scrapes = True
    replies = Replies(daemon)
    routes, dashboard = _Routes(daemon, replies), Dashboard(daemon, replies)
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
        web.get("/page/freeze", dashboard.freeze),
        web.get("/page/save", dashboard.save),
    ]
