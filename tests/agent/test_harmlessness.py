"""Conditions under which the agent could crash, hang or change the program that loads it."""

import platform
import re
import subprocess

import pytest

from support import REPOSITORY, repository_files
from support.builder import AGENT_SOURCES, PLUGIN
from support.outside import eventually, output_of
from support.product import functions, one, pick, segments, status_bytes

BOTH_MODES = pytest.mark.parametrize(
    "mode", [["--no-malloc"], ["--no-malloc", "--sample-bytes=1"]], ids=["exact", "sampled"]
)


def pool_of(process):
    """The heap named "pool", which the test programs report through ITT calls."""
    return one(process["heaps"], domain="pool")


def documented_calls():
    """The system calls that docs/production.md lists, grouped by when the agent makes them."""
    table = (REPOSITORY / "docs/production.md").read_text().partition("## System calls")[2]
    rows = re.findall(r"^\| ([^|]+) \| (.*`.*) \|$", table, re.MULTILINE)
    return {when: re.findall(r"`([a-z0-9_]+)`", calls) for when, calls in rows}


def call_numbers(names):
    """The numbers of these system calls on this machine, as text."""
    source = "#include <sys/syscall.h>\n" + " ".join(f"SYS_{name}" for name in names)
    return output_of("gcc", "-E", "-P", "-", input=source).split()


def test_every_system_call_in_the_source_is_documented():
    sources = (*AGENT_SOURCES, *repository_files("collector/agent/**/*.h"))
    made = {name for path in sources for name in re.findall(r"\bsys\((\w+)", path.read_text())}
    documented = {name for names in documented_calls().values() for name in names}
    assert made == documented - {"clock_gettime", "getcpu"}
    guard = (REPOSITORY / "collector/agent/seccomp/guard.c").read_text()
    assert made == set(re.findall(r"^ +CALL\(\w+, (\w+)", guard, re.MULTILINE))


@BOTH_MODES
def test_once_started_it_makes_only_the_documented_calls(hazards, product, mode):
    # The table's rows, less those for a process's start and for __itt_av_save.
    later = [
        name
        for when, names in documented_calls().items()
        if "process's" not in when and "av_save" not in when
        for name in names
    ]
    process = product.run(
        hazards, "other_calls_kill", *call_numbers([*later, "exit_group"]), flags=mode
    ).process
    assert (process["complete"], pool_of(process)["live_bytes"]) == (True, 64)


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_whichever_call_a_filter_refuses_the_target_runs(
    hazards, daemon, start_target, sample_bytes
):
    names = sorted(
        {name for names in documented_calls().values() for name in names} - {"clock_gettime"}
    )
    numbers = call_numbers(names)
    for name, refused in (*zip(names, ([n] for n in numbers), strict=True), ("all", numbers)):
        variables = {"ITT_COLLECTOR_PROGRAM": name}
        start_target(
            hazards, "calls_fail", *refused, sample_bytes=sample_bytes, variables=variables
        ).finish()
    processes = {process["program"]: process for process in daemon.processes()}
    assert not processes.keys() & {"all", "openat", "flock", "ftruncate", "mmap", "renameat2"}
    assert len(processes) > len(names) / 2
    for name, process in processes.items():
        live = pool_of(process)["live_bytes"]
        assert live == 64 or (live == 0 and not process["complete"]), name


def test_it_loads_with_only_64_bytes_of_static_tls_left(build, hazards, product):
    """The loader keeps a little thread-local storage for libraries that dlopen loads later.

    The test finds how much by bisection, and lets another library take all but 64 bytes of it.
    """

    def library(size):
        return build("hazards/static_tls.c", *PLUGIN, f"-DSIZE={size}", name=f"tls{size}.so")

    def loads_after(size):
        return (
            subprocess.run([hazards, "open_library", library(size)], capture_output=True).returncode
            == 0
        )

    low, high = 8, 1024  # in words
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if loads_after(8 * middle) else (low, middle)
    arguments = library(8 * low - 64), library(64)
    process = product.run(
        hazards, "after_other_libraries", *arguments, flags=["--no-malloc"]
    ).process
    assert pool_of(process)["live_bytes"] == 128


