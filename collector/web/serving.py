"""The HTTP server around the routes."""

import contextlib
import logging
import socket
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from collector.web.routes import Source, routes_of

# How long a client that has stopped reading can hold up a shutdown.
_SHUTDOWN_SECONDS = 0.5


async def _forbid_sniffing(_: web.Request, response: web.StreamResponse) -> None:
    """Or a browser might run the HTML in a target's names."""
    response.headers["X-Content-Type-Options"] = "nosniff"


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A malformed request is the client's affair, and not worth a traceback in our log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


@contextlib.asynccontextmanager
async def serving(source: Source, listener: socket.socket) -> AsyncIterator[None]:
    application = web.Application()
    application.on_response_prepare.append(_forbid_sniffing)
    application.add_routes(routes_of(source))
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
