"""MemProf's statistics and formats, against LLVM's own runtime, tools and compiler."""

import os
import re
import signal
import struct

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.memprof import Meta, PortableMemInfoBlock
from support.builder import PROGRAMS
from support.outside import output_of, require
from support.product import functions, one, pick

SOURCE = PROGRAMS / "heap/memprof_sites.cc"
FLAGS = (
    "-O2",
    "-g",
    "-fdebug-info-for-profiling",
    "-fno-optimize-sibling-calls",
    "-Wl,--build-id",
    "-Wno-unused-command-line-argument",
)
SITES = ("growing", "overlapping", "migrating", "cold", "busy", "leaked")
ACCESSES = ("TotalAccessCount", "MinAccessCount", "MaxAccessCount")
NAMES = [field.name for field in Meta]


@pytest.fixture
def cpus():
    available = sorted(os.sched_getaffinity(0))
    return list(map(str, available[:2])) if len(available) > 1 else pytest.skip("it needs two CPUs")


def clang(*arguments, folder):
    return output_of(require("clang++-19"), *FLAGS, *arguments, cwd=folder)


def ours(process):
    return {functions(s)[0]: s["memprof"] for s in process["sites"] if functions(s)[0] in SITES}


def shown_by_llvm(version, profile, program):
    """The MemInfoBlock of each function in SITES, as llvm-profdata prints it."""
    tool = require(f"llvm-profdata-{version}")
    text = output_of(tool, "show", "--memory", f"--profiled-binary={program}", profile)
    innermost = r"Callstack:\n +-\n +Function: \d+\n +SymbolName: (\w+)\n"
    block = innermost + r".*?( {6}MemInfoBlock:\n(?: {8}\w+: \d+\n)+)"
    return {name: lines for name, lines in re.findall(block, text, re.DOTALL) if name in SITES}


def fields_of(text):
    return yaml.safe_load(text)["MemInfoBlock"]


def lifetimes(fields_by_site):
    names = ("TotalLifetime", "MinLifetime", "MaxLifetime")
    return {(site, name): fields[name] for site, fields in fields_by_site.items() for name in names}


def test_counts_sizes_and_cpus_equal_those_of_llvms_runtime(product, tmp_path, cpus):
    clang("-fmemory-profile", "-fno-omit-frame-pointer", SOURCE, "-o", "theirs", folder=tmp_path)
    clang(SOURCE, "-o", "plain", folder=tmp_path)

    # Lifetimes are times, and a busy machine can stretch them in either of the two runs. So both
    # are repeated until they agree. A fault of ours would make them differ every time.
    for attempt in range(8):
        variables = os.environ | {"MEMPROF_OPTIONS": f"log_path=peer-{attempt}"}
        output_of("./theirs", *cpus, cwd=tmp_path, env=variables)
        theirs = shown_by_llvm(19, *tmp_path.glob(f"peer-{attempt}.*"), tmp_path / "theirs")
        measured = ours(product.run("./plain", *cpus).process)
        their_lifetimes = lifetimes({site: fields_of(text) for site, text in theirs.items()})
        if lifetimes(measured) == pytest.approx(their_lifetimes, rel=0.25, abs=60):
            break
    assert lifetimes(measured) == pytest.approx(their_lifetimes, rel=0.25, abs=60)
    assert set(theirs) == set(measured) == set(SITES)
    equal = (
        "AllocCount",
        "TotalSize",
        "MinSize",
        "MaxSize",
        "AllocCpuId",
        "DeallocCpuId",
        "NumLifetimeOverlaps",
        "NumSameAllocCpu",
        "NumSameDeallocCpu",
        "DataTypeId",
    )
    for site, fields in measured.items():
        expected = fields_of(theirs[site])
        assert list(fields) == NAMES
        assert pick(fields, *equal) == pick(expected, *equal), site
        # LLVM keeps only the first block's flag.
        assert fields["NumMigratedCpu"] == expected["NumMigratedCpu"] * fields["AllocCount"]
        assert pick(fields, *ACCESSES) == (None, None, None)
    assert (
        measured["migrating"]["NumMigratedCpu"]
        == measured["overlapping"]["NumLifetimeOverlaps"]
        == 3
    )
    assert measured["growing"]["MinLifetime"] >= 20


def export(product, *flags):
    done = product("report", "capture", "--format=memprof-raw", "-o", "ours.raw", *flags)
    assert done.returncode == 0, done.stderr
    return product.folder / "ours.raw", done.stderr


