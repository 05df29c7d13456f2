"""`pause` and `resume`: ask the daemon to stop or restart recording in a running process."""

import argparse

from collector.base.errors import UserError, say
from collector.daemon import control
from collector.namespace import Namespace


def main(options: argparse.Namespace) -> int:
    space, action = Namespace.from_environment(), options.command_name
    daemons = filter(None, (each.daemon() for each in (space, *space.of_runs())))
    names = [str(daemon["control"]) for daemon in daemons if "control" in daemon]
    if not (reply := control.ask(names, action, options.process)):
        raise UserError(
            f"no daemon answers in the namespace {space.name}; try `itt-collector serve`"
        )
    if reply.outcome != control.DONE:
        raise UserError(f"cannot {action} {options.process}: {reply.message}")
    say(f"{action}d {reply.message}")
    return 0
