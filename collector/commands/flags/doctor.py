"""The flags of `doctor`."""

import argparse
import re


def _pid(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,9}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a PID; `pgrep NAME` finds a program's")
    return int(text)


def add(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if it finds a problem."
    parser.add_argument(
        "pid",
        metavar="PID",
        nargs="?",
        type=_pid,
        help="the process to examine (default: the installation and the daemon)",
    )
