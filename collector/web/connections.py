"""Accepts HTTP connections, and limits how many are open and how long each may last.

aiohttp cannot do this: it has no limit on their number, and does not see a connection until the
TLS handshake is over.
"""

import asyncio
import contextlib
import socket
import ssl
from collections import Counter
from collections.abc import Callable

from collector.web.viewers import Viewer

MOST_CONNECTIONS = 256
FIRST_REQUEST_SECONDS = 10  # includes the TLS handshake
IDLE_SECONDS = 75
_UNREAD_REPLY_MS = 30_000  # the kernel drops a client that takes no data for this long
_ACCEPT_RETRY_SECONDS = 0.1


class Connection(asyncio.Protocol):
    """One client's connection. It passes all events on to aiohttp, and holds a deadline."""

    def __init__(
        self, client: socket.socket, peer: str, http: asyncio.Protocol, deadline: asyncio.Timeout
    ) -> None:
        self.socket = client
        self.peer = peer  # the client's address
        self.viewer: Viewer | None = None  # set once the kernel has been asked who the client is
        self.is_being_served = False
        self.lost = asyncio.Event()
        self._http, self._deadline = http, deadline

    def close_after(self, seconds: float) -> None:
        """Replaces the deadline at which the connection is closed."""
        if not self.lost.is_set() and not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._http.data_received(data)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self.lost.set()
        self._http.connection_lost(error)


class Connections:
    """The open connections of one listening socket."""

    def __init__(
        self, new_http: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        self._new_http, self._tls = new_http, tls
        self._open: list[Connection] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def _make_room(self) -> None:
        """Closes a connection of the address that has most, so that none can keep others out.

        It takes the oldest one, and prefers one that is not waiting for a reply.
        """
        held = Counter(connection.peer for connection in self._open)
        oldest = max(self._open, key=lambda each: (held[each.peer], not each.is_being_served))
        self._open.remove(oldest)
        oldest.close_after(0)

    async def _serve(self, client: socket.socket, peer: str) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.enter_context(client)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_REPLY_MS)
            async with asyncio.timeout(FIRST_REQUEST_SECONDS) as deadline:
                connection = Connection(client, peer, self._new_http(), deadline)
                if len(self._open) >= MOST_CONNECTIONS:
                    self._make_room()
                self._open.append(connection)
                stack.callback(self._forget, connection)
                transport, _ = await loop.connect_accepted_socket(
                    lambda: connection, client, ssl=self._tls
                )
                stack.callback(transport.abort)
                await connection.lost.wait()

    def _forget(self, connection: Connection) -> None:
        connection.lost.set()
        if connection in self._open:
            self._open.remove(connection)

    async def accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                client, address = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # out of descriptors, most likely
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
                continue
            task = asyncio.create_task(self._serve(client, address[0]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