@BOTH_MODES
def test_writers_stopped_in_mid_event_hold_up_nobody(hazards, product, mode):
    process = product.run(hazards, "frozen_writers", flags=mode, timeout=120).process
    assert process["complete"]
    kept = [site for site in process["sites"] if "keep_one" in functions(site)]
    assert sum(site["live_bytes"] for site in kept) == 128
    assert pool_of(process)["live_blocks"] <= 52
    assert not any(process["anomalies"].values())


@BOTH_MODES
def test_writers_killed_in_mid_event_leave_no_torn_one(hazards, product, mode):
    _, *children = product.run(hazards, "killed_writers", flags=mode).processes
    assert sum(bool(child["sites"]) for child in children) > 10
    for child in children:
        assert child["complete"]
        assert not any(child["anomalies"].values())
        for site in child["sites"]:
            assert site["live_bytes"] == 64 * site["live_blocks"] <= 128
            assert "cycles" in functions(site)


def test_no_call_of_the_agent_is_a_cancellation_point(hazards, product):
    child = product.run(hazards, "cancelled_thread", flags=["--no-malloc"]).processes[-1]
    assert pool_of(child)["live_bytes"] == 64


def test_a_domain_that_two_threads_first_use_together_is_listed_once(hazards, product):
    heaps = product.run(hazards, "contested_domains", flags=["--no-malloc"]).process["heaps"]
    listed = sorted((heap["domain"], heap["live_bytes"]) for heap in heaps)
    assert listed == [("pool", 0), *sorted((f"pool {number}", 128) for number in range(100))]


@BOTH_MODES
def test_the_agent_never_calls_malloc(hazards, product, mode):
    processes = product.run(hazards, "from_an_allocator", flags=mode).processes
    assert [pool_of(process)["live_bytes"] for process in processes] == [128, 128]


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_mlockall_commits_only_what_is_used(hazards, daemon, start_target, sample_bytes):
    target = start_target(hazards, "locked_memory", sample_bytes=sample_bytes)
    if target.reached() == "refused":
        pytest.skip("this user may not lock memory")
    target.proceed()
    target.reached()
    assert segments()[0].stat().st_blocks * 512 < 8 << 20
    assert status_bytes(target.process.pid, "VmLck") < 16 << 20


def test_a_child_does_not_keep_its_dead_parent_alive(hazards, daemon, start_target):
    target = start_target(hazards, "silent_orphan")
    assert target.reached() == "orphan"
    (parent,) = eventually(lambda: [p for p in daemon.processes() if not p["running"]])
    assert pool_of(parent)["live_bytes"] == 64
    target.finish()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program has x86-64 code")
def test_an_unknown_opcode_or_generated_code_only_ends_the_stack(hazards, product):
    process = product.run(hazards, "strange_frames", flags=["--no-malloc"]).process
    assert [functions(site)[1:] for site in process["sites"]] == [
        ["keep_here", None],
        ["keep_here", "unknown_opcode"],
    ]
    assert all(site["truncated"] for site in process["sites"])


def test_addresses_that_pass_between_threads_are_seen_in_order(loads, product, scaled):
    rounds = scaled(200_000, 20_000_000)
    process = product.run(loads, "across_threads", str(rounds)).process
    assert (process["complete"], set(process["anomalies"].values())) == (True, {0})
    assert (
        sum(site["live_bytes"] for site in process["sites"] if "hand_over" in functions(site))
        == 8000
    )


def test_a_coarse_clock_gives_no_ties(build, scenarios, product):
    """Equal stamps would leave the order of a free and the reuse of its address unknown."""
    coarse = build("hazards/coarse_clock.c", *PLUGIN, name="coarse.so")
    command = ("env", f"LD_PRELOAD={coarse}", "ITT_COLLECTOR_PORTABLE=1", scenarios, "tiny_pool")
    process = product.run(*command, flags=["--no-malloc"]).process
    assert pick(pool_of(process), "live_blocks", "live_bytes") == (3, 72)
    assert set(process["anomalies"].values()) == {0}
