"""`serve`: the long-running daemon."""

import argparse
import asyncio
import contextlib
import signal
import socket
from collections.abc import Iterator

import uvloop

from collector.base.errors import USAGE_ERROR, Level, UserError, say, suit_the_journal
from collector.base.sockets import is_loopback, listen, listen_for_control, name_of, url_of
from collector.base.user_files import read_token
from collector.daemon.budget import Retention, share_out, usual_memory
from collector.daemon.program_names import ProgramNames
from collector.daemon.supervisor import Supervisor
from collector.environment import restart_unobserved
from collector.namespace import Namespace
from collector.server import Daemon
from collector.settings import configuration
from collector.storage.post_mortems import ExitArchive
from collector.storage.state_folder import default_state_folder
from collector.web.access import Access, tls_context
from collector.web.serving import serving

RETENTION = Retention(processes=256, records=250_000)
# At a stop, how long the daemon waits for symbols before it saves its state.
_LAST_WORK_SECONDS = 2
_LOCK_CHECK_SECONDS = 1
_SHORTEST_SAFE_TOKEN = 16


def _access(options: argparse.Namespace) -> Access:
    if options.tls_key and not options.tls_cert:
        raise UserError("--tls-key needs --tls-cert", USAGE_ERROR)
    return Access(
        tls_context(options.tls_cert, options.tls_key) if options.tls_cert else None,
        read_token(options.token_file) if options.token_file else None,
        tuple(options.allow_host),
        tuple(options.reader),
    )


def _needed_beyond_loopback(options: argparse.Namespace, access: Access) -> str | None:
    """The flags that are still missing before the daemon may serve other machines."""
    guards = {"--tls-cert": access.tls, "--token-file": access.token}
    lacking = " and ".join(flag for flag, guard in guards.items() if not guard)
    return f"{lacking}, or --insecure" if lacking and not options.insecure else None


def _warnings(access: Access) -> Iterator[str]:
    """Warnings about settings that are probably mistakes."""
    yield from configuration.misspelt_variables()
    if access.token and len(access.token) < _SHORTEST_SAFE_TOKEN:
        yield f"the token is short enough to guess; use {_SHORTEST_SAFE_TOKEN} characters or more"


def _open_state(
    options: argparse.Namespace, space: Namespace, warnings: list[str]
) -> ExitArchive | None:
    """A state directory that the user named must work. If the default one does not, as in a
    container with a read-only root, the daemon runs without state and adds a warning."""
    if options.no_state:
        return None
    if options.state_dir:
        return ExitArchive(options.state_dir, options.exits_size, options.exits_age)
    problem = "there is no home folder for state"
    if folder := default_state_folder(space.name):
        try:
            return ExitArchive(str(folder), options.exits_size, options.exits_age)
        except UserError as error:
            problem = str(error)
    warnings.append(f"{problem}, so nothing is kept over a restart; set --state-dir or --no-state")
    return None


async def _stop_if_displaced(space: Namespace, stop: asyncio.Event) -> None:
    while not space.is_displaced():  # noqa: ASYNC110 (there is no event to wait for)
        await asyncio.sleep(_LOCK_CHECK_SECONDS)
    say(f"another daemon has taken the namespace {space.name} over; stopping", Level.WARNING)
    stop.set()


async def _serve(
    daemon: Daemon,
    listener: socket.socket,
    control: socket.socket,
    space: Namespace,
    access: Access,
    warnings: list[str],
) -> None:
    stop, supervisor = asyncio.Event(), Supervisor()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not under_nohup)):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with daemon.running(control), serving(daemon, listener, access):
        url = url_of(listener, has_tls=bool(access.tls))
        greeting = f"serving {url} for the namespace {space.name}"
        # This comes before the warnings, since scripts read the address from the first line.
        say(greeting, Level.INFO)
        for warning in warnings:
            say(warning, Level.WARNING)
        supervisor.tell("READY=1", f"STATUS={greeting}")
        chores = supervisor.feed_watchdog(daemon.is_draining), _stop_if_displaced(space, stop)
        tasks = list(map(asyncio.create_task, chores))
        await stop.wait()
        supervisor.tell("STOPPING=1")
        for task in tasks:
            task.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(daemon.settle(), _LAST_WORK_SECONDS)


def main(flags: argparse.Namespace) -> int:
    suit_the_journal()
    space = Namespace.from_environment()
    restart_unobserved(space)
    options = configuration.gather(flags)
    access = _access(options)
    # Check this before listening: "a daemon already serves" says more than "the port is taken".
    if not (options.take_over and space.may_be_taken_over()):
        space.refuse_second_daemon()
    budget = share_out(options.max_memory or usual_memory(share_of_machine=0.25), RETENTION)
    with contextlib.ExitStack() as stack:
        needed = _needed_beyond_loopback(options, access)
        listener = stack.enter_context(listen(options.listen, needed_beyond_loopback=needed))
        warnings = list(_warnings(access))
        if is_loopback(listener):
            access = access._replace(hosts=(*access.hosts, options.listen.host))
        control = stack.enter_context(listen_for_control())
        url = url_of(listener, has_tls=bool(access.tls))
        stack.enter_context(space.held(url, name_of(control), take_over=options.take_over))
        exits = _open_state(options, space, warnings)
        daemon = Daemon(space, budget, options.debug_dir, exits, ProgramNames(options.owner))
        uvloop.run(_serve(daemon, listener, control, space, access, warnings))
    return 0
