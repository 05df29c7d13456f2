"""The agent on glibc 2.28 and on aarch64, and the fallbacks that such platforms need.

ITT_COLLECTOR_PORTABLE=1 forces those fallbacks, the "portable paths", on any machine.
"""

import os
import platform
import re
import sys
from pathlib import Path

import pytest

from collector.layout import STAMP_MONOTONIC_NS, SegmentHeader
from support import REPOSITORY
from support.builder import ITTAPI, PLUGIN, STATIC_PART
from support.outside import output_of, require, run_tests_again
from support.product import functions, leaked_under, one, pick, segments, sites_in
from support.whole_stacks import CHECKS

pytestmark = pytest.mark.slow

CROSS = "aarch64-linux-gnu"
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86-64 code")
MODES = pytest.mark.parametrize("sample_bytes", [0, 1], ids=["exact", "sampled"])


def newest_glibc_version(library):
    """The highest N among the GLIBC_2.N symbol versions that a library needs."""
    needs = output_of(require("readelf"), "--wide", "--version-info", library)
    assert "GLIBC_PRIVATE" not in needs
    return max(int(minor) for minor in re.findall(r"Name: GLIBC_2\.(\d+)", needs))


def test_the_agent_asks_for_nothing_newer_than_glibc_2_28(product):
    assert newest_glibc_version(product.variables()["INTEL_LIBITTNOTIFY64"]) <= 28


def assert_known_figures(process):
    """Checks the figures that itt/known_figures.c must give on every platform."""
    assert process["complete"]
    heap = one(process["heaps"], domain="pool")
    assert pick(heap, "allocations", "frees", "live_bytes") == (200_100, 200_001, 99_000)
    assert functions(one(process["sites"], live_bytes=99_000))[:3] == ["allocated", "keep", "work"]
    assert one(process["counters"], name="requests")["value"] == 200_000
    assert not any(process["anomalies"].values())


@ON_X86
@MODES
def test_on_a_real_glibc_2_28(build, old_glibc, product, sample_bytes):
    flags = [f"--sample-bytes={sample_bytes}"]
    plugins = [
        build(
            "stacks/plugin.c", *PLUGIN, *old_glibc, f"-DNAME={name}", f"-DFRAME={frame}", name=name
        )
        for name, frame in (("alpha", 40), ("omega", 80))
    ]
    annotated = build("itt/known_figures.c", *itt_from_source(build), *old_glibc)
    for more in ([], ["--no-malloc"]):
        process = product.run(annotated, plugins[0], flags=flags + more, input="").process
        assert_known_figures(process)
        assert any(m["path"].endswith("ld-2.28.so") for m in process["modules"])

    mallocs = build("heap/mallocs.c", *old_glibc)
    process = product.run(mallocs, "every_function", flags=flags).process
    assert leaked_under(process, "every_function") == 1077
    process = product.run(mallocs, "plugins_in_turn", *plugins, plugins[0], flags=flags).process
    assert (leaked_under(process, "alpha"), leaked_under(process, "omega")) == (18004, 9002)
    process = product.run(mallocs, "loader_storm", *plugins).process
    assert (leaked_under(process, "alpha"), leaked_under(process, "omega")) == (5000, 5000)


def itt_from_source(build):
    """Intel's static part as source, for a compiler or a libc that is not the usual one."""
    return build.itt[0], str(STATIC_PART), f"-I{ITTAPI}/include", "-w"


def test_the_portable_paths_can_be_forced(mallocs, start_target):
    variables = {"ITT_COLLECTOR_PORTABLE": "1"}
    start_target(mallocs, "leak_and_wait", malloc=True, variables=variables).reached()
    with segments()[0].open("rb") as segment:
        assert SegmentHeader.from_buffer_copy(segment.read(4096)).clock == STAMP_MONOTONIC_NS


def test_the_portable_paths_pass_the_same_tests(tmp_path, scaled):
    # They differ in the clock, in how pages are allocated, and in how a module is found.
    quick = (
        "test_a_plugin_that_takes_anothers_place_gets_its_own_stack",
        "test_a_library_that_never_allocates_is_listed_at_once",
        "test_threads_that_load_unload_and_iterate_do_not_hang",
        "test_threads_that_also_throw_do_not_hang",
        "test_stacks_equal_those_of_glibcs_unwinder",
    )
    whole = (
        "agent/test_shim",
        "daemon/test_daemon",
        "agent/test_harmlessness",
        "agent/test_sampling",
    )
    modules = ["itt/test_itt.py"]
    modules += scaled([f"agent/test_shim.py::{name}" for name in quick], [f"{m}.py" for m in whole])
    run_tests_again(modules, tmp_path, {"ITT_COLLECTOR_PORTABLE": "1"})


