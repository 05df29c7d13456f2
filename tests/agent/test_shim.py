"""Unmodified programs under the malloc shim, and the stacks that they get."""

import os
import re

import pytest

from collector.layout import SegmentHeader, Table
from support.builder import PLUGIN
from support.outside import output_of, require, require_library
from support.product import functions, leaked_under, one, pick, segments, sites_in

ALLOCATORS = [None, "libjemalloc.so.2", "libtcmalloc_minimal.so.4"]


def preloading(allocator):
    return {"LD_PRELOAD": require_library(allocator)} if allocator else {}


def leaked_sizes(sites):
    return sorted(site["live_bytes"] for site in sites if site["live_bytes"])


@pytest.fixture
def twin_plugins(build):
    """Two builds of one plugin, which differ in a function's name and the size of its frame."""
    return [
        build("stacks/plugin.c", *PLUGIN, f"-DNAME={name}", f"-DFRAME={frame}", name=f"{name}.so")
        for name, frame in (("alpha", 16), ("omega", 80))
    ]


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_the_whole_malloc_family(mallocs, product, allocator):
    process = product.run(mallocs, "every_function", variables=preloading(allocator)).process
    sites = sites_in(process, "every_function")
    assert leaked_sizes(sites) == [101, 102, 103, 104, 105, 107, 108, 109, 110, 128]
    assert sum(site["allocations"] for site in sites) == 1014
    assert process["heaps"][0]["failed_allocations"] == 4
    assert not any(process["anomalies"].values())


def test_pvalloc(mallocs, product):
    process = product.run(mallocs, "whole_pages").process
    assert one(process["sites"], allocated_bytes=111)["live_blocks"] == 1


def assert_operators_were_seen(process):
    sites = [site for site in process["sites"] if "every_operator" in functions(site)[:2]]
    assert leaked_sizes(sites) == [201, 202, 203, 204, 256, 384, 512, 640]
    assert sum(site["allocations"] for site in sites) == 14
    assert {functions(site)[0] for site in sites} == {"every_operator"}
    assert not any(process["anomalies"].values())


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_every_form_of_new_is_seen_once(build, product, allocator):
    outcome = product.run(build("heap/operators.cc"), variables=preloading(allocator))
    assert_operators_were_seen(outcome.process)


@pytest.mark.parametrize("flags", [(), ("-static-libstdc++",)])
def test_new_in_a_plugin_of_a_c_program(build, mallocs, product, flags):
    plugin = build("heap/operators.cc", *PLUGIN, *flags)
    assert_operators_were_seen(product.run(mallocs, "plugins_in_turn", plugin).process)


def test_a_plugins_own_operators_stay_in_charge(build, mallocs, product):
    flags = ("-Wno-sized-deallocation", *PLUGIN)
    outcome = product.run(mallocs, "plugins_in_turn", build("heap/replaced_operators.cc", *flags))
    assert not sites_in(outcome.process, "plugin_entry")


@pytest.mark.parametrize(("sanitizer", "library"), [("address", "asan"), ("leak", "lsan")])
def test_a_program_with_a_sanitizer_runs_unrecorded(build, product, sanitizer, library):
    require_library(f"lib{library}.so")
    program = build("heap/mallocs.c", f"-fsanitize={sanitizer}")
    outcome = product.run(program, "leak_once", variables={"LSAN_OPTIONS": "detect_leaks=0"})
    assert "built with a sanitizer" in outcome.stderr


def test_dlopen_still_searches_its_callers_path(build, product, twin_plugins):
    program = build("heap/mallocs.c", f"-Wl,--enable-new-dtags,-rpath,{twin_plugins[0].parent}")
    assert (
        leaked_under(product.run(program, "plugins_in_turn", "alpha.so").process, "alpha") == 9001
    )


@pytest.mark.parametrize("scenario", ["deep_bind", "free_behind_the_shim"])
def test_frees_that_can_bypass_the_shim_make_the_figures_incomplete(
    mallocs, product, twin_plugins, scenario
):
    outcome = product.run(mallocs, scenario, twin_plugins[0])
    assert outcome.process["incomplete_reasons"] == ["shim_bypassed"]
    assert "INCOMPLETE" in outcome.stderr


def test_a_programs_own_operators_stay_in_charge(build, product):
    program = build("heap/replaced_operators.cc", "-Wno-sized-deallocation")
    assert not sites_in(product.run(program).process, "plugin_entry")


