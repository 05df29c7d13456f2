"""Saved state: what the next daemon knows after a clean stop, a kill, or damage."""

import re
import socket
import stat
import time

import pytest

from support.outside import eventually
from support.product import leaked_under, one, pick, segments, sites_in, totals_of

# These fields are measured anew for each report, so they differ even without a restart.
OF_THE_MOMENT = (
    "resident_bytes",
    "untracked_bytes",
    "history",
    "growth_since",
    "memory",
    "memory_bytes",
)
WITH_TIME = dict.fromkeys(("growth_bytes", "suspect", "mean_age_seconds", "oldest_age_seconds"))


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def restartable(start_daemon, state):
    return lambda *flags: start_daemon("--state-dir", state, *flags)


def figures(daemon):
    processes = [{k: v for k, v in p.items() if k not in OF_THE_MOMENT} for p in daemon.processes()]
    for site in (site for p in processes if p["running"] for site in p["sites"]):
        # A profile counts live blocks as freed now, in no fixed order, so it changes each time.
        site["memprof"] = {k: v for k, v in site["memprof"].items() if not re.search("ime|Cpu", k)}
    for part in (part for p in processes if p["running"] for part in p["sites"] + p["heaps"]):
        part |= WITH_TIME
    metrics = {
        (name, labels): value
        for (name, labels), value in daemon.metrics().items()
        if not name.endswith(OF_THE_MOMENT)
        and (name.endswith("_total") or "_collector_" not in name)
    }
    return processes, metrics


@pytest.mark.parametrize("sample_bytes", [0, 4096])
def test_a_clean_restart_continues_every_figure(
    build, loads, mallocs, scenarios, restartable, start_target, tmp_path, sample_bytes
):
    first = restartable()
    (deleted := tmp_path / "deleted").write_bytes(mallocs.read_bytes())
    deleted.chmod(0o755)
    start_target(deleted, "leak_once", malloc=True).finish()
    start_target(scenarios, "anomalies").finish()
    start_target(scenarios, "names", "a", "b").reached()
    target = start_target(
        loads, "two_phases", "3000", "1000", malloc=True, sample_bytes=sample_bytes
    )
    target.reached()
    before = figures(first)
    deleted.unlink()
    first.stop()

    second = restartable()
    assert figures(second) == before
    assert leaked_under(before[0][0], "leak") == 777
    second.stop()

    # While no daemon runs, the target frees blocks that only the saved state knows of.
    target.finish()
    third = restartable()
    process = one(third.processes(), program="loads")
    (heap,) = process["heaps"]
    assert pick(process, "complete", "running") == (True, False)
    assert pick(heap, "allocations", "frees", "unverified_bytes") == (7000, 4000, 0)
    # Not its live bytes then, which are scaled down if the estimates exceed the exact total.
    kept = sites_in(one(before[0], program="loads"), "kept")
    assert heap["live_bytes"] == sum(site["allocated_bytes"] for site in kept) > 0
    (dropped,) = sites_in(process, "dropped")
    assert sum(dropped["lifetime_histogram"]) == dropped["allocations"]
    assert not any(process["anomalies"].values())
    third.stop()


def test_a_large_heap_survives_a_restart(loads, restartable, start_target, scaled):
    blocks = scaled(1_000_000, 20_000_000)
    first = restartable()
    target = start_target(loads, "hoard", str(blocks), malloc=True)
    target.reached()
    first.stop()
    second = restartable()
    assert one(second.processes())["heaps"][0]["live_blocks"] == blocks
    target.finish()
    (process,) = second.processes()
    assert pick(process["heaps"][0], "frees", "live_blocks") == (blocks, 0)
    assert process["complete"]
    second.stop()


def test_a_restart_under_a_lower_limit_gives_no_false_leak(loads, restartable, start_target):
    first = restartable()
    target = start_target(loads, "hoard", "2000000", malloc=True)
    target.reached()
    first.stop()
    second = restartable("--max-memory=128M")
    target.finish()
    (process,) = second.processes()
    assert process["incomplete_reasons"] == ["block_limit"]
    assert process["heaps"][0]["live_bytes"] == leaked_under(process, "kept") == 0
    second.stop()


