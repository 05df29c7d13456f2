"""Starts a command with the agent in it, in a namespace that no other daemon sees.

The daemon that will watch the command need not be loaded yet: the command's events wait for it in
shared memory.
"""

import argparse
import contextlib
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from collector.base.errors import say
from collector.base.sockets import listen_for_control, name_of
from collector.commands.run import exit_scan
from collector.commands.run.child import Child
from collector.commands.run.exit_scan import ExitScanner
from collector.environment import (
    NO_PYTHON,
    START_PAUSED,
    agent_variables,
    callers_environment,
    jit_variables,
    without_agent,
)
from collector.namespace import Namespace, remove_abandoned_runs

# Makes every program create its segment at its start, and not at its first event. Only `check`
# sets it, and only the agent reads it.
ANNOUNCE = "ITT_COLLECTOR_ANNOUNCE"


class Launch(NamedTuple):
    child: Child
    space: Namespace
    control: socket.socket  # for the daemon to listen on
    scanner: ExitScanner | None


def _environment(space: Namespace, options: argparse.Namespace) -> dict[str, str]:
    environment = without_agent(callers_environment())
    # These are there if we ourselves run under `check`.
    for name in (ANNOUNCE, exit_scan.VARIABLE):
        environment.pop(name, None)
    return (
        jit_variables()
        | environment
        | {
            **agent_variables(space, malloc=not options.no_malloc, inherited=environment),
            "ITT_COLLECTOR_MAX_WAIT_MS": "forever",
            "ITT_COLLECTOR_SAMPLE_BYTES": str(options.sample_bytes or 0),
        }
        | ({START_PAUSED: "1"} if options.paused else {})
        | ({NO_PYTHON: "1"} if options.no_python else {})
    )


@contextlib.contextmanager
def launched(
    options: argparse.Namespace,
    url: str | None = None,
    variables: Mapping[str, str] | None = None,
    is_scanned: Callable[[str], bool] | None = None,
    before_start: Callable[[Namespace], None] = lambda _: None,
) -> Iterator[Launch]:
    """`is_scanned` picks, by their executable's path, the processes to scan when they exit."""
    space = Namespace.from_environment().private()
    remove_abandoned_runs()
    if options.no_malloc or options.sample_bytes or not exit_scan.IS_SUPPORTED:
        is_scanned = None
    with contextlib.ExitStack() as stack:
        control = stack.enter_context(listen_for_control())
        # This runs after the namespace's lock has gone, when no agent makes a new segment any more.
        stack.callback(space.remove_segments)
        stack.enter_context(space.held(url, name_of(control)))
        if url:
            say(f"serving {url}")
        environment = {**_environment(space, options), **(variables or {})}
        before_start(space)
        child = Child(options.command, environment | (exit_scan.variables() if is_scanned else {}))
        yield Launch(child, space, control, ExitScanner(space, is_scanned) if is_scanned else None)
