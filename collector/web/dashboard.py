"""The routes that feed the dashboard. They are its own, and may change with it."""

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
from collector.web.middleware import as_allowed

# The page shows addresses until the names are in.
_SYMBOL_WAIT_SECONDS = 0.7


def since_in(request: web.Request) -> Since:
    try:
        return Since.parse(text) if (text := request.query.get("since")) else AFTER_WARM_UP
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"since: {error}\n") from error


def _reply(body: bytes) -> web.Response:
    return web.Response(
        body=body, content_type="application/json", headers={"Cache-Control": "no-store"}
    )


def _ended(books: Tracker, id_: str | None) -> Process | None:
    return next((process for process in reversed(books.ended) if process.id == id_), None)


class Dashboard:
    """A process or site that is no longer known is null."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    async def processes(self, _: web.Request) -> web.Response:
        report = await self._daemon.brief_report()
        return _reply(await asyncio.to_thread(lambda: page.as_json(data.overview(report))))

    async def process(self, request: web.Request) -> web.Response:
        id_, window = request.query.get("id"), {request.query.get("since", ""): since_in(request)}

        def take(books: Tracker) -> tuple[Process | None, SiteTable | None]:
            running = (t.tabulated(SiteDetail.ALL) for t in books.targets if t.id == id_)
            return next(running, None) or (_ended(books, id_), None)

        def render(process: Process) -> bytes:
            named = with_task_names(table or SiteTable.of(process), process)
            (process,) = as_allowed(Report(0, (with_function_names(process),))).processes
            return page.as_json(data.details(process, named, window))

        process, table = await self._daemon.inspect(take)
        if not process:
            return _reply(b"null")
        process = await self._daemon.naming.with_symbols(process, _SYMBOL_WAIT_SECONDS)
        return _reply(await asyncio.to_thread(render, process))

    async def site(self, request: web.Request) -> web.Response:
        id_, text = request.query.get("id"), request.query.get("slot", "")
        slot = int(text) if text.isascii() and text.isdigit() and len(text) < 10 else -1

        def take(books: Tracker) -> Process | None:
            running = (t.snapshot(SiteDetail.ALL, only=slot) for t in books.targets if t.id == id_)
            return next(running, None) or _ended(books, id_)

        if process := await self._daemon.inspect(take):
            for site in process.sites:
                if site.slot == slot:
                    return _reply(page.as_json(data.site_details(process, site)))
        return _reply(b"null")
