"""`serve`: the long-running daemon."""

import argparse
import asyncio
import contextlib
import signal
import socket

import uvloop

from collector.budget import Retention, share_out, usual_memory
from collector.errors import say
from collector.exits import ExitArchive
from collector.listener import listen, listen_for_control, name_of, url_of
from collector.namespace import Namespace
from collector.server import Daemon
from collector.target_environment import restart_unobserved
from collector.web.serving import serving

RETENTION = Retention(processes=256, records=250_000)
_LAST_WORK_SECONDS = 2


async def _serve(
    daemon: Daemon, listener: socket.socket, control: socket.socket, space: Namespace
) -> None:
    stop = asyncio.Event()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not under_nohup)):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with daemon.running(control), serving(daemon, listener):
        say(f"serving {url_of(listener)} for the namespace {space.name}")
        await stop.wait()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(daemon.settle(), _LAST_WORK_SECONDS)


def main(options: argparse.Namespace) -> int:
    space = Namespace.from_environment()
    restart_unobserved(space)
    # First, so that a second daemon names the first one rather than its taken port.
    space.refuse_second_daemon()
    budget = share_out(options.max_memory or usual_memory(share_of_machine=0.25), RETENTION)
    with (
        listen(options.listen) as listener,
        listen_for_control() as control,
        space.held(url_of(listener), name_of(control)),
    ):
        exits = None
        if options.state_dir:
            exits = ExitArchive(options.state_dir, options.exits_size, options.exits_age)
        daemon = Daemon(space, budget, options.debug_dir, exits)
        uvloop.run(_serve(daemon, listener, control, space))
    return 0
