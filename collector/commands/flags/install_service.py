"""The flags of `install-service`."""

import argparse
import re

from collector.base import values
from collector.commands.flags import shared
from collector.layout import USUAL_SAMPLE_BYTES


def _service(text: str) -> str:
    name = text.removesuffix(".service")
    is_other_kind = name == text and re.search(r"\.(socket|timer|target|mount|slice|scope)$", name)
    if is_other_kind or not re.fullmatch(r"(?![.@])[A-Za-z0-9:_.\\@-]{1,240}", name):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a service, such as nginx")
    if name == "itt-collector":
        raise argparse.ArgumentTypeError("the daemon does not collect itself")
    return f"{name}.service"


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        metavar="SERVICE",
        type=_service,
        action="append",
        default=[],
        help="also observe this service, from its next start (repeatable)",
    )
    parser.add_argument(
        "--no-malloc",
        action="store_true",
        help="record only the ITT calls of the --target services",
    )
    usual = values.size_as_typed(USUAL_SAMPLE_BYTES)
    shared.add_sample_bytes(parser, f"{usual}, or 0 with --no-malloc")
    parser.add_argument(
        "--remove",
        action="store_true",
        help="uninstall; with --target, only stop observing those services from their next start",
    )
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
    parser.add_argument(
        "--root",
        metavar="DIR",
        type=values.folder,
        default="/",
        help="write the files under this folder and start nothing, to build a system image",
    )
