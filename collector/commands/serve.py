"""`serve`: the long-running daemon."""

import argparse
import asyncio
import contextlib
import signal
import socket

import uvloop

# Loaded before any target can be waiting for us, not when the daemon first needs it.
import collector.web  # noqa: F401
from collector.errors import say
from collector.exits import ExitArchive
from collector.listener import listen, url_of
from collector.namespace import Namespace
from collector.server import Daemon
from collector.target_environment import restart_unobserved
from collector.tracker import Retention

RETENTION = Retention(processes=256, records=250_000)
_LAST_WORK_SECONDS = 2


async def _serve(daemon: Daemon, listener: socket.socket, space: Namespace) -> None:
    stop = asyncio.Event()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not under_nohup)):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with daemon.running(listener):
        say(f"serving {url_of(listener)} for the namespace {space.name}")
        await stop.wait()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(daemon.settle(), _LAST_WORK_SECONDS)


def main(options: argparse.Namespace) -> int:
    space = Namespace.from_environment()
    restart_unobserved(space)
    # First, so that a second daemon names the first one rather than its taken port.
    space.refuse_second_daemon()
    on_ended = ExitArchive(options.state_dir).add if options.state_dir else None
    with listen(options.listen) as listener, space.held(url_of(listener)):
        daemon = Daemon(space, RETENTION, options.debug_dir, on_ended)
        uvloop.run(_serve(daemon, listener, space))
    return 0
