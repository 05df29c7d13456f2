"""Captures of ended processes, and a program's last exit."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

import pytest

from collector.storage import capture, post_mortems
from support import TESTS
from support.outside import eventually
from support.product import leaked_under, one, pick

(PROCESS,) = capture.load(str(TESTS / "fixtures" / "version-1.capture")).processes


def last_exit(product, program, *source):
    done = product("report", *source, "--last-exit", program, "--format=json")
    assert done.returncode == 0, done.stderr
    return one(json.loads(done.stdout)["processes"])


def test_a_programs_last_exit_can_be_had_with_or_without_a_daemon(
    mallocs, start_daemon, start_target, product, tmp_path
):
    daemon = start_daemon("--state-dir", tmp_path)
    # Both names give the same file name, and neither may steer the path.
    for scenario, name in (
        ("leak_once", "../../up"),
        ("leak_and_die", "../../up"),
        ("leak_once", "up"),
    ):
        variables = {"ITT_COLLECTOR_PROGRAM": name}
        start_target(mallocs, scenario, malloc=True, variables=variables).process.wait()
        daemon.processes()
    eventually(lambda: leaked_under(last_exit(product, "../../up", tmp_path), "leak"))
    assert len(list((tmp_path / "exits").glob("up.*.capture"))) == 3
    from_memory = last_exit(product, "../../up")
    daemon.kill()
    from_folder = last_exit(product, "../../up", tmp_path)
    daemon = start_daemon("--state-dir", tmp_path)
    from_next_daemon = one(json.loads(daemon.get("/api/v1/report?last_exit=../../up"))["processes"])
    for process in (from_memory, from_folder, from_next_daemon):
        assert (leaked_under(process, "leak"), process["exited"]) == (888, False)
    assert last_exit(product, "up")["exited"] is True
    assert "ended without exit()" in product("report", "--last-exit", "../../up").stdout
    assert "named absent is known to have ended" in product("report", "--last-exit=absent").stderr
    daemon.stop()


@contextlib.contextmanager
def memory_cgroup(limit):
    """Makes a cgroup with a memory limit, and yields the file that takes a PID to join it."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        folder = Path("/sys/fs/cgroup", controllers, own.lstrip("/"), f"itt-test-{os.getpid()}")
        setting = "memory.limit_in_bytes" if controllers else "memory.max"
        if not (folder.parent / setting).exists() or not os.access(folder.parent, os.W_OK):
            continue
        folder.mkdir()
        try:
            if (folder / setting).exists():
                (folder / setting).write_text(str(limit))
                yield folder / "cgroup.procs"
                return
        finally:
            folder.rmdir()
    # This skips even in CI, since no package could supply what is missing.
    pytest.skip("no memory cgroup can be made here")


@pytest.mark.parametrize("sample_bytes", [0, 65536])
def test_a_victim_of_the_oom_killer_leaves_a_capture(
    loads, start_daemon, start_target, product, tmp_path, sample_bytes
):
    if len(Path("/proc/swaps").read_text().splitlines()) > 1:
        pytest.skip("with swap, the OOM killer may not come")
    with memory_cgroup(64 << 20) as members:
        daemon = start_daemon("--state-dir", tmp_path)
        target = start_target(loads, "until_killed", malloc=True, sample_bytes=sample_bytes)
        target.reached()
        members.write_text(str(target.process.pid))
        target.proceed()
        assert target.process.wait() == -signal.SIGKILL
    daemon.stop()
    process = last_exit(product, "loads", tmp_path)
    assert pick(process, "complete", "exited") == (True, False)
    assert 50 << 20 < leaked_under(process, "kept") <= 66 << 20


def add(archive, program, number, age=0):
    archive.add(PROCESS._replace(program=program, id=f"{number}-0", ended_at=time.time() - age))


def kept(folder):
    return {path.name.removesuffix("-0.capture") for path in (folder / "exits").iterdir()}


def test_a_flood_of_workers_does_not_push_out_a_services_last_exit(tmp_path):
    size = len(capture.encode(capture.Report(time.time(), (PROCESS,))))
    archive = post_mortems.ExitArchive(str(tmp_path), int(size * 3.5), 3600)
    add(archive, "service", 1, age=10)
    for number in range(20):
        add(archive, "worker", number)
    assert kept(tmp_path) == {"service.1", "worker.18", "worker.19"}
    assert archive.dropped == 18
    post_mortems.ExitArchive(str(tmp_path), int(size * 2.5), 3600)
    assert kept(tmp_path) == {"service.1", "worker.19"}
    post_mortems.ExitArchive(str(tmp_path), size // 2, 3600)
    assert kept(tmp_path) == set()


def test_captures_go_when_they_are_too_old(mallocs, start_daemon, start_target, tmp_path):
    archive = post_mortems.ExitArchive(str(tmp_path), 1 << 20, float("inf"))
    add(archive, "ancient", 1, age=31 * 86400)
    add(archive, "recent", 2, age=29 * 86400)
    start_daemon("--state-dir", tmp_path).stop()
    assert kept(tmp_path) == {"recent.2"}
    daemon = start_daemon("--state-dir", tmp_path, "--exits-age=2s")
    start_target(mallocs, "leak_once", malloc=True).finish()
    eventually(lambda: any(name.startswith("mallocs.") for name in kept(tmp_path)))
    eventually(lambda: not kept(tmp_path))
    daemon.stop()


def test_a_damaged_last_capture_is_an_error_not_an_earlier_exit(product, tmp_path):
    archive = post_mortems.ExitArchive(str(tmp_path), 1 << 20, 3600)
    add(archive, "api", 1, age=10)
    add(archive, "api", 2)
    os.truncate(tmp_path / "exits/api.2-0.capture", 100)
    done = product("report", tmp_path, "--last-exit=api")
    assert (done.returncode, done.stdout) == (1, "")
    assert "api.2-0.capture is damaged" in done.stderr


def test_the_last_exit_does_not_depend_on_the_date(tmp_path):
    archive = post_mortems.ExitArchive(str(tmp_path), 1 << 20, 86400)
    for number, hours_ago in ((1, 0), (2, 3)):  # the clock was set back between them
        ended_at = time.time() - 3600 * hours_ago
        archive.add(PROCESS._replace(id=f"{number}-0", ended_at=ended_at, end_order=(1, 1, number)))
    assert post_mortems.last_exit_in(str(tmp_path), PROCESS.program).id == "2-0"
    size = max(path.stat().st_size for path in (tmp_path / "exits").iterdir())
    post_mortems.ExitArchive(str(tmp_path), size, 86400)
    assert kept(tmp_path) == {f"{PROCESS.program}.2"}


def test_a_post_mortem_of_release_0_1_0_opens_and_gives_way_to_a_newer_one(product, tmp_path):
    (tmp_path / "exits").mkdir()
    old = tmp_path / "exits" / f"{PROCESS.program}.{PROCESS.id}.capture"
    old.write_bytes((TESTS / "fixtures/version-1.capture").read_bytes())
    assert last_exit(product, PROCESS.program, tmp_path)["id"] == PROCESS.id
    archive = post_mortems.ExitArchive(str(tmp_path), 1 << 20, float("inf"))
    assert last_exit(product, PROCESS.program, tmp_path)["id"] == PROCESS.id
    archive.add(PROCESS._replace(id="2-0", end_order=(1, 1, 1)))
    assert last_exit(product, PROCESS.program, tmp_path)["id"] == "2-0"
