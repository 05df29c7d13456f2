"""Builds stacks/orders.cc with each kind of debug information, and knows its right frames."""

import shutil
from pathlib import Path

from collector.base.elf import Elf
from support.builder import PROGRAMS
from support.cache import cached_folder, contents_digest
from support.outside import output_of, require
from support.product import one, pick

_SOURCES = [PROGRAMS / "stacks" / name for name in ("orders.cc", "stock.cc", "orders.h")]


def _line_marked(file, word):
    lines = (PROGRAMS / "stacks" / file).read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if line.endswith(f"// {word}"))


RIGHT_FRAMES = [
    ("shop::reserve(int)", _line_marked("orders.h", "reserve")),
    ("shop::add_order(int)", _line_marked("orders.cc", "add_order")),
    ("main", _line_marked("orders.cc", "main")),
]
FUNCTIONS_ALONE = [("shop::add_order(int)", None), ("main", None)]


def build_orders(folder, compiler, *flags):
    """Copies the program `orders` into the folder, with its object and .dwo files.

    The program names those by relative paths, so it never finds the ones in the cache.
    """

    def build(cache):
        command = require(compiler), "-O2", "-g", f"-fdebug-prefix-map={cache}=.", *flags
        output_of(*command, "-ffunction-sections", "-c", *_SOURCES[:2], cwd=cache)
        linking = "-Wl,--build-id,--gc-sections", "orders.o", "stock.o", "-o", "orders"
        output_of(*command, *linking, cwd=cache)

    built = cached_folder((compiler, flags, contents_digest(_SOURCES)), build)
    return Path(shutil.copytree(built, folder, dirs_exist_ok=True), "orders")


def share_with_dwz(program, *flags):
    """Moves much of the program's DWARF to a file beside it, which is returned."""
    twin = shutil.copy(program, program.with_name("twin"))
    output_of(require("dwz"), *flags, "-m", shared := program.with_name("shared"), program, twin)
    return shared


def split_debug(program, folder):
    """Returns a stripped copy and its debug file."""
    stripped, debug = folder / "stripped", folder / "symbols"
    output_of(require("objcopy"), "--only-keep-debug", program, debug)
    output_of("objcopy", "--strip-all", program, stripped)
    return stripped, debug


def build_id_of(path):
    with open(path, "rb") as file:
        return Elf(file).build_id()


def order_frames(process):
    """The function and line of each of the program's frames, where it allocates an order."""
    frames = one(process["sites"], allocated_bytes=4321)["frames"]
    own = [frame for frame in frames if frame["module"] == frames[0]["module"]]
    return [pick(frame, "function", "line") for frame in own[:-1]]  # without _start