@pytest.mark.parametrize("flags", [(), ("-O0",), ("-no-pie",), ("-fno-omit-frame-pointer",)])
def test_stacks_equal_those_of_glibcs_unwinder(build, product, flags):
    outcome = product.run(build("heap/mallocs.c", *flags), "awkward_frames")
    traces = [line.split() for line in outcome.stdout.splitlines()]
    assert len(traces) == 3
    for size, *expected in traces:
        frames = one(outcome.process["sites"], allocated_bytes=int(size))["frames"]
        # Inlined frames repeat their address.
        offsets = list(dict.fromkeys(frame["offset"] for frame in frames))
        assert offsets[1:] == expected


@pytest.mark.parametrize("flags", [(), ("-fno-omit-frame-pointer",)])
@pytest.mark.parametrize("turns", [5, 11], ids=["few", "more than a thread remembers"])
def test_stacks_that_start_alike_are_told_apart(build, product, turns, flags):
    sites = product.run(build("stacks/look_alike_stacks.c", *flags), str(turns)).process["sites"]
    assert sum(site["allocations"] for site in sites) == 40_000
    for site in sites:
        # The program encodes each block's path of `left` and `right` calls in its size.
        bits = [{"left": "0", "right": "1"}.get(name, "") for name in functions(site)]
        size = int("1" + "".join(bits), 2)
        assert pick(site["memprof"], "MinSize", "MaxSize") == (size, size)


def test_a_deep_stack_keeps_its_inner_frames_and_says_so(mallocs, product):
    site = one(product.run(mallocs, "deep").process["sites"], allocated_bytes=6000)
    assert functions(site) == ["recurse"] * 128
    assert site["truncated"]


@pytest.mark.parametrize(("scenario", "runs"), [("fibers", 2), ("vanishing_fiber", 3)])
def test_a_fibers_stack_is_walked(mallocs, product, scenario, runs):
    site = one(product.run(mallocs, scenario).process["sites"], allocated_bytes=runs * 7000)
    assert functions(site)[:3] == ["leak", "in_fiber", "fiber_main"]


def test_a_wrong_unwind_table_only_shortens_the_stack(mallocs, product):
    site = one(product.run(mallocs, "wrong_table").process["sites"], allocated_bytes=2 * 8000)
    assert functions(site) == ["lying_frame"]
    assert site["truncated"]


def test_a_plugin_that_takes_anothers_place_gets_its_own_stack(mallocs, product, twin_plugins):
    alpha, omega = twin_plugins
    process = product.run(mallocs, "plugins_in_turn", alpha, omega, alpha).process
    for name, leaked in (("alpha", 9001 + 9003), ("omega", 9002)):
        (site,) = sites_in(process, name)
        assert site["live_bytes"] == leaked
        assert functions(site)[1:4] == ["plugin_entry", "call_plugin", "plugins_in_turn"]
    first, second = (one(process["modules"], path=str(path)) for path in twin_plugins)
    assert first["start"] == second["start"]
    assert (pick(first, "loads", "loaded"), pick(second, "loads", "loaded")) == (
        (2, False),
        (1, False),
    )


@pytest.mark.parametrize("sample_bytes", [0, "1G"])
def test_a_library_that_never_allocates_is_listed_at_once(
    mallocs, daemon, start_target, twin_plugins, sample_bytes
):
    target = start_target(
        mallocs, "open_and_close", twin_plugins[0], malloc=True, sample_bytes=sample_bytes
    )
    for step in ("opened", "closed"):
        assert target.reached() == step
        module = one(daemon.processes()[0]["modules"], path=str(twin_plugins[0]), loads=1)
        assert module["loaded"] == (step == "opened")
        target.proceed()


def test_threads_that_load_unload_and_iterate_do_not_hang(mallocs, product, twin_plugins):
    process = product.run(mallocs, "loader_storm", *twin_plugins, timeout=60).process
    assert (leaked_under(process, "alpha"), leaked_under(process, "omega")) == (5000, 5000)
    assert not any(process["anomalies"].values())


