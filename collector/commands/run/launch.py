"""Starts a command in a private namespace, before the daemon that will watch it is loaded."""

import argparse
import contextlib
import socket
from collections.abc import Iterator, Mapping

from collector.base.errors import say
from collector.base.sockets import listen_for_control, name_of
from collector.commands.run.child import Child
from collector.environment import START_PAUSED, agent_variables, callers_environment, without_agent
from collector.namespace import Namespace, remove_abandoned_runs

# Gives every program a segment from its start. It is between `check` and the agent only.
ANNOUNCE = "ITT_COLLECTOR_ANNOUNCE"


def _environment(space: Namespace, options: argparse.Namespace) -> dict[str, str]:
    environment = without_agent(callers_environment())
    environment.pop(ANNOUNCE, None)
    return (
        environment
        | {
            **agent_variables(space, malloc=not options.no_malloc, inherited=environment),
            "ITT_COLLECTOR_MAX_WAIT_MS": "forever",
            "ITT_COLLECTOR_SAMPLE_BYTES": str(options.sample_bytes or 0),
        }
        | ({START_PAUSED: "1"} if options.paused else {})
    )


@contextlib.contextmanager
def launched(
    options: argparse.Namespace, url: str | None = None, variables: Mapping[str, str] | None = None
) -> Iterator[tuple[Child, Namespace, socket.socket]]:
    """Yields the command, its namespace and the daemon's control socket."""
    space = Namespace.from_environment().private()
    remove_abandoned_runs()
    with contextlib.ExitStack() as stack:
        control = stack.enter_context(listen_for_control())
        # This runs after the lock has gone, when no agent makes a new segment any more.
        stack.callback(space.remove_segments)
        stack.enter_context(space.held(url, name_of(control)))
        if url:
            say(f"serving {url}")
        environment = {**_environment(space, options), **(variables or {})}
        yield Child(options.command, environment), space, control
