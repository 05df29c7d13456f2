"""The flags of `env`."""

import argparse

from collector.commands.flags import shared


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--malloc", action="store_true", help="also record malloc and new")
    shared.add_sample_bytes(parser, "512K with --malloc, otherwise 0")
    shared.add_paused(parser)
    parser.add_argument(
        "--memprof-library",
        action="store_true",
        help="print instead the library to link after compiling with -fmemory-profile",
    )
