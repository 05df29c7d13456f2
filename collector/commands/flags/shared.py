"""Flags that several commands have."""

import argparse

from collector.base import values
from collector.base.times import AFTER_WARM_UP


def add_sample_bytes(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--sample-bytes",
        metavar="SIZE",
        type=values.sample_bytes,
        help="record about one allocation for each SIZE bytes allocated; 0 records them all "
        f"(default: {default})",
    )


def add_max_memory(parser: argparse.ArgumentParser, share: str) -> None:
    parser.add_argument(
        "--max-memory",
        metavar="SIZE",
        type=values.memory,
        help="the most memory that the collector itself may use "
        f"(default: {share} of the machine's memory, less in a cgroup)",
    )


def add_paused(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--paused", action="store_true", help="start paused, until `itt-collector resume`"
    )


def add_no_python(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-python", action="store_true", help="leave out Python's frames and small objects"
    )


def add_debug_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--debug-dir",
        metavar="DIR",
        type=values.folder,
        action="append",
        default=[],
        help="look for separate debug files here, before /usr/lib/debug (repeatable)",
    )


def add_program(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--program", metavar="NAME", help="show only this program or executable")


def add_process_and_domain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--process",
        metavar="PID",
        type=values.process,
        help="show only the process with this PID, or with this `id` in a JSON report",
    )
    parser.add_argument(
        "--domain", metavar="NAME", help="show only the heap of this name, such as malloc"
    )


def add_top_and_frames(parser: argparse.ArgumentParser, sites: int, frames: int) -> None:
    for flag, default, what in (
        ("--top", sites, "sites"),
        ("--frames", frames, "frames per stack"),
    ):
        parser.add_argument(
            flag,
            metavar="N",
            type=values.positive,
            default=default,
            help=f"how many {what} to show (default: {default})",
        )


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        nargs="?",
        type=values.file_name,
        help="a daemon's URL or a capture (default: the local daemon)",
    )


def add_since(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--since",
        metavar="TIME",
        type=values.since,
        default=AFTER_WARM_UP,
        help="measure growth from this long ago (such as 1h), or from this date",
    )