@pytest.mark.parametrize("stale_state", [False, True])
def test_after_a_kill_earlier_blocks_are_unverified(loads, restartable, start_target, stale_state):
    daemon = restartable()
    target = start_target(loads, "two_phases", "100", "10", malloc=True)
    target.reached()
    if stale_state:
        daemon.stop()
        daemon = restartable()
    target.proceed()
    target.reached()
    assert one(daemon.processes())["complete"]
    daemon.kill()
    daemon = restartable()
    (process,) = daemon.processes()
    assert process["incomplete_reasons"] == ["daemon_restarted"]
    assert pick(process["heaps"][0], "live_bytes", "unverified_bytes") == (0, 100_000)
    assert pick(process["heaps"][0], "allocations", "frees") == (210, 110)
    daemon.stop()


def test_without_state_the_next_daemon_says_that_it_missed_the_start(
    scenarios, start_daemon, start_target
):
    first = start_daemon()
    target = start_target(scenarios, "burst")
    target.reached()
    assert first.processes()[0]["complete"]
    first.stop()
    second = start_daemon()
    target.finish()
    (process,) = second.processes()
    assert process["incomplete_reasons"] == ["daemon_restarted"]
    assert pick(process["heaps"][0], "allocations", "frees", "live_bytes") == (100_011, 100_010, 7)
    second.stop()


def test_no_published_total_falls_after_a_kill(mallocs, restartable, start_target):
    first = restartable()
    target = start_target(mallocs, "workers", malloc=True)
    target.reached()
    target.proceed()
    target.reached()
    before = {k: v for k, v in totals_of(first.metrics()).items() if "_collector_" not in k[0]}
    first.kill()
    second = restartable()
    after = second.metrics()
    assert len(before) > 40
    assert {key: after[key] for key in before} == before
    second.stop()


def test_a_kill_neither_loses_nor_revives_a_process_that_had_ended(
    loads, restartable, start_target, state, namespace
):
    daemon = restartable()
    target = start_target(loads, "two_phases", "100", "50", malloc=True)
    target.reached()
    daemon.stop()
    daemon = restartable()
    saved = (path := state / f"{namespace}.state").read_bytes()
    target.finish()
    eventually(lambda: path.read_bytes() != saved)
    (capture,) = (state / "exits").iterdir()
    daemon.kill()
    evidence = capture.read_bytes()
    daemon = restartable()
    assert daemon.metric("itt_heap_allocations_total", program="loads", domain="malloc") == 250
    assert daemon.processes() == []
    daemon.stop()
    assert capture.read_bytes() == evidence


def test_the_processes_that_had_room_keep_it(loads, mallocs, start_daemon, start_target, state):
    def with_room_for_two():
        return start_daemon(
            "--state-dir", state, inside=("sh", "-c", 'ulimit -n 50; exec "$@"', "sh")
        )

    daemon = with_room_for_two()
    start_target(loads, "hoard", "1000", malloc=True).reached()
    daemon.processes()
    for _ in range(6):
        start_target(mallocs, "leak_and_wait", malloc=True).reached()
    before = figures(daemon)[0]
    daemon.stop()
    daemon = with_room_for_two()
    assert figures(daemon)[0] == before
    daemon.stop()


def test_a_process_whose_segment_went_between_two_daemons_is_not_a_leak(
    mallocs, restartable, start_target
):
    first = restartable()
    start_target(mallocs, "leak_and_wait", malloc=True).reached()
    first.stop()
    segments()[0].unlink()
    second = restartable()
    (process,) = second.processes()
    assert process["incomplete_reasons"] == ["daemon_restarted"]
    assert pick(process["heaps"][0], "live_bytes", "unverified_bytes") == (0, 777)
    assert second.metric("itt_heap_allocations_total", program="mallocs", domain="malloc") == 1
    second.stop()