@pytest.fixture(scope="session")
def arm_agent(tmp_path_factory):
    folder, compiler = tmp_path_factory.mktemp("aarch64"), require(f"{CROSS}-gcc")
    (folder / "cross.ini").write_text(
        f"[binaries]\nc = '{compiler}'\n[host_machine]\n"
        "system = 'linux'\ncpu_family = 'aarch64'\ncpu = 'aarch64'\nendian = 'little'\n"
    )
    tools = Path(sys.executable).parent
    options = {"cwd": folder, "env": os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}}
    settings = (
        "--cross-file=cross.ini",
        "--buildtype=release",
        "-Dwerror=true",
        "-Dagent_only=true",
    )
    output_of(tools / "meson", "setup", *settings, "build", REPOSITORY, **options)
    output_of(tools / "meson", "compile", "-C", "build", **options)
    return folder / "build/agent.so"


@MODES
def test_on_aarch64_under_qemu(build, arm_agent, daemon, start_target, sample_bytes):
    assert newest_glibc_version(arm_agent) <= 28
    qemu = (require("qemu-aarch64"), "-L", f"/usr/{CROSS}")
    settings = {"sample_bytes": sample_bytes, "variables": {"INTEL_LIBITTNOTIFY64": str(arm_agent)}}
    annotated = build("itt/known_figures.c", *itt_from_source(build), compiler=f"{CROSS}-gcc")
    start_target(*qemu, annotated, "libm.so.6", **settings).finish()
    assert_known_figures(one(daemon.processes()))

    mallocs = build("heap/mallocs.c", compiler=f"{CROSS}-gcc")
    for scenario in ("every_function", "awkward_frames", "workers"):
        start_target(*qemu, "-E", f"LD_PRELOAD={arm_agent}", mallocs, scenario, **settings).finish()
    _, family, frames, *workers = daemon.processes()
    assert sum(site["live_bytes"] for site in sites_in(family, "every_function")) == 1077
    assert functions(one(frames["sites"], allocated_bytes=5001))[:6] == [
        *("leak_and_trace", "with_variable_frame", "with_realigned_frame", "with_large_frame"),
        *("awkward_frames", "main"),
    ]
    assert [leaked_under(worker, "leak") for worker in workers if worker["sites"]] == [1000] * 4


def test_stacks_are_whole_on_aarch64(build, arm_agent, daemon, start_target):
    qemu = (require("qemu-aarch64"), "-L", f"/usr/{CROSS}", "-E", f"LD_PRELOAD={arm_agent}")
    program = build("generated/whole_stacks.c", compiler=f"{CROSS}-gcc")
    for scenario, check in CHECKS.items():
        variables = {"INTEL_LIBITTNOTIFY64": str(arm_agent)}
        target = start_target(*qemu, program, scenario, variables=variables)
        target.finish()
        check(one(daemon.processes(), pid=target.process.pid))


def test_deep_binding_is_noticed_on_aarch64(build, arm_agent, daemon, start_target):
    qemu = (require("qemu-aarch64"), "-L", f"/usr/{CROSS}", "-E", f"LD_PRELOAD={arm_agent}")
    compiler = f"{CROSS}-gcc"
    plugin = build("stacks/plugin.c", *PLUGIN, "-DNAME=alpha", "-DFRAME=16", compiler=compiler)
    # Opened by its name alone, it is found only if dlopen still sees who called it.
    search_path = f"-Wl,--enable-new-dtags,-rpath,{plugin.parent}"
    mallocs = build("heap/mallocs.c", search_path, compiler=compiler)
    variables = {"INTEL_LIBITTNOTIFY64": str(arm_agent)}
    for scenario in ("plugins_in_turn", "deep_bind"):
        start_target(*qemu, mallocs, scenario, plugin.name, variables=variables).finish()
    assert [p["incomplete_reasons"] for p in daemon.processes()] == [[], ["shim_bypassed"]]
