"""Starts and stops the HTTP server, which joins the connections, middleware and routes."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from collector.base.sockets import is_loopback
from collector.server import Daemon
from collector.web.access import Access
from collector.web.connections import Connections
from collector.web.middleware import Middleware, count_hidden_processes, release_reply_slot
from collector.web.routes import routes_of

# How long a client that has stopped reading can hold up a shutdown.
_SHUTDOWN_SECONDS = 0.5
_LONGEST_LINE, _MOST_HEADERS = 8190, 64


async def _forbid_sniffing(_: web.Request, response: web.StreamResponse) -> None:
    """Stops a browser from taking a reply for HTML because a target's name looks like HTML."""
    response.headers["X-Content-Type-Options"] = "nosniff"


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A filter for aiohttp's log, which drops the tracebacks that malformed requests cause."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


@contextlib.asynccontextmanager
async def serving(
    daemon: Daemon, listener: socket.socket, access: Access | None = None
) -> AsyncIterator[None]:
    access = access or Access()
    application = web.Application(
        middlewares=[Middleware(access, is_loopback(listener)).middleware]
    )
    application.on_response_prepare.extend(
        [_forbid_sniffing, count_hidden_processes, release_reply_slot]
    )
    application.add_routes(routes_of(daemon))
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(
        application,
        access_log=None,
        shutdown_timeout=_SHUTDOWN_SECONDS,
        max_line_size=_LONGEST_LINE,
        max_field_size=_LONGEST_LINE,
        max_headers=_MOST_HEADERS,
        auto_decompress=False,
    )
    await runner.setup()
    assert runner.server is not None
    connections = Connections(runner.server, access.tls)
    accepting = asyncio.create_task(connections.accept(listener))
    try:
        yield
    finally:
        accepting.cancel()
        await runner.cleanup()
        await connections.close()
