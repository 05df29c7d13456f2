"""The flags of `pause`."""

import argparse

from collector.base import values


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "process",
        metavar="PID",
        type=values.process,
        help="a PID, or the `id` that a JSON report gives",
    )
