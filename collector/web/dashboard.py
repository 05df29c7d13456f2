"""The routes from which the dashboard's script gets its data. They are not a public interface."""

import asyncio

from aiohttp import web

from collector.analysis.site_table import SiteTable
from collector.analysis.spans import with_function_names, with_task_names
from collector.base.times import AFTER_WARM_UP, Since
from collector.daemon.tracker import Tracker
from collector.engine import SiteDetail
from collector.model import Process, Report
from collector.server import Daemon
from collector.views import page
from collector.views.page import data
from collector.web.viewers import as_allowed, may_see

# A reply waits this long for function names. The page shows addresses for those still missing.
_SYMBOL_WAIT_SECONDS = 0.7


def since_in(request: web.Request) -> Since:
    """The request's `since` parameter: the time from which growth is measured."""
    try:
        return Since.parse(text) if (text := request.query.get("since")) else AFTER_WARM_UP
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"since: {error}\n") from error


def _reply(body: bytes) -> web.Response:
    return web.Response(
        body=body, content_type="application/json", headers={"Cache-Control": "no-store"}
    )


def _ended(tracker: Tracker, id_: str | None) -> Process | None:
    return next((process for process in reversed(tracker.ended) if process.id == id_), None)


class Dashboard:
    """The handlers. Each replies with null for a process or site that is unknown or hidden."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    async def processes(self, _: web.Request) -> web.Response:
        report = as_allowed(await self._daemon.brief_report())
        return _reply(await asyncio.to_thread(lambda: page.as_json(data.overview(report))))

    async def process(self, request: web.Request) -> web.Response:
        id_, window = request.query.get("id"), {request.query.get("since", ""): since_in(request)}

        def take(tracker: Tracker) -> tuple[Process | None, SiteTable | None]:
            running = (t.tabulated(SiteDetail.ALL) for t in tracker.targets if t.id == id_)
            return next(running, None) or (_ended(tracker, id_), None)

        def render(process: Process) -> bytes:
            named = with_task_names(table or SiteTable.of(process), process)
            (process,) = as_allowed(Report(0, (with_function_names(process),))).processes
            return page.as_json(data.details(process, named, window))

        process, table = await self._daemon.inspect(take)
        if not process or not may_see(process):
            return _reply(b"null")
        process = await self._daemon.naming.with_symbols(process, _SYMBOL_WAIT_SECONDS)
        return _reply(await asyncio.to_thread(render, process))

    async def site(self, request: web.Request) -> web.Response:
        id_, text = request.query.get("id"), request.query.get("slot", "")
        slot = int(text) if text.isascii() and text.isdigit() and len(text) < 10 else -1

        def take(tracker: Tracker) -> Process | None:
            running = (
                t.snapshot(SiteDetail.ALL, only=slot) for t in tracker.targets if t.id == id_
            )
            return next(running, None) or _ended(tracker, id_)

        if (process := await self._daemon.inspect(take)) and may_see(process):
            for site in process.sites:
                if site.slot == slot:
                    return _reply(page.as_json(data.site_details(process, site)))
        return _reply(b"null")
