"""A crash is not lost among the workers and helpers that end after it."""

import json
import signal

import pytest

from collector.daemon.backlog import Backlog, EndedSegment
from collector.daemon.budget import MOST_PROCESSES
from collector.daemon.end_order import EndOrder
from support.outside import eventually
from support.product import leaked_under, one, segments

SAMPLED = {"malloc": True, "sample_bytes": 65536}


@pytest.fixture
def families(build):
    return build("daemon/families.c")


@pytest.fixture
def last_exit(product):
    def ask(*source):
        done = product("report", *source, "--last-exit=families", "--format=json")
        assert done.returncode == 0, done.stderr
        return one(json.loads(done.stdout)["processes"])

    return ask


@pytest.mark.parametrize(("how", "has_state"), [("exit", True), ("_exit", False), ("kill", True)])
def test_a_killed_master_outranks_its_workers_and_the_next_runs_helpers(
    families, start_daemon, start_target, last_exit, tmp_path, how, has_state
):
    flags = ("--state-dir", tmp_path, "--exits-size=32K") if has_state else ("--no-state",)
    daemon = start_daemon(*flags)
    master = start_target(families, "killed_master", how, **SAMPLED)
    assert master.process.wait() == -signal.SIGKILL
    daemon.processes()
    master.process.communicate()
    assert leaked_under(last_exit(), "leak") == 64 << 20
    # More helpers than the daemon keeps in memory, and more than fit on its disk.
    start_target(families, "helpers", "280", how, **SAMPLED).reached()
    assert leaked_under(last_exit(), "leak") == 64 << 20
    assert daemon.metric("itt_collector_overflows_total", limit="ended_processes")
    if has_state:
        assert daemon.metric("itt_collector_overflows_total", limit="exit_captures")
    daemon.stop()
    if has_state:
        assert leaked_under(last_exit(tmp_path), "leak") == 64 << 20
        (tmp_path / "exits.index").unlink()
        assert leaked_under(last_exit(tmp_path), "leak") == 64 << 20


@pytest.mark.parametrize("how", ["exit", "kill"])
def test_a_launcher_does_not_hide_the_service_that_it_forked(
    families, daemon, start_target, last_exit, how
):
    launcher = start_target(families, "daemonizes", how, **SAMPLED)
    launcher.reached()
    launcher.process.wait()
    daemon.processes()
    launcher.process.communicate()
    assert leaked_under(last_exit(), "leak") == 8 << 20


def test_a_later_boot_sorts_after_an_earlier_one_whatever_the_date():
    order = EndOrder()
    from_the_future = (order.earliest()[0] + 10**6, 0, 10**18)
    order.continue_after(from_the_future)
    assert order.earliest() > from_the_future


def test_the_backlog_drops_the_smallest_forks_of_the_user_who_has_most():
    backlog = Backlog(16)
    precious = [
        EndedSegment(0, "", "main", 1, (True, 1)),
        EndedSegment(1, "", "large", 1, (False, 9)),
        EndedSegment(2, "", "of another user", 2, (False, 0)),
    ]
    dropped = backlog.add(precious)
    for number in range(100):
        dropped += backlog.add([EndedSegment(3 + number, "", str(number), 1, (False, 1))])
        assert len(backlog) <= 16
    assert dropped + len(backlog) == 103
    assert [backlog.take() for _ in precious] == precious


def test_every_child_of_a_flood_is_either_read_or_counted(
    families, start_daemon, start_target, scaled
):
    count = scaled(300, 3 * MOST_PROCESSES)
    daemon = start_daemon("--no-state")
    start_target(families, "helpers", str(count), "_exit", **SAMPLED).finish()
    eventually(lambda: not segments(), seconds=600)
    read = daemon.metric("itt_heap_allocations_total", program="families", domain="malloc")
    assert read + daemon.metric("itt_collector_overflows_total", limit="ended_backlog") == count
    daemon.stop()