def hints(profile, program, folder):
    """The hint, such as "cold", that clang gives each site's `new` from the profile."""
    output_of(
        require("llvm-profdata-19"),
        "merge",
        f"--profiled-binary={program}",
        profile,
        "-o",
        "merged",
        cwd=folder,
    )
    lower = ("-mllvm", "-memprof-ave-lifetime-cold-threshold=1")
    code = clang(
        "-fmemory-profile-use=merged", *lower, "-S", "-emit-llvm", SOURCE, "-o", "-", folder=folder
    )
    kinds = dict(re.findall(r'attributes (#\d+) = .*"memprof"="(\w+)"', code))
    calls = re.findall(r"define [^\n]*@(\w+)\([^}]*?@_Znam\([^\n]*\) (#\d+)", code)
    return {site: kinds.get(attributes) for site, attributes in calls}


@pytest.mark.parametrize(
    ("llvm", "version", "linking"), [(19, 4, "-pie"), (19, 4, "-no-pie"), (15, 1, "-no-pie")]
)
def test_llvm_shows_and_merges_our_profile_of_an_ordinary_binary(
    product, tmp_path, cpus, llvm, version, linking
):
    clang(SOURCE, linking, "-gdwarf-4", "-o", "plain", folder=tmp_path)
    measured = ours(product.run("./plain", *cpus).process)
    profile, notes = export(product, f"--memprof-version={version}")
    assert "accesses were not measured" in notes
    shown = shown_by_llvm(llvm, profile, tmp_path / "plain")
    as_yaml = product("report", "capture", "--format=memprof-yaml").stdout
    for site in SITES:
        block = PortableMemInfoBlock(**{name: value or 0 for name, value in measured[site].items()})
        assert shown[site].startswith(block.to_yaml())
        assert block.to_yaml() in as_yaml
    (record,) = yaml.safe_load(as_yaml)["MemprofProfile"]["Records"]
    assert {site["Callstack"][0]["SymbolName"] for site in record["AllocSites"]} >= set(SITES)
    if version == 4:
        assert "not-cold placeholder" in notes
        assert hints(profile, "plain", tmp_path) == dict.fromkeys(SITES, "notcold")
        return
    output_of(
        f"llvm-profdata-{llvm}",
        "merge",
        "--profiled-binary=plain",
        profile,
        "-o",
        "merged",
        cwd=tmp_path,
    )
    # LLVM has read each block and serialized it again.
    assert block.serialize() in (tmp_path / "merged").read_bytes()


@pytest.fixture
def instrumented(product, tmp_path):
    def build(*flags):
        clang("-fmemory-profile", *flags, "-c", SOURCE, "-o", "app.o", folder=tmp_path)
        clang(
            "app.o",
            product("env", "--memprof-library").stdout.strip(),
            "-o",
            "app",
            folder=tmp_path,
        )
        return "./app"

    return build


@pytest.mark.parametrize("flags", [(), ("-mllvm", "-memprof-use-callbacks")])
def test_measured_accesses_make_the_compiler_mark_only_the_cold_site(
    product, instrumented, tmp_path, cpus, flags
):
    measured = ours(product.run(instrumented(*flags), *cpus).process)
    assert {site: pick(fields, *ACCESSES) for site, fields in measured.items()} == {
        "growing": (1500, 100, 500),
        "overlapping": (0, 0, 0),
        "migrating": (0, 0, 0),
        "cold": (0, 0, 0),
        "busy": (1_000_000,) * 3,
        "leaked": (7, 7, 7),
    }
    profile, notes = export(product)
    assert notes == ""
    marks = hints(profile, "app", tmp_path)
    assert marks["cold"] == "cold"
    assert marks["busy"] in ("notcold", "hot")


def test_compiled_accesses_are_null_where_they_are_not_known(product, instrumented, cpus):
    program = instrumented()
    assert output_of(program, *cpus, cwd=product.folder) == ""
    sampled = ours(product.run(program, *cpus, flags=["--sample-bytes=1"]).process)
    assert pick(sampled["growing"], "MaxSize", "TotalAccessCount", "NumSameAllocCpu") == (
        500,
        None,
        None,
    )
    killed = ours(product.run(program, *cpus, "kill", status=128 + signal.SIGKILL).process)
    assert (killed["growing"]["TotalAccessCount"], killed["leaked"]["TotalAccessCount"]) == (
        1500,
        None,
    )


def test_the_library_is_a_whole_allocator(build, product):
    library = product("env", "--memprof-library").stdout.strip()
    process = product.run(build("heap/mallocs.c", library), "every_function").process
    assert process["heaps"][0]["live_bytes"] == 1077
    assert process["heaps"][0]["failed_allocations"] == 4
    # The agent must keep nothing for each page of the library's 16 TiB of counts.
    assert (process["last_resident_bytes"] or 0) < 100 << 20


