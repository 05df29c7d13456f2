"""Tells systemd how the daemon is doing, as sd_notify(3) describes. Outside systemd it is idle."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable

from collector.base.errors import RecurringFailure

# Several pings in each watchdog period, so that one late ping does not get the daemon killed.
_PINGS_PER_PERIOD = 4


class Supervisor:
    def __init__(self) -> None:
        # Remove the variable, so that the symbol worker cannot send messages in our name.
        path = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + path[1:] if path.startswith("@") else path
        period = os.environ.get("WATCHDOG_USEC", "")
        is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._watchdog_seconds = int(period) / 1e6 if period.isdecimal() and is_ours else 0

    def tell(self, *assignments: str) -> None:
        if not self._address:
            return
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, kind) as channel:
            channel.sendto("\n".join(assignments).encode(), self._address)

    async def feed_watchdog(self, is_draining: Callable[[], bool]) -> None:
        """Pings systemd's watchdog for as long as the daemon is reading events.

        It runs on the event loop, so that the pings also stop if that loop hangs.
        """
        stall = RecurringFailure()
        while self._watchdog_seconds:
            if is_draining():
                stall.is_over()
                self.tell("WATCHDOG=1")
            else:
                stall.happened("the daemon has stalled; systemd will restart it if this goes on")
            await asyncio.sleep(self._watchdog_seconds / _PINGS_PER_PERIOD)
