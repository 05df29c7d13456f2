"""Parses the command line. Each command has a module here, whose `add` declares its flags."""

import argparse
import importlib
from typing import Any, NoReturn

from collector.base.errors import USAGE_ERROR, UserError, suggestion

_PURPOSES = {
    "run": "run a command, and summarise its heap",
    "check": "run a command, and fail if it leaks or grows",
    "scan": "find the lost blocks of a running process",
    "attach": "load the agent into a running process",
    "detach": "undo `attach`",
    "serve": "collect from any number of processes, and serve metrics",
    "env": "print the variables that make a process report to the daemon",
    "report": "show a daemon's figures, or a capture's",
    "top": "watch the heaps live, in the terminal",
    "status": "list the processes that the daemon sees",
    "diff": "show what grew and shrank between two captures",
    "doctor": "say why a process is not seen, and how to fix that",
    "pause": "stop recording a running process's allocations and spans",
    "resume": "record a paused process again",
    "install-service": "install the daemon as a systemd service, or remove it",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)", USAGE_ERROR)


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"itt-collector {version('itt-collector')}")
        parser.exit()


def module_name(command: str) -> str:
    """The name of a command's module: `install-service` has `install_service`."""
    return command.replace("-", "_")


def parse(arguments: list[str]) -> argparse.Namespace:
    """Returns the options, with the chosen command in `command_name`. Raises UserError."""
    parser = _Parser(
        prog="itt-collector",
        description="Shows what a native program's heap holds, and where it was allocated.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version")
    commands = parser.add_subparsers(dest="command_name", metavar="COMMAND")
    # Only the chosen command's module is imported, which keeps the start-up short.
    named = next((word for word in arguments if word in _PURPOSES), None)
    for name, purpose in _PURPOSES.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        if name == named:
            importlib.import_module(f"{__name__}.{module_name(name)}").add(command)
    options, unknown = parser.parse_known_args(arguments)
    command = commands.choices.get(options.command_name, parser)
    if unknown:
        hint = suggestion(unknown[0].partition("=")[0], command._option_string_actions)
        command.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    if command is parser:
        parser.error(f"name a command: {', '.join(commands.choices)}")
    # `run` and `check` take a command line to run, and argparse leaves the "--" in front of it.
    if "command" in options:
        options.command = options.command[options.command[:1] == ["--"] :]
        if not any(options.command[:1]):
            command.error(f"name a command to run, as in `{command.prog} -- ls -l`")
    return options