ITT_ACCESSES = {
    "slab": (10_606,) * 3,
    "reused": (600, 100, 300),
    "neighbour": (3, 3, 3),
    "untouched": (0, 0, 0),
    "shared": (10_000,) * 3,
    "unannotated": (None, None, None),
}


def test_itts_accesses_go_to_the_blocks_that_hold_them(build, start_daemon, start_target, tmp_path):
    daemon = start_daemon("--state-dir", tmp_path)
    target = start_target(build("itt/itt_accesses.c", *build.itt, "-Wno-deprecated-declarations"))
    target.reached()
    daemon.stop()
    daemon = start_daemon("--state-dir", tmp_path)
    target.finish()
    sites = one(daemon.processes())["sites"]
    assert {functions(site)[1]: pick(site["memprof"], *ACCESSES) for site in sites} == ITT_ACCESSES
    ids = {site["domain"]: site["memprof"]["DataTypeId"] for site in sites}
    assert len(set(ids.values())) == 3
    assert ids["pool"] == 0x4EEBE9ED0B8C0AB1
    daemon.stop()


def test_sizes_stay_whole_until_they_are_exported(hazards, product):
    process = product.run(hazards, "huge_block", flags=["--no-malloc"]).process
    assert pick(process["sites"][0]["memprof"], "MaxSize", "TotalSize") == (2**32 + 4096,) * 2
    text = product("report", "capture", "--format=memprof-yaml").stdout
    assert f"MaxSize: {2**32 - 1}\n" in text
    assert f"TotalSize: {2**32 + 4096}\n" in text


def test_a_capture_without_statistics_is_refused(product, mallocs):
    product.run(mallocs, "leak_once", flags=["--sample-bytes=1G"])
    done = product("report", "capture", "--format=memprof-raw", "-o", "out")
    assert (done.returncode, (product.folder / "out").exists()) == (1, False)
    assert "no site has MemProf statistics" in done.stderr


WIDTHS = dict(zip(Meta, "IQQQQIIIIQIIIIIIIIQ", strict=True))
BLOCKS = st.builds(
    PortableMemInfoBlock, *(st.integers(0, 256 ** struct.calcsize(w) - 1) for w in WIDTHS.values())
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(BLOCKS, BLOCKS, st.lists(st.sampled_from(Meta), unique=True))
def test_any_schema_round_trips_and_leaves_other_fields_alone(block, other, schema):
    data = block.serialize(schema)
    assert data == b"".join(struct.pack(f"<{WIDTHS[f]}", getattr(block, f.name)) for f in schema)
    assert len(data) == PortableMemInfoBlock.serialized_size(map(int, schema))
    expected = [getattr(block if field in schema else other, field.name) for field in Meta]
    other.deserialize(schema, data + b"more")
    assert other == PortableMemInfoBlock(*expected)
    other.clear()
    assert other.serialize() == bytes(100)


def test_bad_schemas_and_short_data_are_named():
    with pytest.raises(ValueError, match="20 is not a valid"):
        PortableMemInfoBlock().serialize([20])
    with pytest.raises(ValueError, match="needs 100 bytes"):
        PortableMemInfoBlock.from_bytes(PortableMemInfoBlock.get_schema(), bytes(99))


def test_merging_keeps_true_maxima_and_counts():
    def one_block(size, start, end, cpus):
        sizes, lives = (
            dict.fromkeys(("TotalSize", "MinSize", "MaxSize"), size),
            dict.fromkeys(("TotalLifetime", "MinLifetime", "MaxLifetime"), end - start),
        )
        return PortableMemInfoBlock(
            1,
            **sizes,
            **lives,
            AllocTimestamp=start,
            DeallocTimestamp=end,
            AllocCpuId=cpus[0],
            DeallocCpuId=cpus[1],
            NumMigratedCpu=int(cpus[0] != cpus[1]),
        )

    merged = PortableMemInfoBlock()
    for block in (
        (200, 0, 10, (0, 0)),
        (500, 5, 11, (0, 1)),
        (100, 11, 30, (2, 1)),
        (300, 29, 30, (2, 2)),
    ):
        merged.merge(one_block(*block))
    assert merged == PortableMemInfoBlock(
        4, 0, 0, 0, 1100, 100, 500, 29, 30, 36, 1, 19, 2, 2, 2, 2, 2, 1, 0
    )
    merged.merge(PortableMemInfoBlock.from_bytes(None, merged.serialize()))
    assert (merged.NumMigratedCpu, merged.NumSameAllocCpu) == (4, 5)
