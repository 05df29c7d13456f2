"""The flags of `env`."""

import argparse

from collector.base import values
from collector.commands.flags import shared
from collector.layout import USUAL_SAMPLE_BYTES


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--malloc", action="store_true", help="also record malloc and new")
    parser.add_argument(
        "--jit", action="store_true", help="also name generated code from Intel's JIT API"
    )
    usual = values.size_as_typed(USUAL_SAMPLE_BYTES)
    shared.add_sample_bytes(parser, f"{usual} with --malloc, otherwise 0")
    shared.add_paused(parser)
    shared.add_no_python(parser)
    parser.add_argument(
        "--memprof-library",
        action="store_true",
        help="print only the library to link with code that is compiled with -fmemory-profile",
    )
