"""Every command's flags."""

import argparse
import math
import re
from pathlib import Path
from typing import Any, NoReturn

from collector.budget import LEAST_MEMORY
from collector.errors import UserError
from collector.listener import DEFAULT_ADDRESS, Address

USAGE_ERROR = 2
_LARGEST_SIZE = 1 << 50
_LARGEST_SAMPLE_BYTES = 1 << 30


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


def _address(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _size(text: str) -> int:
    size = re.fullmatch(r"([0-9]{1,13}(?:\.[0-9]+)?) ?(?:([kmgt])i?)?b?", text.strip().lower())
    if not size:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 4096, 512K or 1.5G")
    return min(math.ceil(float(size[1]) * 1024 ** " kmgt".index(size[2] or " ")), _LARGEST_SIZE)


def _sample_bytes(text: str) -> int:
    if (size := _size(text)) > _LARGEST_SAMPLE_BYTES:
        raise argparse.ArgumentTypeError(f"{text!r} is above the largest interval, 1G")
    return size


def _memory(text: str) -> int:
    if (size := _size(text)) < LEAST_MEMORY:
        raise argparse.ArgumentTypeError(f"{text!r} is below the least, {LEAST_MEMORY >> 20}M")
    return size


def _duration(text: str) -> float:
    time = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd]?)", text.strip().lower())
    if not time:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time, such as 90s, 15m, 12h or 30d")
    return float(time[1]) * {"m": 60, "h": 3600, "d": 86400}.get(time[2], 1)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+|inf", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def _positive(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _process(text: str) -> str:
    if not (process := re.fullmatch(r"0*([0-9]{1,10}(-[0-9a-f]{1,32})?)", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a PID nor an id such as 41-9f3a02c7")
    return process[1]


def _file_name(text: str) -> str:
    if text in ("", "-"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a file name")
    return text


def _folder(text: str) -> str:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a directory")
    return str(Path(text).absolute())


def _add_sample_bytes(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--sample-bytes",
        metavar="SIZE",
        type=_sample_bytes,
        help=f"sample once in this many bytes; 0 records every allocation (default: {default})",
    )


def _add_max_memory(parser: argparse.ArgumentParser, share: str) -> None:
    parser.add_argument(
        "--max-memory",
        metavar="SIZE",
        type=_memory,
        help=f"the daemon's limit (default: {share} of the machine's, or less in a cgroup)",
    )


def _add_paused(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--paused", action="store_true", help="record no allocation until a resume")


def _add_debug_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debug-dir",
        metavar="DIR",
        type=_folder,
        action="append",
        default=[],
        help="look for separate debug files here, before /usr/lib/debug (repeatable)",
    )


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- CMD [ARG...]"
    parser.add_argument(
        "-o", "--output", metavar="CAPTURE", type=_file_name, help="save a capture for `report`"
    )
    _add_sample_bytes(parser, "0")
    _add_paused(parser)
    _add_max_memory(parser, "half")
    parser.add_argument("--no-malloc", action="store_true", help="record ITT calls only")
    parser.add_argument("--listen", metavar="ADDR", type=_address, help="serve HTTP meanwhile")
    parser.add_argument(
        "--linger",
        metavar="SECONDS",
        type=_seconds,
        default=5.0,
        help="how long to follow processes that outlive CMD (default: 5; `inf` for all along)",
    )
    _add_debug_dir(parser)
    parser.add_argument("command", metavar="CMD", nargs=argparse.REMAINDER, help="what to run")


def _add_serve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        metavar="ADDR",
        type=_address,
        default=DEFAULT_ADDRESS,
        help=f"where to serve HTTP (default: {DEFAULT_ADDRESS})",
    )
    parser.add_argument(
        "--state-dir",
        metavar="DIR",
        help="keep the figures over a restart, and captures of ended processes, here",
    )
    parser.add_argument(
        "--exits-size",
        metavar="SIZE",
        type=_size,
        default="256M",
        help="keep this much of those captures (default: 256M)",
    )
    parser.add_argument(
        "--exits-age",
        metavar="TIME",
        type=_duration,
        default="30d",
        help="keep them for this long (default: 30d)",
    )
    _add_max_memory(parser, "a quarter")
    _add_debug_dir(parser)


def _add_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--malloc", action="store_true", help="also record malloc and new")
    _add_sample_bytes(parser, "512K with --malloc, otherwise 0")
    _add_paused(parser)
    parser.add_argument(
        "--memprof-library",
        action="store_true",
        help="print instead the library to link after compiling with -fmemory-profile",
    )


def _add_switch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("process", metavar="PID", type=_process, help="a PID, or a process's id")


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        nargs="?",
        type=_file_name,
        help="a capture, a daemon's URL or a state directory (default: the local daemon)",
    )
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("text", "json", "memprof-yaml", "memprof-raw"),
        default="text",
    )
    parser.add_argument(
        "--memprof-version",
        type=int,
        choices=(1, 4),
        default=4,
        help="of memprof-raw: 4 for LLVM 19 and later (default), 1 for LLVM 15",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to stdout")
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--program", metavar="NAME", help="show only this program")
    chosen.add_argument("--last-exit", metavar="NAME", help="show the program's last ended process")
    parser.add_argument("--top", metavar="N", type=_positive, help="sites per ranking, in text")
    parser.add_argument("--frames", metavar="N", type=_positive, help="frames per stack, in text")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="itt-collector",
        description="Shows what a native program's heap holds, and where it was allocated.",
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version")
    commands = parser.add_subparsers(dest="command_name", metavar="COMMAND")
    for name, add_flags, purpose in (
        ("run", _add_run, "run a command, and summarise its heap"),
        ("serve", _add_serve, "collect from any number of processes, and serve metrics"),
        ("env", _add_env, "print the variables that make a process report to the daemon"),
        ("report", _add_report, "show a daemon's figures, or a capture's"),
        ("pause", _add_switch, "stop recording a running process's allocations"),
        ("resume", _add_switch, "record a paused process's allocations again"),
    ):
        add_flags(commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}."))
    options, unknown = parser.parse_known_args(arguments)
    command = commands.choices.get(options.command_name, parser)
    if unknown:
        command.error(f"unrecognized arguments: {' '.join(unknown)}")
    if command is parser:
        parser.error(f"name a command: {', '.join(commands.choices)}")
    if options.command_name == "run":
        options.command = options.command[options.command[:1] == ["--"] :]
        if not any(options.command[:1]):
            command.error("name a command to run, as in `itt-collector run -- ls -l`")
    return options