def test_a_busy_thread_tells_plugins_with_the_same_code_apart(build, mallocs, product):
    alpha, omega = (
        build("stacks/plugin.c", *PLUGIN, f"-DNAME={name}", "-DFRAME=16", name=name)
        for name in ("alpha", "omega")
    )
    process = product.run(mallocs, "plugins_when_busy", alpha, omega, alpha).process
    assert (leaked_under(process, "alpha"), leaked_under(process, "omega")) == (9001 + 9003, 9002)


@pytest.mark.parametrize("sample_bytes", [0, 1000])
def test_threads_that_also_throw_do_not_hang(build, mallocs, product, twin_plugins, sample_bytes):
    thrower = build("stacks/throwing_plugin.cc", *PLUGIN)
    flags = [f"--sample-bytes={sample_bytes}"]
    process = product.run(
        mallocs, "loader_storm", thrower, twin_plugins[0], flags=flags, timeout=60
    ).process
    assert process["complete"]
    assert any("plugin_entry" in functions(site) for site in process["sites"])


def test_frees_in_destructors_are_seen_while_threads_still_run(mallocs, product):
    process = product.run(mallocs, "exit_while_busy").process
    assert pick(one(process["sites"], allocated_bytes=999), "frees", "live_bytes") == (1, 0)


def test_lanes_of_ended_threads_are_reused(mallocs, daemon, start_target, scaled):
    # Enough that many of them look for ended threads at the same moment.
    threads = scaled(20_000, 100_000)
    target = start_target(mallocs, "short_threads", str(threads), malloc=True)
    target.reached()
    (process,) = daemon.processes()
    assert process["complete"]
    assert leaked_under(process, "leak_in_thread") == threads * 16
    with segments()[0].open("rb") as segment:
        header = SegmentHeader.from_buffer_copy(segment.read(4096))
    assert 200 < header.tables[Table.LANES].count < 400


def test_two_thousand_threads_at_once_are_exact(mallocs, product):
    process = product.run(mallocs, "crowd", timeout=120).process
    assert process["complete"]
    site = one(sites_in(process, "leak"), live_bytes=2000 * 100)
    assert site["allocations"] == 2000
    assert one(sites_in(process, "leak"), live_bytes=0)["frees"] == 2000 * 2000


@pytest.mark.parametrize(("limit", "seen"), [(2048, True), (1, False)])
def test_a_limit_on_file_size_does_not_kill_the_target(mallocs, product, limit, seen):
    script = f"ulimit -f {limit}; exec {mallocs} leak_once"
    processes = product.run("sh", "-c", script).processes
    assert [leaked_under(p, "leak") for p in processes if p["program"] == "mallocs"] == [777] * seen


def test_the_agent_keeps_no_descriptor_and_no_signal_handler(product):
    script = "ls /proc/$$/fd; grep -E '^(Sig[BIC]|Threads)' /proc/self/status"
    assert product.run("sh", "-c", script).stdout == output_of("sh", "-c", script)


def test_the_agent_needs_only_libc_and_exports_only_what_it_must(product):
    agent = product.variables()["INTEL_LIBITTNOTIFY64"]
    headers = output_of(require("readelf"), "--wide", "--dynamic", "--segments", agent)
    needed = set(re.findall(r"Shared library: \[(\w+)", headers))
    assert needed <= {"libc", "libdl", "libpthread", "ld"}
    assert "NODELETE" in headers
    assert not re.search(r"RUNPATH|RPATH", headers)
    assert int(re.search(r"TLS(?: +\S+){4} +(\S+)", headers)[1], 16) <= 16
    exported = output_of(require("nm"), "-D", "--defined-only", agent).split()[2::3]
    expected = r"_Z[nd]|.*(alloc|free|memalign)|__itt_\w+[AW]$|m(un)?map(64)?$|_?[eE]xit$"
    expected += r"|exec[lv]|posix_spawn|system$|popen$|sbrk$|mremap$|mprotect$"
    expected += r"|pthread_(create|detach|\w*join\w*)$"
    others = {name for name in exported if not re.match(expected, name)}
    assert others == {
        "__itt_api_init",
        "__asan_default_options",
        "dlclose",
        "dlopen",
        "dlmopen",
        "prctl",
        "syscall",
    }


def test_two_threads_may_be_the_first_to_reach_the_shim(build, product):
    script = f"for i in $(seq 30); do {build('heap/late_shim.c')} || exit; done; echo survived"
    variables = os.environ | product.variables("--malloc")
    assert output_of("sh", "-c", script, env=variables) == "survived\n"
