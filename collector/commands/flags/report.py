"""The flags of `report`."""

import argparse

from collector.commands.flags import values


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
        choices=("text", "json", "memprof-yaml", "memprof-raw"),
        default="text",
    )
    parser.add_argument(
        "--memprof-version",
        type=int,
        choices=(1, 4),
        default=4,
        help="of memprof-raw: 4 for LLVM 19 and later (default), 1 for LLVM 15",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to stdout")
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--program", metavar="NAME", help="show only this program")
    chosen.add_argument("--last-exit", metavar="NAME", help="show the program's last ended process")
    parser.add_argument(
        "--top", metavar="N", type=values.positive, help="sites per ranking, in text"
    )
    parser.add_argument(
        "--frames", metavar="N", type=values.positive, help="frames per stack, in text"
    )
