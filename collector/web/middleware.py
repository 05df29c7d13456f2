"""What every request passes before it reaches a route."""

import asyncio
import contextlib
from collections import defaultdict
from contextvars import ContextVar

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from collector.model import Report, without_addresses
from collector.web.access import Access, answered_hosts, carries_token, is_answered
from collector.web.connections import IDLE_SECONDS, REPLY_SECONDS, Connection
from collector.web.rates import Rates

# A probe has no secret to send, and learns nothing about a target.
_OPEN_ROUTE = "/healthz"
# Of one route. Each holds a copy of the figures while it is made.
_REPLIES_IN_THE_MAKING = 4
_CHALLENGES = [
    ("WWW-Authenticate", 'Bearer realm="itt-collector"'),
    ("WWW-Authenticate", 'Basic realm="itt-collector"'),
]

# Both are of the request that the current task handles.
has_token: ContextVar[bool] = ContextVar("has_token", default=False)
_turn: ContextVar[contextlib.AsyncExitStack | None] = ContextVar("turn", default=None)


async def end_turn(_: web.Request, __: web.StreamResponse) -> None:
    """Once a reply starts, since a client that reads slowly must not hold up the others."""
    if turn := _turn.get():
        await turn.aclose()


class Middleware:
    def __init__(self, access: Access, is_loopback: bool) -> None:
        self._token = access.token
        # On a network, we cannot know the names that clients have for us unless we are told.
        self._hosts = answered_hosts(access.hosts) if is_loopback or access.hosts else None
        self._rates = Rates()
        self._turns: dict[object, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_REPLIES_IN_THE_MAKING)
        )

    def _check(self, request: web.Request) -> None:
        authorization = request.headers.get(hdrs.AUTHORIZATION, "")
        has_token.set(bool(self._token and carries_token(authorization, self._token)))
        # On loopback all clients have one address, and a flood must not cost Prometheus a scrape.
        client = request.remote, request.match_info.route.resource, has_token.get()
        if not self._rates.admits(client):
            raise web.HTTPTooManyRequests(text="too many requests\n", headers={"Retry-After": "1"})
        if self._hosts and not is_answered(request.headers.get(hdrs.HOST, ""), self._hosts):
            raise web.HTTPForbidden(text="this host name is not served; see serve --allow-host\n")
        if self._token and not has_token.get() and request.path != _OPEN_ROUTE:
            raise web.HTTPUnauthorized(text="the token is missing or wrong\n", headers=_CHALLENGES)
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise web.HTTPMethodNotAllowed(request.method, (hdrs.METH_GET, hdrs.METH_HEAD))
        if request.body_exists:
            raise web.HTTPRequestEntityTooLarge(0, 0, text="a request must have no body\n")

    async def _reply(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        async with contextlib.AsyncExitStack() as turn:
            _turn.set(turn)
            await turn.enter_async_context(self._turns[request.match_info.route.resource])
            if not request.transport:
                raise web.HTTPRequestTimeout  # nobody waits for it any more
            response = await handler(request)
        # Here, so that sending it counts as part of the reply's time.
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            await response.write_eof()
        return response

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._check(request)
        connection = request.transport and request.transport.get_protocol()
        if not isinstance(connection, Connection):
            raise web.HTTPRequestTimeout
        connection.is_being_served = True
        connection.allow(REPLY_SECONDS)
        try:
            return await self._reply(request, handler)
        finally:
            connection.is_being_served = False
            connection.allow(IDLE_SECONDS)


def as_allowed(report: Report) -> Report:
    return report if has_token.get() else without_addresses(report)
