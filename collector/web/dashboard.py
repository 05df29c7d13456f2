"""The routes from which the dashboard's script gets its data. They are not a public interface."""

import asyncio
from collections.abc import Iterator

from aiohttp import web

from collector.analysis.spans import with_function_names
from collector.arrays import np
from collector.base.times import AFTER_WARM_UP, Since
from collector.daemon.tracker import Tracker
from collector.engine import SiteDetail
from collector.model import Process, Report
from collector.server import Daemon
from collector.views import page
from collector.views.page import data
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


def _reply(body: bytes) -> web.Response:
    return web.Response(body=body, headers=_HEADERS)


def _process(tracker: Tracker, id_: str | None) -> Process | None:
    running = (target.snapshot(SiteDetail.ALL) for target in tracker.targets if target.id == id_)
    ended = (process for process in reversed(tracker.ended) if process.id == id_)
    return next(running, None) or next(ended, None)


class Dashboard:
    """The handlers. Each replies with null for a process or site that is unknown or hidden."""

    def __init__(self, daemon: Daemon, replies: Replies) -> None:
        self._daemon, self._replies = daemon, replies

    async def processes(self, _: web.Request) -> web.Response:
        report = as_allowed(await self._daemon.brief_report())
        return _reply(await asyncio.to_thread(lambda: page.as_json(data.overview(report))))

    async def process(self, request: web.Request) -> web.StreamResponse:
        id_, window = request.query.get("id"), {request.query.get("since", ""): since_in(request)}

        def render(process: Process) -> Iterator[bytes]:
            (process,) = as_allowed(Report(0, (with_function_names(process),))).processes
            yield from page.json_chunks(data.details(process, window))

        async with self._replies.room_for(id_):
            process = await self._daemon.inspect(lambda tracker: _process(tracker, id_))
            if not process or not may_see(process):
                return _reply(b"null")
            process = await self._daemon.naming.with_symbols(process, _SYMBOL_WAIT_SECONDS)
            return await self._replies.send(request, render(process), _HEADERS)

    async def site(self, request: web.Request) -> web.Response:
        id_, text = request.query.get("id"), request.query.get("slot", "")
        slot = int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 2**32 - 1

        def details(process: Process | None) -> object:
            if process and may_see(process):
                rows = np.flatnonzero(process.sites.stored("slot") == slot)
                for site in process.sites.rows(rows):
                    return data.site_details(process, site)
            return None

        async with self._replies.room_for(id_):
            process = await self._daemon.inspect(lambda tracker: _process(tracker, id_))
            return _reply(page.as_json(await asyncio.to_thread(details, process)))
