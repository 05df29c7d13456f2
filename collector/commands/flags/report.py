"""The flags of `report`."""

import argparse

from collector.base import values
from collector.commands.flags import shared


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        nargs="?",
        type=values.file_name,
        help="a capture, a daemon's URL or a state directory (default: the local daemon)",
    )
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=(
            "text",
            "json",
            "html",
            "capture",
            "pprof",
            "folded",
            "memprof-yaml",
            "memprof-raw",
        ),
        default="text",
    )
    parser.add_argument(
        "--memprof-version",
        type=int,
        choices=(1, 4),
        help="of memprof-raw: 4 for LLVM 19 and later (default), 1 for LLVM 15",
    )
    parser.add_argument(
        "--measure",
        type=str.lower,
        choices=("live", "peak", "allocated", "allocations", "growth"),
        help="what folded stacks count (default: live bytes)",
    )
    shared.add_since(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to stdout")
    chosen = parser.add_mutually_exclusive_group()
    shared.add_program(chosen)
    chosen.add_argument("--last-exit", metavar="NAME", help="show the program's last ended process")
    shared.add_process_and_domain(parser)
    parser.add_argument(
        "--top", metavar="N", type=values.positive, help="sites per ranking, in text"
    )
    parser.add_argument(
        "--frames", metavar="N", type=values.positive, help="frames per stack, in text"
    )
