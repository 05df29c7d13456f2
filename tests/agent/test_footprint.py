"""The agent leaves the target its address space, its locked memory and half of /dev/shm."""

import os

import pytest

from collector import layout
from support.outside import require
from support.product import one, segments, status_bytes

MODES = pytest.mark.parametrize("sample_bytes", [0, "512K"], ids=["exact", "sampled"])


@pytest.fixture
def footprint(build):
    return build("hazards/footprint.c")


def limited(*limits):
    """The start of a command that has these limits, and no right to exceed RLIMIT_MEMLOCK."""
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
    assert 256 << 10 < with_agent - without < 1280 << 10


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
    process = one(daemon.processes(), program="footprint")
    assert (process["complete"], process["overflows"]) == (True, {})


def test_the_agent_takes_an_eighth_of_a_limited_address_space(footprint, daemon, start_target):
    limit = 48 << 20
    target = start_target(*limited(f"--as={limit}"), footprint, "grows", "17", malloc=True)
    target.reached()
    before = status_bytes(target.process.pid, "VmSize")
    target.proceed()
    target.reached()
    assert status_bytes(target.process.pid, "VmSize") - before <= limit / 8
    process = one(daemon.processes(), program="footprint")
    assert process["heaps"][0]["allocations"] == 1 << 17
    assert process["overflows"]["shared_memory"]


def test_threads_that_get_no_lane_use_up_no_ring(footprint, start_target):
    command = (*limited(f"--fsize={4 << 20}"), footprint, "simultaneous_threads", "400")
    start_target(*command, malloc=True, sample_bytes="1G").finish()
    headers = map(header_of, segments())
    (tables,) = [header.tables for header in headers if header.tables[layout.Table.LANES].refused]
    lanes, events = tables[layout.Table.LANES], tables[layout.Table.EVENTS]
    assert events.count - 1 == 128 * (lanes.count - 1)
