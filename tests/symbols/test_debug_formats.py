"""Split DWARF, files shared by dwz and MiniDebugInfo give the frames that llvm-symbolizer gives."""

import json
import lzma
import os
import posixpath
import random
import shutil

import pytest

from collector.base.elf import Elf
from collector.symbols.files import best_table
from collector.symbols.names import source_name
from collector.symbols.opener import open_binary
from collector.symbols.request import Request
from support.builder import PROGRAMS
from support.debug_files import (
    FUNCTIONS_ALONE,
    RIGHT_FRAMES,
    build_id_of,
    build_orders,
    order_frames,
    share_with_dwz,
    split_debug,
)
from support.outside import eventually, output_of, require
from support.product import one

GCC, CLANG = "g++", "clang++-19"


def code_addresses(program, most=3000):
    with open(program, "rb") as file:
        text = Elf(file).get_section_by_name(".text")
    return range(text["sh_addr"], text["sh_addr"] + text["sh_size"], text["sh_size"] // most + 1)


def table_of(program):
    identity = bytes(program), build_id_of(program), 0, 0, 0, 0
    return best_table(Request(*identity, 0, os.getpid(), [], [], 0, []), None, open_binary)


def our_frames(program, addresses):
    table = table_of(program)
    return [table.look_up(address, 0) for address in addresses]


def llvm_frames(program, addresses):
    command = require("llvm-symbolizer-19"), "--output-style=JSON", "--no-demangle", "-e", program
    answers = output_of(*command, input="\n".join(map(hex, addresses)), cwd=program.parent)
    return [
        [(source_name(at["FunctionName"]) or None, at["FileName"], at["Line"]) for at in symbols]
        for symbols in (json.loads(line)["Symbol"] for line in answers.splitlines())
    ]


def with_lines(frames):
    """Where there is no line, the tools differ in what they say of the file."""
    if not any(line for _, _, line in frames):
        return []
    return [(name, *((posixpath.normpath(at), line) if line else ())) for name, at, line in frames]


def assert_same_as_llvm(program, reference=None):
    addresses = code_addresses(program)
    expected = list(map(with_lines, llvm_frames(reference or program, addresses)))
    assert list(map(with_lines, our_frames(program, addresses))) == expected
    assert sum(len(frames) > 1 for frames in expected) > len(addresses) / 4


def pack(program, packer):
    parts = list(program.parent.glob("*.dwo"))
    output_of(require(packer), *parts, "-o", f"{program}.dwp")
    for part in parts:
        part.unlink()


@pytest.mark.parametrize(
    ("compiler", "flags", "packer"),
    [
        (GCC, ("-gdwarf-4",), "dwp"),
        (GCC, (), None),  # neither packer can read what this one writes
        (GCC, ("-gz", "-fdebug-types-section", "-no-pie"), None),
        (CLANG, ("-gdwarf-4",), "llvm-dwp-19"),
        (CLANG, (), "llvm-dwp-19"),
        (CLANG, ("-gsplit-dwarf=single", "-gdwarf64", "-fuse-ld=lld"), None),
    ],
)
def test_split_dwarf_at_every_address(tmp_path, compiler, flags, packer):
    program = build_orders(tmp_path, compiler, "-gsplit-dwarf", *flags)
    assert_same_as_llvm(program)
    if packer:
        pack(program, packer)
        assert_same_as_llvm(program)


@pytest.mark.parametrize("kind", ["packed", "unpacked"])
def test_rusts_split_dwarf(tmp_path, kind):
    flags = "-g", "-O", f"-Csplit-debuginfo={kind}"
    output_of(require("rustc"), *flags, PROGRAMS / "stacks/leak.rs", cwd=tmp_path)
    assert list(tmp_path.glob("*.dwp" if kind == "packed" else "*.dwo"))
    assert_same_as_llvm(tmp_path / "leak")
    addresses = code_addresses(tmp_path / "leak", most=30_000)
    assert any(
        frames[-1].function.endswith("::stock") and frames[-1].line == 11
        for frames in our_frames(tmp_path / "leak", addresses)
        if frames and frames[-1].function
    )


@pytest.mark.parametrize(
    ("flags", "dwz_flags"), [((), ()), (("-gdwarf-4",), ("--relative",)), ((), ("--dwarf-5",))]
)
def test_dwz_changes_no_frame(tmp_path, flags, dwz_flags):
    program = build_orders(tmp_path, GCC, *flags)
    before = shutil.copy(program, tmp_path / "before")
    share_with_dwz(program, *dwz_flags)
    output_of("objcopy", "--compress-debug-sections=zstd", program)
    assert_same_as_llvm(program, reference=before)


def test_without_the_right_dwo_a_function_has_no_line(tmp_path, product):
    program = build_orders(tmp_path / "build", GCC, "-gsplit-dwarf")
    assert order_frames(product.run(program).process) == RIGHT_FRAMES
    other = build_orders(tmp_path / "other", CLANG, "-gsplit-dwarf")
    shutil.copy(other.with_suffix(".dwo"), program.with_suffix(".dwo"))
    assert order_frames(product.run(program).process) == FUNCTIONS_ALONE


def test_a_skeleton_that_has_the_inlined_calls_is_enough_for_lines(tmp_path, product):
    program = build_orders(tmp_path, CLANG, "-gsplit-dwarf", "-fsplit-dwarf-inlining")
    program.with_suffix(".dwo").unlink()
    assert [line for _, line in order_frames(product.run(program).process)] == [
        line for _, line in RIGHT_FRAMES
    ]


def test_a_package_may_come_later_to_a_debug_folder(tmp_path, start_daemon, start_target):
    program = build_orders(tmp_path / "build", CLANG, "-gsplit-dwarf")
    pack(program, "llvm-dwp-19")
    stripped, debug = split_debug(program, tmp_path)
    (folder := tmp_path / "debug").mkdir()
    debug.rename(folder / "stripped.debug")
    daemon = start_daemon("--debug-dir", folder)
    start_target(stripped, malloc=True).finish()
    assert order_frames(one(daemon.processes())) == FUNCTIONS_ALONE
    shutil.copy(f"{program}.dwp", folder / "stripped.dwp")
    eventually(lambda: order_frames(one(daemon.processes())) == RIGHT_FRAMES)
    daemon.stop()


def test_a_shared_file_is_used_only_if_it_is_the_right_one(tmp_path, product):
    shared = share_with_dwz(program := build_orders(tmp_path / "build", GCC))
    (folder := tmp_path / "debug/.dwz").mkdir(parents=True)
    shared.rename(folder / "shared")
    shutil.copy(share_with_dwz(build_orders(tmp_path / "other", GCC, "-gdwarf-4")), shared)
    assert order_frames(product.run(program).process) == [
        (None, RIGHT_FRAMES[0][1]),
        *RIGHT_FRAMES[1:],
    ]
    assert order_frames(product.run(program, flags=["--debug-dir=debug"]).process) == RIGHT_FRAMES


def test_minidebuginfo_names_functions(tmp_path, product):
    stripped, debug = split_debug(build_orders(tmp_path, GCC), tmp_path)
    output_of("objcopy", "--strip-debug", debug)

    def frames_with(section):
        (tmp_path / "section").write_bytes(section)
        output_of("objcopy", "--add-section=.gnu_debugdata=section", stripped, "mini", cwd=tmp_path)
        return order_frames(product.run(tmp_path / "mini").process)

    packed = lzma.compress(debug.read_bytes())
    assert frames_with(packed) == FUNCTIONS_ALONE
    assert frames_with(packed[:-300]) == [(None, None)] * 2


def test_an_overwritten_file_gives_no_lines_of_other_code(tmp_path):
    program = build_orders(tmp_path, GCC, "-gsplit-dwarf")
    table, addresses = table_of(program), code_addresses(program)
    for victims in (tmp_path.glob("*.dwo"), [program]):
        assert any(table.look_up(address, 0) for address in addresses)
        for victim in victims:
            victim.write_bytes(b"")
        table.check_files()
        assert not any(at.line for address in addresses for at in table.look_up(address, 0))


@pytest.mark.parametrize("kind", ["dwo", "dwp", "dwz"])
def test_damaged_dwarf_raises_nothing(tmp_path, scaled, kind):
    program = build_orders(tmp_path, *((GCC,) if kind == "dwz" else (CLANG, "-gsplit-dwarf")))
    if kind == "dwp":
        pack(program, "llvm-dwp-19")
    victims = [program, *([share_with_dwz(program)] if kind == "dwz" else tmp_path.glob("*.dw?"))]
    addresses, chance, outcomes = code_addresses(program, 100), random.Random(1), set()
    for _ in range(scaled(40, 3000)):
        intact = (victim := chance.choice(victims)).read_bytes()
        with victim.open("rb") as file:
            sections = [s for s in Elf(file).iter_sections() if s.name.startswith(".debug_")]
        damaged, section = bytearray(intact), chance.choice(sections)
        for _ in range(chance.choice((1, 3, 30))):
            at = chance.randrange(min(section["sh_size"], chance.choice((40, 10**9))))
            damaged[section["sh_offset"] + at] = chance.choice((0, 0xFF, chance.randrange(256)))
        victim.write_bytes(damaged)
        outcomes.add(repr(our_frames(program, addresses)))
        victim.write_bytes(intact)
    assert len(outcomes) > 5  # so the damage was met
