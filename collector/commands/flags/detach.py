"""The flags of `detach`, which `attach` has too."""

import argparse

from collector.base import values


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", metavar="PID", type=values.pid, help="the running process")
    parser.add_argument(
        "--trust-seccomp",
        action="store_true",
        help="go on under a seccomp filter that cannot be read, if you know that it never kills",
    )
