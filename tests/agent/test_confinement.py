"""Programs that confine themselves with seccomp, chroot or resource limits.

The agent must not break such a program. If it misses allocations, the results must say so.
"""

import os
import subprocess

import pytest

from support.outside import output_of, require_library
from support.product import functions, leaked_under, one

MODES = pytest.mark.parametrize("mode", [[], ["--sample-bytes=1"]], ids=["exact", "sampled"])
OVER_LIMIT, INCONCLUSIVE = 1, 4  # exit statuses of `check`


@pytest.fixture
def confined(build):
    return build("hazards/confined.c", require_library("libseccomp.so"))


def number_of(call):
    """The number of a system call on this machine, as text."""
    source = f"#include <sys/syscall.h>\nSYS_{call}"
    return output_of("gcc", "-E", "-P", "-", input=source).strip()


@pytest.mark.parametrize("how", ["chroot", "nofile", "fsize"])
def test_a_worker_without_a_segment_makes_a_check_inconclusive(confined, product, tmp_path, how):
    if how == "chroot" and os.geteuid():
        pytest.skip("only root may call chroot")
    done = product("check", "--max-leaked=1M", "--", confined, "worker", how, tmp_path)
    assert done.returncode == INCONCLUSIVE
    assert "1 process was not observed" in done.stdout + done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may change its user")
def test_a_worker_that_drops_root_keeps_its_name_in_a_check(confined, product):
    command = ("env", "ITT_COLLECTOR_PROGRAM=shop", confined, "worker", "setuid")
    assert product("check", "--max-leaked=1M", "--program=shop", "--", *command).returncode == (
        OVER_LIMIT
    )


@MODES
def test_under_a_killing_filter_the_agent_works_within_what_is_mapped(confined, product, mode):
    process = product.run(confined, "with_libseccomp", "10", flags=mode).process
    assert (process["complete"], process["exited"]) == (True, True)
    assert leaked_under(process, "leak") == 5 * 777
    assert sum("branch" in functions(site) for site in process["sites"]) == 1 << 10


def test_what_no_longer_fits_under_a_filter_is_labelled(confined, product):
    outcome = product.run(confined, "with_libseccomp", "15")
    assert outcome.process["heaps"][0]["allocations"] > 1 << 15
    assert outcome.process["overflows"]["seccomp"]
    assert "seccomp filter forbade" in " ".join(outcome.stderr.split())


def test_a_child_that_a_filter_keeps_from_making_a_segment_is_counted(confined, product):
    assert "1 process was not observed" in product.run(confined, "forks_under_filter").stderr


def test_a_filter_may_arrive_in_every_thread_at_once(confined, start_target):
    for _ in range(30):
        start_target(confined, "beside_a_busy_thread", malloc=True, sample_bytes=1).finish()


@pytest.mark.parametrize(
    ("function", "call"), [("prctl", "mremap"), ("syscall", "statfs"), ("syscall-prctl", "madvise")]
)
def test_a_filter_is_noticed_however_libc_installs_it(confined, product, function, call):
    parent = product.run(confined, "forbids_one", function, number_of(call)).processes[0]
    assert (parent["complete"], parent["heaps"][0]["live_bytes"]) == (True, 777)


def test_a_filter_that_spares_the_agents_calls_costs_nothing(confined, product):
    parent, child = product.run(confined, "forbids_one", "prctl", number_of("ptrace")).processes
    assert [(leaked_under(p, "leak"), p["overflows"]) for p in (parent, child)] == [(777, {})] * 2


def test_a_filter_that_the_kernel_rejects_costs_nothing(confined, product):
    process = product.run(confined, "bad_requests").process
    assert (process["complete"], process["overflows"]) == (True, {})


@pytest.mark.parametrize(
    ("call", "observed", "counted"),
    [("ptrace", True, False), ("renameat2", False, True), ("flock", False, False)],
)
def test_a_program_that_inherits_the_filter_runs_too(
    confined, mallocs, product, call, observed, counted
):
    outcome = product.run(confined, "launches", number_of(call), mallocs, "leak_once")
    assert any(process["program"] == "mallocs" for process in outcome.processes) == observed
    assert ("1 process was not observed" in outcome.stderr) == counted


def test_an_inherited_filter_does_not_keep_a_constructor_from_mapping(confined, build, product):
    library = build("hazards/maps_early.c", "-shared", "-fPIC", name="libmaps_early.so")
    program = build("heap/mallocs.c", "-Wl,--no-as-needed", library)
    assert (
        "mapped"
        in product.run(confined, "launches", number_of("flock"), program, "leak_once").stdout
    )


@MODES
def test_strict_mode_stops_the_recording(confined, product, mode):
    if subprocess.run([confined, "strict"]).returncode == 77:
        pytest.skip("a filter is in force already, which rules strict mode out")
    process = one(product.run(confined, "strict", flags=mode).processes)
    assert process["incomplete_reasons"] == ["seccomp"]
    assert process["heaps"][0]["allocations"] == 2
