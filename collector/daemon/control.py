"""The control socket, over which `pause` and `resume` reach a daemon.

It is an abstract Unix socket with a random name, which the daemon gives in its lock file. The
kernel tells the daemon who is asking. A request is the msgpack array [VERSION, action, process],
and the reply [VERSION, outcome, message].
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import NamedTuple

from msgspec import DecodeError, msgpack

VERSION = 1
ACTIONS = ("pause", "resume")
DONE, UNKNOWN, REFUSED = "done", "unknown", "refused"

_LONGEST_MESSAGE = 4096
_REQUEST_SECONDS, _REPLY_SECONDS = 2, 30
_CREDENTIALS = struct.Struct("iII")  # pid, user and group


class Request(NamedTuple):
    version: int
    action: str
    process: str  # a PID, or a process's id


class Reply(NamedTuple):
    version: int
    outcome: str
    message: str


# Gets the request, and the asking user's id.
Handler = Callable[[Request, int], Awaitable[Reply]]


def reply(outcome: str, message: str) -> Reply:
    return Reply(VERSION, outcome, message)


async def _answer(handle: Handler, reader: asyncio.StreamReader, peer: socket.socket) -> Reply:
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    try:
        message = await asyncio.wait_for(reader.read(_LONGEST_MESSAGE), _REQUEST_SECONDS)
        request = msgpack.decode(message, type=Request)
    except (DecodeError, UnicodeError, TimeoutError):
        return reply(REFUSED, "the request is malformed")
    if request.version != VERSION or request.action not in ACTIONS:
        return reply(REFUSED, "the daemon is of an older release; restart it")
    return await handle(request, _CREDENTIALS.unpack(credentials)[1])


@contextlib.asynccontextmanager
async def serving(handle: Handler, listener: socket.socket) -> AsyncIterator[None]:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            writer.write(
                msgpack.encode(await _answer(handle, reader, writer.get_extra_info("socket")))
            )

    with contextlib.closing(await asyncio.start_unix_server(converse, sock=listener.dup())):
        yield


def ask(names: Iterable[str], action: str, process: str) -> Reply | None:
    """Asks each daemon until one knows the process. None if none answered."""
    answer = None
    for name in names:
        with (
            contextlib.suppress(OSError, DecodeError, UnicodeError),
            socket.socket(socket.AF_UNIX) as daemon,
        ):
            daemon.settimeout(_REPLY_SECONDS)
            daemon.connect(f"\0{name}")
            daemon.sendall(msgpack.encode(Request(VERSION, action, process)))
            answer = msgpack.decode(daemon.recv(_LONGEST_MESSAGE), type=Reply)
            if answer.outcome != UNKNOWN:
                break
    return answer
