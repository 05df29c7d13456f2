"""The flags of `serve`."""

import argparse

from collector.commands.flags import shared, values
from collector.listener import DEFAULT_ADDRESS


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        metavar="ADDR",
        type=values.address,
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
        type=values.size,
        default="256M",
        help="keep this much of those captures (default: 256M)",
    )
    parser.add_argument(
        "--exits-age",
        metavar="TIME",
        type=values.duration,
        default="30d",
        help="keep them for this long (default: 30d)",
    )
    shared.add_max_memory(parser, "a quarter")
    shared.add_debug_dir(parser)
