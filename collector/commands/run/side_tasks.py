"""What `run` does beside collecting, if it is asked to: serving HTTP and writing a timeline."""

import contextlib
import socket
from collections.abc import AsyncIterator

from collector.commands.run.timeline.file import TraceFile
from collector.commands.run.timeline.spool import Spool
from collector.commands.run.timeline.streaming import streaming
from collector.server import Daemon


class SideTasks:
    def __init__(self, listener: socket.socket | None, trace: TraceFile | None) -> None:
        """Must be made before the daemon starts, or the timeline would miss the first events."""
        self._listener = listener
        self._trace = (Spool(trace.name), trace) if trace else None

    def hurry(self) -> None:
        """Ends the timeline where it is, instead of writing the events that still wait."""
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
