"""The flags of `status`."""

import argparse

from collector.commands.flags import shared

# How many ended processes are listed without --all.
RECENTLY_ENDED = 10


def add(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    shared.add_program(parser)
    shared.add_process_and_domain(parser)
    parser.add_argument(
        "--all",
        action="store_true",
        help=f"list all ended processes, not just {RECENTLY_ENDED}",
    )
