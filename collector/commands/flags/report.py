"""The flags of `report`."""

import argparse

from collector.base import values
from collector.commands.flags import shared
from collector.views import formats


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
        choices=formats.FORMATS,
        default="text",
    )
    parser.add_argument(
        "--memprof-version",
        type=int,
        choices=formats.MEMPROF_VERSIONS,
        help="memprof-raw's version: 4 for LLVM 19 and later (default), 1 for LLVM 15",
    )
    parser.add_argument(
        "--measure",
        type=str.lower,
        choices=formats.MEASURES,
        help="what folded stacks count (default: live bytes)",
    )
    shared.add_since(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to stdout")
    chosen = parser.add_mutually_exclusive_group()
    shared.add_program(chosen)
    chosen.add_argument("--last-exit", metavar="NAME", help="show the program's last ended process")
    shared.add_process_and_domain(parser)
    parser.add_argument(
        "--top",
        metavar="N",
        type=values.positive,
        help="in text, how many entries each ranking has (default: 3); in any other format, keep "
        "only each process's N largest sites (default: all)",
    )
    parser.add_argument(
        "--by",
        type=str.lower,
        choices=formats.GROUPINGS,
        help="in text, rank each stack by itself (default), or add up the stacks that allocate in "
        "the same function or module",
    )
    parser.add_argument(
        "--frames", metavar="N", type=values.positive, help="frames per stack, in text"
    )
