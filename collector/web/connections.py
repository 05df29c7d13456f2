"""Accepts connections, and bounds their number and their time.

aiohttp has no limit on their number, and does not see one until its TLS handshake is over.
"""

import asyncio
import contextlib
import socket
import ssl
from collections import Counter
from collections.abc import Callable

MOST_CONNECTIONS = 256
FIRST_REQUEST_SECONDS = 10  # with the handshake
IDLE_SECONDS = 75
# A report may first have to read the symbols of a large program.
REPLY_SECONDS = 600
_UNREAD_REPLY_MS = 30_000
_SHORTAGE_SECONDS = 0.1


class Connection(asyncio.Protocol):
    """Stands between a transport and the HTTP protocol, and ends the two when time is up."""

    def __init__(self, peer: str, http: asyncio.Protocol, deadline: asyncio.Timeout) -> None:
        self.peer = peer
        self.is_being_served = False
        self.lost = asyncio.Event()
        self._http, self._deadline = http, deadline

    def allow(self, seconds: float) -> None:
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
    def __init__(
        self, new_http: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        self._new_http, self._tls = new_http, tls
        self._open: list[Connection] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def _make_room(self) -> None:
        """Whoever holds most gives one up, so that nobody can keep the others out."""
        held = Counter(connection.peer for connection in self._open)
        oldest = max(self._open, key=lambda each: (held[each.peer], not each.is_being_served))
        self._open.remove(oldest)
        oldest.allow(0)

    async def _converse(self, client: socket.socket, peer: str) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.enter_context(client)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_REPLY_MS)
            async with asyncio.timeout(FIRST_REQUEST_SECONDS) as deadline:
                connection = Connection(peer, self._new_http(), deadline)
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
                await asyncio.sleep(_SHORTAGE_SECONDS)
                continue
            task = asyncio.create_task(self._converse(client, address[0]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
