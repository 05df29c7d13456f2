"""The scan at exit: which blocks it calls lost, and what waiting for it does to a process."""

import functools
import os
import signal
import subprocess
import time

import pytest

from support.builder import PROGRAMS
from support.cache import cached_folder
from support.checking import INCONCLUSIVE, OVER_LIMIT, PASSED, each_as_its_own_program, run_check
from support.outside import missing, output_of, require, require_library, require_namespaces
from support.product import COMMAND, functions, one

ALLOCATORS = [None, "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"]
# The bytes that each scenario of losing.c loses.
LOST = {
    "shapes": 2_300_000,
    "neighbours": 5_376_032,
    "hiding_places": 1,
    "reused_addresses": 2,
    "returned_frame": 3,
    "live_frame": 4,
    "destructors": 5,
    "immediate_exit": 6,
    "running_threads": 7,
    "exit_in_thread": 8,
    "main_thread_ends_first": 9,
    "joined_threads": 10,
    "inherited": 11,
    "orphan": 12,
    "quick": 14,
    "own_break": 16,
}


@pytest.fixture
def check(product):
    return functools.partial(run_check, product.folder)


@pytest.fixture
def losing(build):
    return build("commands/losing.c")


def with_allocator(program, allocator):
    """A command that preloads the allocator for the program alone, behind the agent."""
    return f"LD_PRELOAD=$LD_PRELOAD:{require_library(allocator) if allocator else ''} {program}"


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_exactly_the_lost_bytes_are_found(check, build, allocator, optimisation, scaled):
    program = with_allocator(build("commands/losing.c", optimisation), allocator)
    for _ in range(scaled(1, 50)):
        done = check("--", *each_as_its_own_program(program, LOST))
        # Any word may happen to point to a lost block, and so hide it. That is rare enough not to
        # happen twice in a row. Too much must never be found.
        assert all(size <= LOST[name] for name, size in done.by_program.items()), done.log
        if done.by_program != LOST:
            done = check("--", *each_as_its_own_program(program, LOST))
        assert done.by_program == LOST, done.log
        assert "There may be more" not in done.log, done.log


def test_indirectly_lost_blocks_are_charged_to_the_directly_lost_ones(check, losing):
    done = check("--junit=out.xml", losing, "shapes")
    first, *cycles = done.sites
    assert functions(first)[0] == "lose_list"
    figures = ("blocks", "bytes", "indirectly_lost_blocks", "indirectly_lost_bytes")
    assert [first[name] for name in figures] == [10_000, 2_000_000, 9_900, 1_980_000]
    assert [sum(site[name] for site in cycles) for name in figures] == [1000, 300_000, 500, 150_000]
    assert "1. 19.5 KiB in 100 blocks directly lost, and 1.9 MiB in 9,900 blocks ind" in done.log


def test_run_reports_the_lost_blocks_first(product, losing):
    ran = product.run(losing, "shapes")
    scan, sites = ran.process["scan"], ran.process["sites"]
    assert (scan["method"], scan["lost_blocks"]) == ("reachability", 11_000)
    assert (scan["lost_bytes"], scan["indirectly_lost_bytes"]) == (2_300_000, 2_130_000)
    assert sum(site["lost_bytes"] for site in sites) == 2_300_000
    summary = product("run", losing, "shapes").stderr
    assert summary.index("LOST: 2.2 MiB in 11,000 blocks") < summary.index("Top sites by")


def test_a_child_of_an_unannounced_fork_is_exact_on_glibc_and_never_passes_elsewhere(check, losing):
    assert check(losing, "unannounced_fork").by_function == {"lose": 13}
    script = with_allocator(f"{losing} unannounced_fork", "libjemalloc.so.2")
    done = check("--max-leaked=13", "--", "sh", "-c", script)
    assert (done.status, "were not recorded" in done.log) == (INCONCLUSIVE, True), done.log


def test_an_unknown_allocator_never_passes_blocks_that_may_be_lost(check, losing):
    script = with_allocator(f"{losing} hiding_places", "libtbbmalloc_proxy.so.2")
    done = check("--max-leaked=1", "--", "sh", "-c", script)
    assert (done.status, "its allocator is not" in done.log) == (INCONCLUSIVE, True), done.log


