"""The routes from which the dashboard's script gets its data. They are not a public interface.

The parameter `id` names one process, or all the running processes of a program. `moment` is the
key of a snapshot that the page was sent earlier (see moments.py).
"""

import asyncio
import time
from collections.abc import Iterator

from aiohttp import web

from collector.analysis.spans import with_function_names
from collector.analysis.whole_program import WholeProgram, processes_with_id, program_in
from collector.base.errors import UserError, say
from collector.base.times import AFTER_WARM_UP, Since
from collector.daemon.tracker import Tracker
from collector.engine import SiteDetail
from collector.model import Process, Report
from collector.server import Daemon
from collector.views import page
from collector.views.formats import FORMATS, MEASURES
from collector.views.page import data, downloads
from collector.web.moments import Moments
from collector.web.replies import Replies
from collector.web.viewers import as_allowed, may_see

# A reply waits this long for function names. The page shows addresses for those still missing.
_SYMBOL_WAIT_SECONDS = 0.7
_HEADERS = {"Content-Type": "application/json", "Cache-Control": "no-store"}


def since_in(request: web.Request) -> Since:
    """The request's `since` parameter: the time from which growth is measured."""
    try:
        return Since.parse(text) if (text := request.query.get("since")) else AFTER_WARM_UP
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"since: {error}\n") from error


async def allowed_post_mortem(daemon: Daemon, id_: str) -> list[Process]:
    """The process with this id from the state directory, if the client may see it."""
    outlines = await asyncio.to_thread(daemon.post_mortem_outlines)
    if not any(process.id == id_ and may_see(process) for process in outlines):
        return []
    try:
        return list(filter(may_see, await daemon.post_mortem(id_)))
    except UserError as error:
        say(str(error))
        raise web.HTTPInternalServerError(text="its post-mortem cannot be read\n") from error


def _reply(body: bytes) -> web.Response:
    return web.Response(body=body, headers=_HEADERS)


def _snapshots(tracker: Tracker, id_: str) -> list[Process]:
    wanted = (t for t in tracker.targets if t.id == id_ or t.program == program_in(id_))
    running = [target.snapshot(SiteDetail.ALL) for target in wanted]
    return running or processes_with_id(tracker.ended, id_)[-1:]


class Dashboard:
    """The handlers. Each replies with null for a process or site that is unknown or hidden."""

    def __init__(self, daemon: Daemon, replies: Replies) -> None:
        self._daemon, self._replies = daemon, replies
        self._moments = Moments(daemon.budget.reply_bytes)

    async def processes(self, _: web.Request) -> web.Response:
        report = as_allowed(await self._daemon.brief_report(with_post_mortems=True))
        return _reply(await asyncio.to_thread(lambda: page.as_json(data.overview(report))))

    async def _take(self, id_: str) -> Report:
        """A new snapshot of what `id_` names, which is empty if that is unknown or hidden."""
        found = await self._daemon.inspect(lambda tracker: _snapshots(tracker, id_))
        taken_at, naming = time.time(), self._daemon.naming
        visible = sorted(filter(may_see, found), key=lambda process: process.started_at)
        named = await asyncio.gather(
            *(naming.with_symbols(p, _SYMBOL_WAIT_SECONDS) for p in visible)
        )
        if not found:
            named = await allowed_post_mortem(self._daemon, id_)
        return as_allowed(Report(taken_at, tuple(map(with_function_names, named))))

    def _kept(self, request: web.Request, *, freeze: bool = False) -> Report:
        """The part of the request's moment that its `id` names."""
        if not (report := self._moments.get(request.query.get("moment", ""), freeze=freeze)):
            raise web.HTTPGone(text="the figures of that moment are no longer kept\n")
        wanted = processes_with_id(report.processes, request.query.get("id", ""))
        return as_allowed(report._replace(processes=tuple(wanted)))

    async def _wanted(self, request: web.Request) -> Report:
        if "moment" in request.query:
            return self._kept(request)
        return await self._take(request.query.get("id", ""))

    async def freeze(self, request: web.Request) -> web.Response:
        """Keeps a moment for a page that is frozen."""
        self._kept(request, freeze=True)
        return _reply(b"null")

    async def process(self, request: web.Request) -> web.StreamResponse:
        query = request.query
        window = {query.get("since", ""): since_in(request)}

        def render(report: Report, key: str) -> Iterator[bytes]:
            details = data.details(WholeProgram(report.processes), window)
            details |= {"id": query["id"], "moment": key, "taken_at": report.taken_at}
            yield from page.json_chunks(details)

        async with self._replies.room_for(query.get("id")):
            if not (report := await self._wanted(request)).processes:
                return _reply(b"null")
            key = query.get("moment") or self._moments.add(report, query.get("shown"))
            return await self._replies.send(request, render(report, key), _HEADERS)

    async def site(self, request: web.Request) -> web.Response:
        text = request.query.get("slot", "")
        slot = int(text) if text.isascii() and text.isdigit() and len(text) <= 10 else 2**32 - 1

        def details(report: Report) -> object:
            if not report.processes:
                return None
            whole = WholeProgram(report.processes)
            rows = (whole.process.sites.stored("slot") == slot).nonzero()[0]
            return next(iter(data.site_details(whole, rows).values()), None)

        async with self._replies.room_for(request.query.get("id")):
            report = await self._wanted(request)
            return _reply(page.as_json(await asyncio.to_thread(details, report)))

    async def save(self, request: web.Request) -> web.StreamResponse:
        """A file from the Save menu. The other parameters are those of the page's own URL."""
        query, since = request.query, since_in(request)
        name = query.get("format", "")
        if name not in downloads.FORMAT_NAMES or query.get("measure", "live") not in MEASURES:
            raise web.HTTPBadRequest(text="there is no such format or measure\n")
        async with self._replies.room_for(query.get("id")):
            if not (report := await self._wanted(request)).processes:
                raise web.HTTPNotFound(text="that process is no longer known\n")
            chunks = downloads.render(name, report, since, query)
            headers = _HEADERS | {"Content-Type": FORMATS[name].content_type}
            return await self._replies.send(request, chunks, headers)
