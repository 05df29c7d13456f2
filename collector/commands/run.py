"""`run`: one command under a private daemon."""

import argparse
import contextlib

from collector.child import Child
from collector.errors import say
from collector.listener import listen, listen_for_control, name_of, url_of
from collector.namespace import Namespace, remove_abandoned_runs
from collector.output import check_writable
from collector.target_environment import (
    START_PAUSED,
    agent_variables,
    callers_environment,
    without_agent,
)


def _environment(space: Namespace, options: argparse.Namespace) -> dict[str, str]:
    environment = without_agent(callers_environment())
    return (
        environment
        | {
            **agent_variables(space, malloc=not options.no_malloc, inherited=environment),
            "ITT_COLLECTOR_MAX_WAIT_MS": "forever",
            "ITT_COLLECTOR_SAMPLE_BYTES": str(options.sample_bytes or 0),
        }
        | ({START_PAUSED: "1"} if options.paused else {})
    )


def main(options: argparse.Namespace) -> int:
    space = Namespace.from_environment().private()
    if options.output is not None:
        check_writable(options.output)
    remove_abandoned_runs()
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(listen(options.listen)) if options.listen else None
        control = stack.enter_context(listen_for_control())
        # This runs after the lock has gone, when no agent makes a new segment any more.
        stack.callback(space.remove_segments)
        stack.enter_context(space.held(url_of(listener) if listener else None, name_of(control)))
        if listener:
            say(f"serving {url_of(listener)}")
        child = Child(options.command, _environment(space, options))

        # Imported only now, so that loading the daemon overlaps with the command's own start.
        from collector.commands.follow import follow

        return follow(child, space, listener, control, options)
