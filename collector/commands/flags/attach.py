"""The flags of `attach`."""

import argparse

from collector.base import values
from collector.commands.flags import detach, shared


def add(parser: argparse.ArgumentParser) -> None:
    detach.add(parser)
    shared.add_sample_bytes(parser, "512K")
    shared.add_no_python(parser)
    parser.add_argument(
        "--for",
        dest="duration",
        metavar="TIME",
        type=values.duration,
        help="with no daemon: watch for this long, detach, and print the summary",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="CAPTURE",
        type=values.file_name,
        help="with --for, save a capture for `report`",
    )
    shared.add_max_memory(parser, "half")
    shared.add_debug_dir(parser)
