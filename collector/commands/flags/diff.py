"""The flags of `diff`."""

import argparse

from collector.base import values
from collector.commands.flags import shared

USUAL_SITES = 5


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="A", type=values.file_name, help="the earlier capture")
    parser.add_argument(
        "after",
        metavar="B",
        nargs="?",
        type=values.file_name,
        help="the later capture, or a daemon's URL (default: the local daemon)",
    )
    parser.add_argument("--format", type=str.lower, choices=("text", "json"), default="text")
    parser.add_argument(
        "--measure",
        type=str.lower,
        choices=("live", "allocated"),
        default="live",
        help="compare unfreed bytes (default), or all that were allocated",
    )
    shared.add_program(parser)
    shared.add_process_and_domain(parser)
    shared.add_top_and_frames(parser, sites=USUAL_SITES, frames=8)
    # JSON has every site unless --top is given.
    parser.set_defaults(top=None)
