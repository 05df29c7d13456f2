"""The agent takes little address space and locked memory, and leaves half of /dev/shm free."""

import os
import signal
import subprocess

import pytest

from collector import layout
from support.outside import require, require_namespaces
from support.product import COMMAND, one, segments, status_bytes

MODES = pytest.mark.parametrize("sample_bytes", [0, "512K"], ids=["exact", "sampled"])


@pytest.fixture
def footprint(build):
    return build("hazards/footprint.c")


def limited(*limits):
    """A command prefix that gives it these limits, and no right to exceed RLIMIT_MEMLOCK."""
    without_right = (require("setpriv"), "--bounding-set=-ipc_lock") * (os.geteuid() == 0)
    return *without_right, require("prlimit"), *limits


def header_of(segment):
    with segment.open("rb") as file:
        return layout.SegmentHeader.from_buffer_copy(file.read(4096))


@MODES
def test_the_agent_starts_with_about_a_mebibyte(footprint, start_target, sample_bytes):
    alone = start_target(footprint, "idle")
    observed = start_target(footprint, "idle", malloc=True, sample_bytes=sample_bytes)
    assert alone.reached() == observed.reached()
    without, with_agent = (status_bytes(t.process.pid, "VmSize") for t in (alone, observed))
    assert 256 << 10 < with_agent - without < 1536 << 10


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_the_agents_growth_takes_no_locked_memory(footprint, daemon, start_target, sample_bytes):
    command = (*limited(f"--memlock={5 << 20}"), footprint, "grows_while_locked")
    target = start_target(*command, malloc=True, sample_bytes=sample_bytes)
    assert target.reached() == "locked"
    locked = status_bytes(target.process.pid, "VmLck")
    target.proceed()
    target.reached()
    assert status_bytes(target.process.pid, "VmLck") <= locked
    assert status_bytes(target.process.pid, "VmSize") > locked + (8 << 20)
    process = one(daemon.processes(top=1), program="footprint")
    assert (process["complete"], process["overflows"]) == (True, {})


def test_the_agent_takes_an_eighth_of_a_limited_address_space(footprint, daemon, start_target):
    limit = 48 << 20
    target = start_target(*limited(f"--as={limit}"), footprint, "grows", "17", malloc=True)
    target.reached()
    before = status_bytes(target.process.pid, "VmSize")
    target.proceed()
    target.reached()
    assert status_bytes(target.process.pid, "VmSize") - before <= limit / 8
    process = one(daemon.processes(top=1), program="footprint")
    assert process["heaps"][0]["allocations"] == 1 << 17
    assert process["overflows"]["shared_memory"]


def test_threads_that_get_no_lane_use_up_no_ring(footprint, start_target):
    command = (*limited(f"--fsize={4 << 20}"), footprint, "simultaneous_threads", "400")
    start_target(*command, malloc=True, sample_bytes="1G").finish()
    headers = map(header_of, segments())
    (tables,) = [header.tables for header in headers if header.tables[layout.Table.LANES].refused]
    lanes, events = tables[layout.Table.LANES], tables[layout.Table.EVENTS]
    # Each lane has only its first ring, of 128 events. Record 0 of each table is unused.
    assert events.count - 1 == 128 * (lanes.count - 1)


def with_own_shm(options):
    """A command prefix that gives it a /dev/shm of its own, mounted with these options."""
    mount = f'mount -t tmpfs -o {options} tmpfs /dev/shm && exec "$@"'
    return *require_namespaces("--mount"), "sh", "-c", mount, "sh"


def beside(daemon):
    """A command prefix that makes it share the daemon's /dev/shm."""
    target = f"--target={daemon.process.pid}"
    return require("nsenter"), target, "--user", "--mount", "--preserve-credentials"


def free_part_of_shm(process):
    """The free fraction of this process's /dev/shm, by bytes or by inodes, whichever is less."""
    room = os.statvfs(f"/proc/{process.pid}/root/dev/shm")
    return min(room.f_bavail / room.f_blocks, room.f_favail / room.f_files)


@pytest.mark.parametrize("options", ["size=8m", "size=64m,nr_inodes=100"])
def test_forks_that_outrun_the_daemon_leave_half_of_shm_and_are_counted(
    footprint, start_daemon, start_target, product, options
):
    daemon = start_daemon(inside=with_own_shm(options))
    daemon.process.send_signal(signal.SIGSTOP)
    variables = product.variables("--malloc")
    settings = (f"{name}={value}" for name, value in variables.items())
    target = start_target(*beside(daemon), "env", *settings, footprint, "forks_and_shares", "300")
    target.reached()
    assert 0.5 <= free_part_of_shm(daemon.process) < 0.6
    target.finish()
    daemon.process.send_signal(signal.SIGCONT)
    unobserved = daemon.metric("itt_collector_unobserved_processes_total", cause="no_room")
    observed = daemon.metric("itt_heap_allocations_total", program="footprint", domain="malloc")
    assert (observed + unobserved, unobserved > 100) == (300, True)
    assert f"{unobserved:.0f} processes were not observed" in product("status", daemon.url).stdout
    assert "processes were not observed" in daemon.process.stderr.readline()
    daemon.stop()


def test_segments_that_grow_leave_half_of_shm(footprint, start_target):
    command = (*with_own_shm("size=16m"), footprint, "workers_grow", "12")
    target = start_target(*command, malloc=True)
    target.reached()
    assert 0.5 <= free_part_of_shm(target.process) < 0.6


def test_run_waits_for_room_so_that_it_misses_no_process(footprint, spawn):
    command = (COMMAND, "check", "--max-leaked=1M", "--", footprint, "forks_and_shares", "150")
    assert spawn(*with_own_shm("size=9m"), *command, stdin=subprocess.DEVNULL).wait() == 0


def test_a_shm_without_a_size_has_room(footprint, start_daemon, start_target):
    daemon = start_daemon(inside=with_own_shm("size=0,nr_inodes=0"))
    start_target(*beside(daemon), footprint, "grows", "12", malloc=True).finish()
    process = one(daemon.processes(top=1), program="footprint")
    assert (process["complete"], process["overflows"]) == (True, {})
