"""The flags of `scan`."""

import argparse

from collector.base import values
from collector.commands.flags import shared

_USUAL_MAX_PAUSE = 2.0


def add(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 nothing is lost, 1 something is, 2 bad usage, 4 it cannot tell."
    parser.add_argument("pid", metavar="PID", type=values.pid, help="the process to scan")
    parser.add_argument(
        "--format", type=str.lower, choices=("text", "json", "capture"), default="text"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to stdout")
    parser.add_argument(
        "--suppress",
        metavar="FILE",
        type=values.file_name,
        action="append",
        default=[],
        help="ignore leaks that match this file's rules, such as leak:FUNCTION or leak:CLASS, in "
        "LeakSanitizer's format (repeatable)",
    )
    parser.add_argument(
        "--max-pause",
        metavar="TIME",
        type=values.duration,
        default=_USUAL_MAX_PAUSE,
        help=f"give up rather than stop the process for longer (default: {_USUAL_MAX_PAUSE:g}s)",
    )
    shared.add_top_and_frames(parser, sites=10, frames=8)
