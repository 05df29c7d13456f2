"""The flags of `top`."""

import argparse

from collector.base import values
from collector.commands.flags import shared

_SHORTEST_INTERVAL = 0.1  # seconds


def _interval(text: str) -> float:
    if (seconds := values.duration(text)) < _SHORTEST_INTERVAL:
        raise argparse.ArgumentTypeError(f"{text!r} is below the least, {_SHORTEST_INTERVAL}s")
    return seconds


def add(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    shared.add_program(parser)
    shared.add_process_and_domain(parser)
    shared.add_since(parser)
    parser.add_argument(
        "--interval",
        metavar="TIME",
        type=_interval,
        default=1.0,
        help="the time between refreshes (default: 1s)",
    )
