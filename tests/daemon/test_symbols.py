"""Names for frames: the right one, or none."""

import shutil
import time

import pytest

from collector.analysis.stacks import short_function
from collector.symbols.names import source_name
from support.builder import PROGRAMS
from support.debug_files import split_debug
from support.outside import eventually, output_of, require
from support.product import functions, one, pick

LEAK_LINE = 1 + next(
    number
    for number, line in enumerate((PROGRAMS / "heap/mallocs.c").read_text().splitlines())
    if "void *leak(size_t" in line
)


def leaking_frame(process):
    return one(process["sites"], allocated_bytes=777)["frames"][0]


def install_by_build_id(debug, build_id, folder):
    path = folder / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(debug, path)


@pytest.mark.parametrize(
    "flags", [(), ("-no-pie",), ("-Wl,--build-id=none",), ("-gz",), ("-gdwarf-4",)]
)
def test_function_file_and_line(build, product, flags):
    frame = leaking_frame(product.run(build("heap/mallocs.c", *flags), "leak_once").process)
    assert pick(frame, "function", "line", "module") == ("leak", LEAK_LINE, "mallocs")
    assert frame["file"] == str(PROGRAMS / "heap/mallocs.c")


def test_lines_from_debug_sections_compressed_with_zstd(mallocs, product, tmp_path):
    output_of(require("objcopy"), "--compress-debug-sections=zstd", mallocs, tmp_path / "packed")
    assert "ZSTD" in output_of("readelf", "--section-details", tmp_path / "packed")
    frame = leaking_frame(product.run(tmp_path / "packed", "leak_once").process)
    assert pick(frame, "function", "line") == ("leak", LEAK_LINE)


def test_cpp_names_and_inlined_frames(build, product):
    outcome = product.run(build("heap/operators.cc"))
    names = functions(one(outcome.process["sites"], allocated_bytes=4444))
    reserve = names.index("shop::Basket<int>::reserve(unsigned long)")
    assert names[reserve - 1].startswith("std::vector<int")
    assert names[reserve + 1 : reserve + 3] == [
        "shop::Basket<int>::fill(unsigned long)",
        "plugin_entry",
    ]
    shared = [site for site in outcome.process["sites"] if "share_text()" in functions(site)]
    assert any("std::make_shared<" in name for name in functions(shared[0]))
    assert "shop::Basket<int>::fill" in outcome.stderr  # the summary gets past the library's frames


@pytest.mark.parametrize("flags", [(), ("-Csymbol-mangling-version=v0",)], ids=["default", "v0"])
def test_rust_names(product, tmp_path, flags):
    output_of(require("rustc"), "-g", *flags, PROGRAMS / "stacks/leak.rs", "-o", tmp_path / "leak")
    frames = one(product.run(tmp_path / "leak").process["sites"], live_bytes=4321)["frames"]
    own = [frame for frame in frames if (frame["file"] or "").endswith("stacks/leak.rs")]
    assert (
        own[0]["function"].replace("u8", "T")
        == "<leak::store::Shelf<T> as leak::store::Stock>::stock"
    )
    assert pick(own[1], "function", "line") == ("leak::main", 18)


def test_a_debug_file_is_found_by_build_id_and_only_if_it_matches(build, product, tmp_path):
    stripped, debug = split_debug(build("heap/mallocs.c"), tmp_path)

    def frame():
        return leaking_frame(product.run(stripped, "leak_once", flags=["--debug-dir", "."]).process)

    bare = frame()
    assert pick(bare, "function", "file", "line", "module") == (None, None, None, "stripped")
    install_by_build_id(build("heap/mallocs.c", "-O0"), bare["build_id"], tmp_path)
    assert frame() == bare
    install_by_build_id(debug, bare["build_id"], tmp_path)
    assert pick(frame(), "function", "line", "offset") == ("leak", LEAK_LINE, bare["offset"])


def test_a_debug_file_is_found_by_its_link(build, product, tmp_path):
    stripped, debug = split_debug(build("heap/mallocs.c"), tmp_path)
    output_of("objcopy", f"--add-gnu-debuglink={debug}", stripped)
    assert leaking_frame(product.run(stripped, "leak_once").process)["line"] == LEAK_LINE


def test_a_debug_file_may_come_later(build, start_daemon, start_target, tmp_path):
    stripped, debug = split_debug(build("heap/mallocs.c"), tmp_path)
    daemon = start_daemon("--debug-dir", tmp_path)
    start_target(stripped, "leak_and_wait", malloc=True).reached()
    bare = leaking_frame(daemon.processes()[0])
    assert bare["function"] is None
    install_by_build_id(debug, bare["build_id"], tmp_path)
    assert eventually(lambda: leaking_frame(daemon.processes()[0])["function"]) == "leak"
    daemon.stop()


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
def test_a_replaced_program_never_gets_the_new_files_names(
    build, start_daemon, start_target, tmp_path, flags
):
    program = shutil.copy(build("heap/mallocs.c", *flags), tmp_path / "service")
    start_target(program, "leak_once", malloc=True).finish()
    time.sleep(0.02)  # a new modification time
    shutil.copy(build("heap/mallocs.c", "-Dleak=renamed", *flags), program)
    daemon = start_daemon()
    assert pick(leaking_frame(daemon.processes()[0]), "function", "module") == (None, "service")
    daemon.stop()


def test_a_deleted_program_is_read_through_its_process(build, start_daemon, start_target, tmp_path):
    program = shutil.copy(build("heap/mallocs.c"), tmp_path / "service")
    start_target(program, "leak_and_wait", malloc=True).reached()
    program.unlink()
    daemon = start_daemon()
    assert leaking_frame(daemon.processes()[0])["function"] == "leak"
    daemon.stop()


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("parse.constprop.0.isra.0", "parse"),
        ("_ZL2sti.cold", "st(int)"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("runtime.partition", "runtime.partition"),
        ("f", "f"),
        ("Ss", "Ss"),
        ("_Zinvalid", "_Zinvalid"),
        ("_ZN4leak4main17h0123456789abcdefE.llvm.123", "leak::main"),
        ("_ZN1a28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "a::{{closure}}"),
        (
            "_ZN36_$LT$T$u20$as$u20$core..any..Any$GT$2id17h0123456789abcdefE",
            "<T as core::any::Any>::id",
        ),
    ],
)
def test_source_names(symbol, name):
    assert source_name(symbol) == name


@pytest.mark.parametrize(
    ("function", "short"),
    [
        ("pool_get", "pool_get"),
        ("shop::Basket<std::pair<int, int>>::fill(unsigned long) const", "shop::Basket::fill"),
        ("std::vector<int>* make<int>(int)", "make"),
        ("(anonymous namespace)::load(char const*)", "(anonymous namespace)::load"),
        ("Log::operator<<(int)", "Log::operator<<"),
        ("run()::$_0::operator()() const", "run::$_0::operator()"),
        ("Pool::operator new(unsigned long)", "Pool::operator new"),
        ("<app::Shelf<u8> as app::Stock>::stock", "<app::Shelf as app::Stock>::stock"),
        ("app::grow::<u8>", "app::grow"),
    ],
)
def test_short_function_names(function, short):
    assert short_function(function) == short
