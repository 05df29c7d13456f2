"""The flags of `status`."""

import argparse

from collector.commands.flags import shared


def add(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    shared.add_program(parser)
    shared.add_process_and_domain(parser)
    parser.add_argument(
        "--all", action="store_true", help="list every ended process, not just the last 10"
    )
