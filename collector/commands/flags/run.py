"""The flags of `run`."""

import argparse

from collector.base import values
from collector.commands.flags import shared


def add(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- CMD [ARG...]"
    parser.add_argument(
        "-o",
        "--output",
        metavar="CAPTURE",
        type=values.file_name,
        help="save a capture for `report`",
    )
    shared.add_sample_bytes(parser, "0")
    shared.add_paused(parser)
    shared.add_max_memory(parser, "half")
    parser.add_argument("--no-malloc", action="store_true", help="record ITT calls only")
    shared.add_no_python(parser)
    parser.add_argument(
        "--listen", metavar="ADDR", type=values.address, help="serve HTTP while CMD runs"
    )
    parser.add_argument(
        "--insecure",
        action="store_true",
        help="allow a --listen address other than loopback, which anyone can then read",
    )
    parser.add_argument(
        "--trace", metavar="FILE", type=values.file_name, help="write a timeline for Perfetto"
    )
    parser.add_argument(
        "--linger",
        metavar="SECONDS",
        type=values.seconds,
        default=5.0,
        help="how long to follow processes that outlive CMD (default: 5; `inf` waits for all)",
    )
    shared.add_debug_dir(parser)
    parser.add_argument("command", metavar="CMD", nargs=argparse.REMAINDER, help="what to run")
