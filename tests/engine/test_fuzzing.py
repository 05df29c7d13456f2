"""Coverage-guided fuzzing of the parsers: a few seeded runs here, ten minutes each in `make fuzz`.

An input that fails is left in the test's folder. Copied to fuzz/found/TARGET, it runs every time.
"""

import importlib.util
import re
import shutil
import struct
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile

from collector.layout import Event, EventRecord
from support import REPOSITORY, TESTS
from support.builder import ENGINE_SOURCES
from support.outside import missing

pytestmark = pytest.mark.slow

FUZZ = TESTS / "fuzz"
SANITIZED = ("-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-O1")


@pytest.fixture
def fuzz(tmp_path, scaled):
    def run(name, *command, seeds=(), runs, least_coverage):
        corpus = tmp_path / "corpus"
        corpus.mkdir()
        if (found := FUZZ / "found" / name).exists():
            shutil.copytree(found, corpus, dirs_exist_ok=True)
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        length = scaled(("-seed=1", f"-runs={runs}"), ("-max_total_time=600",))
        done = subprocess.run(
            [*command, corpus, *length, "-timeout=20"],
            cwd=tmp_path, capture_output=True, text=True, errors="replace",
        )  # fmt: skip
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        last = re.search(r"#\d+\s+DONE\s+cov: (\d+).*", done.stderr)
        print(name, last[0])
        # Low coverage would mean that the seeds were rejected at once, and nothing was tested.
        assert int(last[1]) >= least_coverage

    return run


def unwind_tables(program):
    with program.open("rb") as file:
        elf = ELFFile(file)
        header, frames, text = map(elf.get_section_by_name, (".eh_frame_hdr", ".eh_frame", ".text"))
        tables = header.data().ljust(frames["sh_addr"] - header["sh_addr"], b"\0") + frames.data()
    for start in range(text["sh_addr"], text["sh_addr"] + text["sh_size"], 400):
        yield struct.pack("<i", start - header["sh_addr"]) + tables


def test_unwind_tables(build, mallocs, fuzz):
    reader = str(REPOSITORY / "collector/agent/stacks/eh_frame.c")
    target = build(str(FUZZ / "eh_frame.c"), reader, *SANITIZED, name="fuzz", compiler="clang-19")
    fuzz("eh_frame", target, seeds=unwind_tables(mallocs), runs=20_000, least_coverage=100)


def two_lanes_of_events(options):
    def lane(start):
        return struct.pack("Q56xQII112x", 12, 0, start, 16)

    kinds = [Event.ALLOCATE, Event.MOVE_BEGIN, Event.MOVE_DONE, Event.ALLOCATE, Event.FREE]
    kinds = [Event.RESET, *kinds, Event.ACCESS, Event.ALLOCATE, Event.RECORD] * 4
    events = (EventRecord(n, 1 + n // 10, 8, 1, 0, 2, kind) for n, kind in enumerate(kinds[:32]))
    lanes = bytes(192) + lane(0) + lane(16)
    return bytes([options, 3]) + lanes + b"\x20" + b"".join(map(bytes, events)) + b"\1\0" * 900


def test_lanes_samples_and_saved_ledgers(build, fuzz):
    flags = (*map(str, ENGINE_SOURCES), *SANITIZED)
    target = build(str(FUZZ / "engine.c"), *flags, name="fuzz", compiler="clang-19")
    fuzz("engine", target, seeds=map(two_lanes_of_events, range(8)), runs=5000, least_coverage=300)


def chunks_that_point_to_each_other(step):
    """Eight used chunks of 48 bytes, at the address that fuzz/heap.c gives them."""
    starts = [(1 << 40) + 16 + 48 * (number * step % 8) for number in range(1, 9)]
    return b"".join(struct.pack("6Q", 0, 49, start, 0, 0, 0) for start in starts)


def test_chunks_and_marking(build, fuzz):
    names = ("block_index.c", "chunks.c", "graph.c")
    flags = (*(str(REPOSITORY / "collector/reachability" / name) for name in names), *SANITIZED)
    target = build(str(FUZZ / "heap.c"), *flags, name="fuzz", compiler="clang-19")
    seeds = map(chunks_that_point_to_each_other, range(4))
    fuzz("heap", target, seeds=seeds, runs=20_000, least_coverage=100)


@pytest.mark.parametrize("name", ["segment", "capture", "state"])
def test_python_parsers(fuzz, name):
    if not importlib.util.find_spec("atheris"):
        missing("atheris")
    fuzz(name, sys.executable, FUZZ / "python_parsers.py", name, runs=200, least_coverage=200)
