"""The agent and the engine under AddressSanitizer and UBSan, and the ring under ThreadSanitizer."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import collector
from support import repository_files
from support.builder import AGENT_FLAGS, AGENT_SOURCES, ENGINE_SOURCES, PLUGIN, PROGRAMS
from support.outside import output_of, require_library, run_tests_again
from support.product import one

pytestmark = pytest.mark.slow

# With -g1 a report still has files and lines, and the compiler has much less to do.
CHECKED = ("-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
MODES = pytest.mark.parametrize("sample_bytes", [0, 1, 5000])
SHIM_FUNCTIONS = (
    "malloc calloc realloc reallocarray free posix_memalign aligned_alloc memalign valloc pvalloc"
)


@pytest.fixture
def checked_agent(build):
    require_library("libasan.so")
    first, *others = map(str, AGENT_SOURCES)
    return build(first, *others, *AGENT_FLAGS, *PLUGIN, *CHECKED, name="agent.so")


@pytest.mark.parametrize(("sample_bytes", "portable"), [(0, "0"), (0, "1"), (1, "1"), (5000, "0")])
def test_the_agents_itt_calls(
    build, checked_agent, daemon, start_target, sample_bytes, portable, monkeypatch, tmp_path
):
    host = (*build.itt, "-fsanitize=address")
    plugins = [
        build("itt/itt_plugin.c", *PLUGIN, *build.itt, f"-DNAME={n}", "-DFRAME=16", name=n)
        for n in ("a", "b")
    ]
    heap = build("itt/itt_heap.cc", *host)
    control = build("itt/itt_control.c", *host, "-Wno-deprecated-declarations")
    monkeypatch.chdir(tmp_path)
    scenarios = (
        "reallocations",
        "anomalies",
        "tiny_pool",
        "from_signals",
        "many_names",
        "taken_over",
    )
    commands = [
        *((heap, scenario) for scenario in scenarios),
        (heap, "names", "x" * 5000, b"\xff" * 300, ""),
        (build("itt/itt_counters.c", *host),),
        (build("itt/itt_hosts.c", *host), *plugins),
        (build("itt/known_figures.c", *host), "libm.so.6"),
        (build("itt/itt_records.c", *host), "phases"),
        (build("itt/itt_spellings.c", *host, "-DINTEL_ITTNOTIFY_API_PRIVATE"),),
        (build("itt/itt_accesses.c", *host, "-Wno-deprecated-declarations"),),
        *((control, *words) for words in (["pauses"], ["threads"], ["detaches", "itself"])),
    ]
    variables = {
        "INTEL_LIBITTNOTIFY64": str(checked_agent),
        "ITT_COLLECTOR_PORTABLE": portable,
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    for command in commands:
        start_target(*command, sample_bytes=sample_bytes, variables=variables).finish()
    processes = daemon.processes()
    assert len(processes) == len(commands)
    assert one(processes, program="known_figures")["heaps"][0]["allocations"] == 200_100


@MODES
def test_the_shim_and_the_unwinder(build, daemon, start_target, sample_bytes):
    """A preloaded shim turns itself off under a sanitizer, so it is linked under other names."""
    require_library("libasan.so")
    renamed = [f"-D{name}=checked_{name}" for name in SHIM_FUNCTIONS.split()]
    renamed += ["-D__sanitizer_get_allocated_size=no_sanitizer", "-Ddlclose=checked_dlclose"]
    program = build("heap/mallocs.c", *map(str, AGENT_SOURCES), *AGENT_FLAGS, *CHECKED, *renamed)
    variables = {"ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1"}
    scenarios = (
        "every_function",
        "awkward_frames",
        "deep",
        "fibers",
        "wrong_table",
        "exit_while_busy",
    )
    for command in (*zip(scenarios), ("short_threads", "400"), ("leak_once",)):
        start_target(program, *command, sample_bytes=sample_bytes, variables=variables).finish()
    processes = daemon.processes()
    assert processes[0]["heaps"][0]["allocations"] == 1014
    assert sample_bytes > 1 or processes[-1]["heaps"][0]["live_bytes"] == 777


def test_the_engine(build, tmp_path, scaled):
    """Runs other tests again, on a copy of the package whose engine is built with sanitizers."""
    package = shutil.copytree(Path(collector.__file__).parent, tmp_path / "site/collector")
    (engine,) = package.glob("engine/_native*.so")
    first, *others = map(str, repository_files("collector/engine/**/*.c"))
    headers = f"-isystem{sysconfig.get_path('include')}"
    shutil.copy(build(first, *others, headers, *PLUGIN, *CHECKED, name="engine.so"), engine)
    # The sanitizer's runtime must be preloaded into Python, so each interpreter restarts itself
    # with it. Its children do not inherit it, because the shim would turn itself off in them.
    (package.parent / "sitecustomize.py").write_text(
        "import os, sys\n"
        f"runtime = {require_library('libasan.so') + ':' + require_library('libstdc++.so')!r}\n"
        "if os.environ.pop('LD_PRELOAD', '') != runtime:\n"
        "    os.execve(sys.executable, sys.orig_argv, os.environ | {'LD_PRELOAD': runtime})\n"
    )
    variables = {"PYTHONPATH": str(package.parent), "ASAN_OPTIONS": "detect_leaks=0"}
    probe = "import collector.engine._native as engine; print(engine.__file__)"
    assert output_of(sys.executable, "-P", "-c", probe, env=os.environ | variables).strip() == str(
        engine
    )
    chosen = scaled(
        [
            "engine/test_engine.py",
            "daemon/test_restarts.py::test_a_clean_restart_continues_every_figure",
        ],
        [
            "engine/test_engine.py",
            "daemon/test_restarts.py",
            "storage/test_stored_formats.py",
            "itt/test_itt.py",
            "itt/test_records.py",
            "agent/test_control.py",
        ],
    )
    run_tests_again(chosen, tmp_path, variables)


def under_thread_sanitizer(build, sample_bytes, *flags):
    require_library("libtsan.so")
    # The sanitizer replaces malloc, mmap and exit itself, so our hooks for those are left out.
    hooks = {*repository_files("collector/agent/shim/*.c")}
    hooks |= {*repository_files("collector/agent/exit/hold.c")}
    hooks |= {*repository_files("collector/agent/exit/allocator_pages.c")}
    hooks |= {*repository_files("collector/agent/exit/launches.c")}
    agent = [str(path) for path in AGENT_SOURCES if path not in hooks]
    sources = (str(PROGRAMS / "hazards/ring_reader.c"), *agent, *map(str, ENGINE_SOURCES))
    checked = ("-O1", "-g1", "-fsanitize=thread", "-Dsyscall=one_mapping_syscall", *flags)
    program = build("hazards/ring_writers.c", *sources, *AGENT_FLAGS, *checked)
    variables = {
        "ITT_COLLECTOR_SAMPLE_BYTES": str(sample_bytes),
        "ITT_COLLECTOR_MAX_WAIT_MS": "60000",
        "TSAN_OPTIONS": "halt_on_error=1",
    }
    # Older ThreadSanitizers cannot cope with a wide random address space.
    command = ["setarch", "--addr-no-randomize", program]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_the_ring_has_no_race(build, sample_bytes):
    done = under_thread_sanitizer(build, sample_bytes)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "3 live\n")


def test_the_sanitizer_finds_the_race_once_releases_are_relaxed(build, tmp_path):
    weakening = tmp_path / "relaxed.h"
    weakening.write_text(
        "#include <stdatomic.h>\n#define memory_order_release memory_order_relaxed\n"
    )
    assert "data race" in under_thread_sanitizer(build, 0, "-O0", f"-include{weakening}").stderr
