"""The flags of `doctor`."""

import argparse

from collector.base import values


def add(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if it finds a problem."
    parser.add_argument(
        "pid",
        metavar="PID",
        nargs="?",
        type=values.pid,
        help="the process to examine (default: the installation and the daemon)",
    )