def test_the_stack_of_an_ended_thread_that_nobody_joined_is_a_leak(check, losing):
    done = check("--max-leaked=3M", losing, "unjoined_threads")
    stacks = one(done.result["limits"][0]["heaps"], domain="mmap")
    assert (done.status, stacks["blocks"], stacks["bytes"] >> 20) == (OVER_LIMIT, 3, 3)
    assert all("forget_to_join" in functions(site) for site in done.sites)
    assert "never joined: losing, mmap" in done.log


def without_the_right_to_trace_others():
    """A prefix for a command, which takes away root's capability as a default container does."""
    return () if os.geteuid() else (require("setpriv"), "--bounding-set=-sys_ptrace")


def test_no_capability_is_needed_and_a_refusal_is_explained(check, losing):
    inside = without_the_right_to_trace_others()
    names = ("running_threads", "orphan")
    done = check("--", *each_as_its_own_program(losing, names), inside=inside)
    assert done.by_program == {name: LOST[name] for name in names}, done.log
    refused = check(losing, "undumpable", inside=inside)
    assert refused.status == INCONCLUSIVE, refused.log
    assert "held 140 B in malloc, but could not be scanned at its exit: " in refused.log


def test_a_worker_that_changes_its_user_never_passes(check, losing):
    if os.geteuid():
        missing("root's right to be other users")
    for inside in ((), without_the_right_to_trace_others()):
        done = check("--program=losing", losing, "change_user", inside=inside)
        assert done.status == INCONCLUSIVE or done.by_function == {"lose": 15}, done.log
    assert done.status == INCONCLUSIVE


def test_a_process_in_its_own_pid_namespace_is_scanned(check, losing):
    prefix = require_namespaces("--pid", "--fork")
    done = check("--", *prefix, losing, "running_threads")
    assert sum(done.by_function.values()) == LOST["running_threads"], done.log


def test_threads_that_another_tracer_holds_make_the_check_inconclusive(check, losing):
    done = check("--", require("strace"), "-f", "-o", "/dev/null", losing, "exit_in_thread")
    assert (done.status, "strace (PID" in done.log) == (INCONCLUSIVE, True), done.log


@pytest.mark.parametrize(("scenario", "lost"), [("late_signal", 15), ("late_crash", 14)])
def test_a_signal_during_the_wait_does_not_change_the_end(check, losing, scenario, lost):
    done = check(losing, scenario)
    assert (done.status, done.by_function) == (OVER_LIMIT, {"lose": lost}), done.log


def test_a_vfork_child_that_calls_exit_does_not_pass_its_parent(check, losing):
    done = check(losing, "exit_in_vfork_child")
    assert done.status == INCONCLUSIVE, done.log


@pytest.mark.parametrize("is_killed_first", [True, False])
def test_a_process_ends_although_the_check_is_killed(spawn, losing, is_killed_first):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    gate = spawn(COMMAND, "check", "--", "sh", "-c", f"{losing} keep_and_wait; echo $?", **pipes)
    assert gate.stdout.readline() == "kept\n"
    gate.send_signal(signal.SIGKILL if is_killed_first else signal.SIGSTOP)
    gate.stdin.close()
    if not is_killed_first:
        time.sleep(0.2)
        gate.kill()
    assert gate.stdout.readline() == "0\n"


@pytest.mark.parametrize(
    "flags", [("--test",), (), ("-O", "-Clto"), ("-O", "-Cstrip=symbols")], ids=" ".join
)
def test_a_tidy_rust_program_passes(check, flags, scaled):
    source = PROGRAMS / "commands/tidy.rs"
    compile_ = (require("rustc"), "--edition=2021", "-Adead_code", *flags, source, "-o")
    key = (flags, source.read_text(), output_of(compile_[0], "--version"))
    program = cached_folder(key, lambda folder: output_of(*compile_, folder / "tidy")) / "tidy"
    names = ["naps"] if "--test" in flags else ["channel", "scope", "stdin", "leak"]
    for _ in range(scaled(1, 50)):
        done = check("--", *each_as_its_own_program(program, names))
        expected = (PASSED, {}) if "--test" in flags else (OVER_LIMIT, {"leak": 777})
        assert (done.status, done.by_program) == expected, done.log
