"""The checks that every request passes before it reaches a route, and the limits on its reply."""

import asyncio
import contextlib
from collections import defaultdict
from contextvars import ContextVar

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from collector.base.sockets import REPLY_SECONDS
from collector.web.access import Access, answered_hosts, carries_token, is_answered
from collector.web.connections import IDLE_SECONDS, Connection
from collector.web.rates import RateLimiter
from collector.web.viewers import UNRESTRICTED, Viewer, Visit, current_visit, local_viewer

# Needs no token: a liveness probe has none to send, and learns nothing about a target.
_OPEN_ROUTE = "/healthz"
# Making a reply takes a copy of the figures, so each route makes only this many at once.
_CONCURRENT_REPLIES = 4
_NO_TOKEN = (
    "the token is missing or wrong; send the header `Authorization: Bearer TOKEN`. In a browser, "
    "enter it as the password, with any user name, or open http://any:TOKEN@HOST:PORT/\n"
)

# Holds the current request's place among its route's concurrent replies. Closing it frees that.
_reply_slot: ContextVar[contextlib.AsyncExitStack | None] = ContextVar("reply_slot", default=None)


async def release_reply_slot(_: web.Request, __: web.StreamResponse) -> None:
    """Runs when a reply starts to be sent, so that a slow reader holds up no other client."""
    if slot := _reply_slot.get():
        await slot.aclose()


async def count_hidden_processes(_: web.Request, response: web.StreamResponse) -> None:
    """Puts the count in a header too, since folded stacks have no place for it in the body."""
    if (visit := current_visit.get(None)) and visit.hidden_processes:
        response.headers["X-Hidden-Processes"] = str(visit.hidden_processes)


def _challenges(request: web.Request) -> list[tuple[str, str]]:
    """The headers of a 401. "Basic" makes a browser ask its user for the password.

    A request from the dashboard's script does not get that one. The browser would hold the reply
    back while it asks, and the page would conclude that the daemon does not answer.
    """
    is_from_script = request.headers.get("Sec-Fetch-Mode") == "cors"
    schemes = ["Bearer"] if is_from_script else ["Bearer", "Basic"]
    return [(hdrs.WWW_AUTHENTICATE, f'{scheme} realm="itt-collector"') for scheme in schemes]


class Middleware:
    def __init__(self, access: Access, is_loopback: bool) -> None:
        self._token, self._readers = access.token, access.readers
        # Beyond loopback, a daemon without a token has `--insecure`, and serves anyone.
        self._tells_users_apart = is_loopback and not access.token
        # On a network, we cannot know the names that clients have for us unless we are told.
        self._hosts = answered_hosts(access.hosts) if is_loopback or access.hosts else None
        self._rates = RateLimiter()
        self._reply_slots: dict[object, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_CONCURRENT_REPLIES)
        )

    async def _identify(self, request: web.Request, connection: Connection) -> Viewer:
        if request.path == _OPEN_ROUTE and not self._token:
            return Viewer()
        if self._tells_users_apart:
            if connection.viewer is None:
                connection.viewer = await asyncio.to_thread(
                    local_viewer, connection.socket, self._readers
                )
            return connection.viewer
        if not self._token:
            return UNRESTRICTED
        if carries_token(request.headers.get(hdrs.AUTHORIZATION, ""), self._token):
            return UNRESTRICTED._replace(has_token=True)
        return Viewer()

    def _check(self, request: web.Request, viewer: Viewer) -> None:
        # On loopback all clients have one address. Counting by user and route as well keeps one
        # client's flood from costing Prometheus a scrape.
        if not self._rates.admits((request.remote, viewer, request.match_info.route.resource)):
            raise web.HTTPTooManyRequests(text="too many requests\n", headers={"Retry-After": "1"})
        if self._hosts and not is_answered(request.headers.get(hdrs.HOST, ""), self._hosts):
            raise web.HTTPForbidden(text="this host name is not served; see serve --allow-host\n")
        if self._token and not viewer.has_token and request.path != _OPEN_ROUTE:
            raise web.HTTPUnauthorized(text=_NO_TOKEN, headers=_challenges(request))
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise web.HTTPMethodNotAllowed(request.method, (hdrs.METH_GET, hdrs.METH_HEAD))
        if request.body_exists:
            raise web.HTTPRequestEntityTooLarge(0, 0, text="a request must have no body\n")

    async def _reply(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        async with contextlib.AsyncExitStack() as slot:
            _reply_slot.set(slot)
            await slot.enter_async_context(self._reply_slots[request.match_info.route.resource])
            if not request.transport:
                raise web.HTTPRequestTimeout  # the client left while it waited for a slot
            response = await handler(request)
        # Sent here, and not later by aiohttp, so that sending falls within REPLY_SECONDS.
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            await response.write_eof()
        return response

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = request.transport and request.transport.get_protocol()
        if not isinstance(connection, Connection):
            raise web.HTTPRequestTimeout  # the client has already left
        viewer = await self._identify(request, connection)
        current_visit.set(Visit(viewer))
        self._check(request, viewer)
        connection.is_being_served = True
        connection.close_after(REPLY_SECONDS)
        try:
            return await self._reply(request, handler)
        finally:
            connection.is_being_served = False
            connection.close_after(IDLE_SECONDS)