def test_a_process_that_was_killed_between_two_daemons_keeps_its_resident_memory(
    mallocs, restartable, start_target
):
    first = restartable()
    (target := start_target(mallocs, "leak_and_wait", malloc=True)).reached()
    eventually(lambda: [process for process in first.processes() if process["memory"]])
    first.stop()
    target.process.kill()
    target.process.wait()
    second = restartable()
    (ended,) = eventually(lambda: [p for p in second.processes() if not p["running"]])
    assert ended["memory"]["parts"]["files"] > 0
    second.stop()


def test_a_reading_from_long_before_the_end_is_not_given_as_the_last(
    mallocs, restartable, start_target
):
    first = restartable()
    (target := start_target(mallocs, "leak_and_wait", malloc=True)).reached()
    eventually(lambda: [process for process in first.processes() if process["memory"]])
    first.stop()
    time.sleep(4)
    target.finish()
    second = restartable()
    (ended,) = eventually(lambda: [p for p in second.processes() if not p["running"]])
    assert ended["memory"] is None
    second.stop()


DAMAGE = [
    (lambda data: b"", "cut short"),
    (lambda data: data[:-1], "cut short"),
    (lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:], "checksum"),
    (lambda data: re.sub(rb"state.", b"state\x63", data, count=1), "version 99"),
    (lambda data: b'{"format": 1}\r\n', "not saved state"),
]


def test_damaged_state_is_set_aside_and_never_overwritten(
    mallocs, restartable, start_target, state, namespace
):
    daemon = restartable()
    start_target(mallocs, "leak_and_wait", malloc=True).reached()
    daemon.stop()
    path = state / f"{namespace}.state"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    good = path.read_bytes()
    for damage, complaint in DAMAGE:
        path.write_bytes(damage(good))
        daemon = restartable()
        assert str(path) in daemon.early_log
        assert complaint in daemon.early_log
        assert one(daemon.processes())["incomplete_reasons"] == ["daemon_restarted"]
        daemon.stop()
    kept = sorted(aside.read_bytes() for aside in state.glob("*.damaged-*"))
    assert kept == sorted(damage(good) for damage, _ in DAMAGE)


def test_a_save_that_fails_leaves_the_earlier_state(
    loads, start_daemon, start_target, state, namespace
):
    start_daemon("--state-dir", state).stop()
    path = state / f"{namespace}.state"
    earlier = path.read_bytes()
    daemon = start_daemon(
        "--state-dir", state, inside=("sh", "-c", 'ulimit -f 64; exec "$@"', "sh")
    )
    start_target(loads, "hoard", "10000", malloc=True).reached()
    daemon.process.terminate()
    log = daemon.process.communicate()[1]
    assert (daemon.process.returncode, log) == (
        1,
        f"itt-collector: cannot write {path}: File too large\n",
    )
    assert path.read_bytes() == earlier
    assert sorted(state.iterdir()) == [state / "exits", path]


def test_a_stop_under_load_with_a_stalled_client_saves_its_state(loads, restartable, start_target):
    first = restartable()
    start_target(loads, "many_stacks", "5000", malloc=True).reached()
    busy = start_target(loads, "endless", malloc=True)
    busy.reached()
    busy.proceed()
    eventually(lambda: first.metric("itt_collector_events_total") > 1_000_000)
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", int(first.url.rpartition(":")[2])))
        stalled.sendall(b"GET /api/v1/report HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stalled.recv(12).endswith(b" 200")
        assert first.stop() == ""
    second = restartable()
    idle, loaded = second.processes()
    assert (idle["complete"], len(idle["sites"])) == (True, 5000)
    assert loaded["incomplete_reasons"] == ["events_lost"]
    assert one(sites_in(loaded, "kept"))["unverified_bytes"] == 100_000
    assert busy.process.poll() is None
    second.stop()
