"""What `run` does beside collecting, when its flags ask for it."""

import contextlib
import socket
from collections.abc import AsyncIterator

from collector.commands.run.timeline.file import TraceFile
from collector.commands.run.timeline.spool import Spool
from collector.commands.run.timeline.streaming import streaming
from collector.server import Daemon


class SideTasks:
    def __init__(self, listener: socket.socket | None, trace: TraceFile | None) -> None:
        """Before the daemon starts, so that the spool gets every event."""
        self._listener = listener
        self._trace = (Spool(trace.name), trace) if trace else None

    def hurry(self) -> None:
        if self._trace:
            self._trace[1].is_hurried = True

    @contextlib.asynccontextmanager
    async def beside(self, daemon: Daemon) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            if self._trace:
                await stack.enter_async_context(streaming(daemon, *self._trace))
            if self._listener:
                from collector.web.serving import serving

                await stack.enter_async_context(serving(daemon, self._listener))
            yield
