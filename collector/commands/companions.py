"""What `run` does beside collecting, when its flags ask for it."""

import contextlib
import socket
from collections.abc import AsyncIterator

from collector.server import Daemon


@contextlib.asynccontextmanager
async def companions(daemon: Daemon, listener: socket.socket | None) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        if listener:
            from collector.web.serving import serving

            await stack.enter_async_context(serving(daemon, listener))
        yield
