"""The control socket, over which `pause`, `resume` and `scan` reach a daemon.

It is an abstract Unix socket with a random name, which the daemon gives in its lock file. The
kernel tells the daemon who is asking. A connection carries one request and one reply, each a
msgpack array. Either may be followed by a body of bytes. A client sends its body only after the
daemon has asked for it, so that someone who is not entitled cannot make the daemon hold one.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import NamedTuple

from msgspec import DecodeError, msgpack

from collector.base.peers import peer_user

VERSION = 1
SWITCHES = ("pause", "resume")
# For `scan`. daemon/scans.py describes them.
LIST_BLOCKS, LOOK_UP_BLOCKS, GET_REPORT, KEEP_SCAN = "blocks", "look_up", "report", "scan"
ACTIONS = (*SWITCHES, LIST_BLOCKS, LOOK_UP_BLOCKS, GET_REPORT, KEEP_SCAN)
LONGEST_BODY = 16 << 20  # of a request
DONE, UNKNOWN, REFUSED = "done", "unknown", "refused"

_LONGEST_MESSAGE = 4096
_REQUEST_SECONDS, REPLY_SECONDS = 2, 30
_SEND_BODY = b"\0"  # no msgpack array starts with this


class Request(NamedTuple):
    version: int
    action: str
    process: str  # a PID, or a process's id
    body_bytes: int = 0


class Reply(NamedTuple):
    version: int
    outcome: str
    message: str
    body: bytes = b""


# Gets the request, the asking user's id, and a function that receives the request's body.
Handler = Callable[[Request, int | None, Callable[[], Awaitable[bytes]]], Awaitable[Reply]]


def reply(outcome: str, message: str, body: bytes = b"") -> Reply:
    return Reply(VERSION, outcome, message, body)


def _encode(message: Request | Reply) -> bytes:
    """Without a body, a message has the three fields that the first release reads."""
    return msgpack.encode(message if message[-1] else message[:-1])


async def _answer(
    handle: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> Reply:
    async def receive_body() -> bytes:
        writer.write(_SEND_BODY)
        return await asyncio.wait_for(reader.readexactly(request.body_bytes), REPLY_SECONDS)

    try:
        message = await asyncio.wait_for(reader.read(_LONGEST_MESSAGE), _REQUEST_SECONDS)
        request = msgpack.decode(message, type=Request)
    except (DecodeError, UnicodeError, TimeoutError):
        return reply(REFUSED, "the request is malformed")
    if request.version != VERSION or request.action not in ACTIONS:
        return reply(REFUSED, "the daemon is of an older release; restart it")
    if not 0 <= request.body_bytes <= LONGEST_BODY:
        return reply(REFUSED, "the request is too long")
    return await handle(request, peer_user(writer.get_extra_info("socket")), receive_body)


@contextlib.asynccontextmanager
async def serving(handle: Handler, listener: socket.socket) -> AsyncIterator[None]:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            try:
                writer.write(_encode(await _answer(handle, reader, writer)))
                writer.close()
                await asyncio.wait_for(writer.wait_closed(), REPLY_SECONDS)
            finally:
                writer.transport.abort()  # frees a reply that the client has not read

    with contextlib.closing(await asyncio.start_unix_server(converse, sock=listener.dup())):
        yield


def ask(
    names: Iterable[str],
    action: str,
    process: str,
    body: bytes = b"",
    timeout: float = REPLY_SECONDS,
) -> Reply | None:
    """Asks each daemon until one knows the process. None if none answered."""
    answer = None
    for name in names:
        with (
            contextlib.suppress(OSError, DecodeError, UnicodeError),
            socket.socket(socket.AF_UNIX) as daemon,
            daemon.makefile("rb") as received,
        ):
            daemon.settimeout(timeout)
            daemon.connect(f"\0{name}")
            daemon.sendall(_encode(Request(VERSION, action, process, len(body))))
            if received.peek(1).startswith(_SEND_BODY):
                received.read(1)
                daemon.sendall(body)
            answer = msgpack.decode(received.read(), type=Reply)
            if answer.outcome != UNKNOWN:
                break
    return answer
