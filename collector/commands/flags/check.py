"""The flags of `check`."""

import argparse

from collector.base import values
from collector.commands.flags import shared


def add(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- CMD [ARG...]"
    parser.epilog = (
        "Exit status: 0 within the limits, 1 over a limit, 2 bad usage, 3 CMD failed, "
        "4 inconclusive, 70 an error of our own."
    )
    parser.set_defaults(sample_bytes=0, paused=False)
    parser.add_argument(
        "--max-leaked",
        metavar="SIZE",
        type=values.size,
        help="the most memory that may be lost at exit, with no pointer leading to it "
        "(default: 0, unless another limit is given)",
    )
    parser.add_argument(
        "--max-unfreed",
        metavar="SIZE",
        type=values.size,
        help="the most memory that may be unfreed at exit, whether lost or still reachable",
    )
    parser.add_argument(
        "--max-growth",
        metavar="SIZE",
        type=values.size,
        help="the most that the heap may grow after the warm-up",
    )
    parser.add_argument(
        "--warmup",
        metavar="TIME",
        type=values.duration,
        default=0.0,
        help="ignore what each process allocates for this long after its start",
    )
    parser.add_argument(
        "--suppress",
        metavar="FILE",
        type=values.file_name,
        action="append",
        default=[],
        help="ignore leaks that match this file's rules, such as leak:FUNCTION, in "
        "LeakSanitizer's format (repeatable)",
    )
    parser.add_argument(
        "--write-suppressions",
        metavar="FILE",
        type=values.file_name,
        help="write a file for --suppress that accepts this run's leaks",
    )
    parser.add_argument(
        "--program",
        metavar="NAME",
        action="append",
        default=[],
        help="check this program (repeatable; default: all but shells and system tools)",
    )
    parser.add_argument(
        "--json", metavar="FILE", type=values.file_name, help="write the result as JSON"
    )
    parser.add_argument(
        "--junit", metavar="FILE", type=values.file_name, help="write the result as JUnit XML"
    )
    parser.add_argument(
        "-o", "--output", metavar="CAPTURE", type=values.file_name, help="save a capture too"
    )
    shared.add_top_and_frames(parser, sites=10, frames=12)
    parser.add_argument(
        "--no-malloc", action="store_true", help="check only the heaps that have ITT annotations"
    )
    shared.add_no_python(parser)
    parser.add_argument(
        "--linger",
        metavar="SECONDS",
        type=values.seconds,
        default=5.0,
        help="how long to wait for processes that outlive CMD (default: 5)",
    )
    shared.add_max_memory(parser, "half")
    shared.add_debug_dir(parser)
    parser.add_argument("command", metavar="CMD", nargs=argparse.REMAINDER, help="what to check")
