"""A scan does not disturb its target, even if the scan is killed. See programs/scan/sensitive.c."""

import contextlib
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest

from collector.base import room
from collector.reachability.glibc_arenas import is_libc
from collector.tracee import forked_copy, imaging, kernel, maps
from collector.tracee.errors import TraceError
from collector.tracee.status import has_ended, read_status, thread_ids
from support.outside import eventually
from support.product import COMMAND, children


@pytest.fixture
def sensitive(build):
    return build("scan/sensitive.c")


def is_left_alone(pid):
    states = [read_status(thread) for thread in thread_ids(pid)]
    return all(state.get("TracerPid", "0") == "0" for state in states)


@pytest.mark.parametrize("arguments", [("epoll",), ("sleep",), ("compute",), ("epoll", "seccomp")])
def test_calls_signals_and_registers_are_kept(sensitive, start_bare, scan, scaled, arguments):
    target = start_bare(sensitive, *arguments)
    for _ in range(scaled(1, 200)):
        assert scan(target.process.pid, status=1)["scan"]["lost_blocks"] == 5
        assert not children(target.process.pid)
    target.finish()


def test_a_suspended_process_stays_suspended(heaps, start_bare, scan):
    target = start_bare(heaps, "arenas")
    pid = target.process.pid
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED)
    assert scan(pid, status=1)["scan"]["lost_blocks"] == 9
    eventually(lambda: all(read_status(each)["State"][0] == "T" for each in thread_ids(pid)))
    assert not children(pid)
    os.kill(pid, signal.SIGCONT)
    target.finish()


def test_it_refuses_a_pause_that_is_too_long(sensitive, start_bare, product):
    target = start_bare(sensitive, "epoll", "seccomp")
    done = product("scan", str(target.process.pid), "--max-pause=1ms")
    assert done.returncode == 4
    assert "seccomp" in done.stderr
    assert "--max-pause" in done.stderr
    target.finish()


def test_killing_the_command_leaves_nothing_behind(sensitive, start_bare, spawn, scaled):
    target, delays = start_bare(sensitive, "epoll"), random.Random(1)
    pid = target.process.pid
    for _ in range(scaled(3, 300)):
        command = spawn(COMMAND, "scan", str(pid), "-o", os.devnull, process_group=0)
        while is_left_alone(pid) and not children(pid) and command.poll() is None:
            pass
        time.sleep(delays.random() ** 3 / 20)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(command.pid, signal.SIGKILL)
        eventually(lambda: is_left_alone(pid) and not children(pid))
    target.finish()


def plan_for(pid, max_pause=30):
    code = next(each for each in maps.read_mappings(pid) if is_libc(each) and each.is_executable)
    return imaging.Plan(pid, max_pause, code, lambda _: True, lambda _: False, lambda _: None)


def die_at_step(pid, last_step):
    """Takes an image, but dies by SIGKILL at a given ptrace request to the main thread."""
    real, steps = kernel.ptrace, iter(range(last_step))

    def ptrace(request, thread, *arguments):
        is_involved = thread == pid or thread in children(pid)
        if is_involved and next(steps, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        real(request, thread, *arguments)

    kernel.ptrace = ptrace
    with imaging.take_image(plan_for(pid)):
        pass


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("activity", ["computing", "reading"])
def test_the_tracer_may_die_at_every_step(sensitive, heaps, start_bare, activity):
    command = (sensitive, "tracer_dies") if activity == "computing" else (heaps, "large", "10")
    target = start_bare(*command)
    pid = target.process.pid
    for step in range(1000):
        if not (tracer := os.fork()):
            try:
                die_at_step(pid, step)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(tracer, 0)[1])
        # The forked copy can only be reaped by the target, but it must not live on.
        eventually(lambda: all(has_ended(child) for child in children(pid)))
        eventually(lambda: int(read_status(pid)["SigBlk"], 16) >> signal.SIGTERM - 1 & 1 == 0)
        assert target.process.poll() is None, step
        if status != -signal.SIGKILL:
            break
    assert (status, step > 40) == (0, True)
    target.finish()


@pytest.fixture
def cgroups(monkeypatch, tmp_path):
    """Stands in for the cgroup of every process. A test writes its files."""
    monkeypatch.setattr(room, "_cgroup", lambda *_: ([tmp_path], False))
    (tmp_path / "memory.stat").write_text("inactive_file 0\n")
    (tmp_path / "memory.current").write_text("0\n")
    return tmp_path


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"memory.max": "max"}, None),
        ({"memory.max": "20000000"}, "it has no room for a forked copy"),
        ({"memory.high": "20000000"}, "it has no room for a forked copy"),
        ({"memory.oom.group": "1"}, "its cgroup has memory.oom.group set"),
        ({"pids.max": "10", "pids.current": "9"}, "it is near its limit on processes"),
    ],
)
def test_no_fork_where_it_could_cost_the_target_its_life(heaps, start_bare, cgroups, files, cause):
    pid = start_bare(heaps, "large", "30000").process.pid
    for name, text in files.items():
        (cgroups / name).write_text(text + "\n")
    assert forked_copy.obstacle(pid, maps.read_detailed_mappings(pid), room.room_of(pid)) == cause


def test_without_any_room_the_process_is_read_in_place(heaps, start_bare, cgroups):
    target = start_bare(heaps, "large", "30000")
    pid = target.process.pid
    (cgroups / "memory.max").write_text("20000000\n")
    with imaging.take_image(plan_for(pid)) as image:
        assert read_status(pid)["State"][0] == "t"
        assert sum(words.nbytes for _, words in image.memory.pieces(image.memory.pages)) > 3e7

    def read_slowly():
        with imaging.take_image(plan_for(pid, max_pause=0.3)) as image:
            time.sleep(0.3)
            image.memory.word(int(image.memory.pages.starts[0]))

    with pytest.raises(TraceError, match="--max-pause"):
        read_slowly()
    target.finish()


def test_reading_the_forked_copy_duplicates_no_page(heaps, start_bare):
    pid = start_bare(heaps, "large", "30000").process.pid
    with imaging.take_image(plan_for(pid)) as image:
        assert sum(words.nbytes for _, words in image.memory.pieces(image.memory.pages)) > 3e7
        rollup = Path(f"/proc/{children(pid)[0]}/smaps_rollup").read_text()
        assert int(re.search(r"Private_Dirty: *(\d+)", rollup)[1]) < 1000
