"""What happens when memory, descriptors or /dev/shm run out, or a target passes a limit.

Nothing may break, and whatever could not be recorded must be counted.
"""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from support.outside import eventually, output_of, require, require_namespaces
from support.product import leaked_under, one, pick, segments, sites_in, status_bytes


def under_ulimit(setting):
    """A prefix for a command, so that it runs under this ulimit. `-f` limits its segment's size."""
    return "sh", "-c", f'ulimit {setting}; exec "$@"', "sh"


def test_millions_of_blocks_leave_the_daemon_within_its_memory(
    loads, mallocs, start_daemon, start_target, scaled
):
    blocks, limit = scaled((4_000_000, 160 << 20), (40_000_000, 512 << 20))
    daemon = start_daemon(f"--max-memory={limit}")
    target = start_target(loads, "hoard", str(blocks), malloc=True)
    target.reached()
    start_target(loads, "two_phases", "5000", "0", malloc=True).reached()
    hog, modest = daemon.processes()
    assert hog["incomplete_reasons"] == ["block_limit"]
    assert hog["heaps"][0]["live_blocks"] + hog["overflows"]["daemon_blocks"] == blocks
    assert hog["heaps"][0]["live_blocks"] > limit / 200
    assert (modest["complete"], modest["heaps"][0]["live_blocks"]) == (True, 10_000)
    assert daemon.metric("itt_overflows_total", program="loads", limit="daemon_blocks")
    assert "--max-memory" in daemon.get("/")
    assert (
        status_bytes(daemon.process.pid, "VmHWM")
        < daemon.metric("itt_collector_memory_limit_bytes")
        == limit
    )

    full = daemon.metric("itt_collector_resident_bytes")
    target.proceed()
    target.reached()
    hog, _ = daemon.processes()
    assert pick(hog["heaps"][0], "frees", "live_blocks") == (blocks, 0)
    assert not any(hog["anomalies"].values())
    eventually(lambda: daemon.metric("itt_collector_resident_bytes") < full - limit / 8)
    daemon.stop()


def test_a_limit_on_the_daemons_data_is_its_default(start_daemon):
    daemon = start_daemon(inside=under_ulimit(f"-d {600 << 10}"))
    assert daemon.metric("itt_collector_memory_limit_bytes") == 300 << 20
    daemon.stop()


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_sites_past_the_daemons_memory_go_under_other(
    loads, start_daemon, start_target, sample_bytes
):
    daemon = start_daemon("--max-memory=128M")
    start_target(loads, "many_stacks", "100000", malloc=True, sample_bytes=sample_bytes).reached()
    (process,) = daemon.processes()
    assert process["complete"]
    assert sum(site["live_bytes"] for site in process["sites"]) == process["heaps"][0]["live_bytes"]
    assert process["sites"][0]["frames"] == []
    assert process["overflows"]["daemon_sites"]
    daemon.metrics()
    assert status_bytes(daemon.process.pid, "VmHWM") < 128 << 20
    daemon.stop()


def test_stacks_past_a_processs_quota_are_cut_short(loads, product):
    outcome = product.run(*under_ulimit("-f 4096"), loads, "many_stacks", "20000", input="")
    process = one(outcome.processes, program="loads")
    assert sum(site["live_blocks"] for site in process["sites"]) == 20_000
    cut_short = [site for site in process["sites"] if site["truncated"] or not site["frames"]]
    refusals = process["overflows"].get("sites", 0) + process["overflows"].get("frames", 0)
    assert sum(site["live_blocks"] for site in cut_short) == refusals
    assert any(site["frames"] for site in cut_short)
    assert "Limits were met" in outcome.stderr


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_a_leak_that_starts_after_the_tables_have_filled_has_a_name(loads, product, sample_bytes):
    command = (*under_ulimit("-f 1024"), loads, "leak_after_many_stacks")
    outcome = product.run(*command, flags=[f"--sample-bytes={sample_bytes}"])
    process = one(outcome.processes, program="loads")
    assert {"sites", "frames"} & process["overflows"].keys()
    leak = one(process["sites"], live_bytes=4321)
    assert [frame["function"] for frame in leak["frames"]][:2] == [
        "late_leak",
        "leak_after_many_stacks",
    ]


def test_deep_stacks_are_counted(mallocs, product):
    process = product.run(mallocs, "deep").process
    assert process["overflows"] == {"stack_depth": 1}


def test_long_names_are_counted(scenarios, product):
    process = product.run(scenarios, "names", "n" * 300, flags=["--no-malloc"], input="").process
    assert process["overflows"] == {"name_length": 3}


@pytest.mark.parametrize(("sample_bytes", "reason"), [(0, "events_lost"), (1, "sample_limit")])
def test_threads_past_the_limit_are_tallied_and_counted(mallocs, product, sample_bytes, reason):
    command = (*under_ulimit("-f 16384"), mallocs, "crowd")
    process = product.run(*command, flags=[f"--sample-bytes={sample_bytes}"]).processes[-1]
    assert reason in process["incomplete_reasons"]
    assert process["overflows"]["threads"]
    assert process["heaps"][0]["allocations"] > 2000 * 2001
    assert leaked_under(process, "in_crowd") <= 2000 * 100


def test_processes_past_the_limit_wait_their_turn(mallocs, loads, start_daemon, start_target):
    daemon = start_daemon(inside=under_ulimit("-n 51"))
    followed = [start_target(mallocs, "leak_and_wait", malloc=True) for _ in range(3)]
    eventually(lambda: len(daemon.processes()) == 3)
    # Even if told to wait for ever, a target must not wait for a daemon that turned it away.
    endless_wait = {"ITT_COLLECTOR_MAX_WAIT_MS": "forever"}
    start_target(loads, "two_phases", "1", "100000", malloc=True, variables=endless_wait).finish()
    start_target(loads, "two_phases", "5", "0", malloc=True).reached()
    eventually(lambda: daemon.metric("itt_collector_overflows_total", limit="processes") == 2)
    eventually(lambda: len(segments()) == 4)
    followed[0].finish()
    process = eventually(lambda: [p for p in daemon.processes() if p["program"] == "loads"])[0]
    assert (process["complete"], process["heaps"][0]["live_bytes"]) == (True, 10_000)
    assert "room for 3 processes" in daemon.stop()


def test_short_workers_do_not_grow_the_daemons_series_memory_or_descriptors(
    loads, start_daemon, start_target, tmp_path, scaled
):
    warm_up, more = scaled((1200, 800), (2000, 8000))
    daemon = start_daemon("--state-dir", tmp_path)
    target = start_target(loads, "short_workers", str(warm_up), str(more), malloc=True)
    levels = []
    for total in (warm_up, warm_up + more):
        target.reached()
        metrics, pid = daemon.metrics(), daemon.process.pid
        assert (
            daemon.metric("itt_heap_allocations_total", program="loads", domain="malloc") == total
        )
        levels.append(
            (len(metrics), len(os.listdir(f"/proc/{pid}/fd")), status_bytes(pid, "VmRSS"))
        )
        target.proceed()
    (series, descriptors, memory), later = levels
    assert later[0] <= series + 1
    assert later[1] <= descriptors + 3
    assert later[2] < memory + (12 << 20)
    assert daemon.metric("itt_collector_overflows_total", limit="ended_processes") == total - 256
    daemon.stop()
    assert len(list((tmp_path / "exits").iterdir())) == 1000
    assert not segments()


@pytest.fixture
def small_shm(start_daemon):
    """A daemon with a private /dev/shm of 64 MB, and a command prefix that joins it there."""
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    daemon = start_daemon(inside=(*require_namespaces("--mount"), "sh", "-c", mount, "sh"))
    enter = (require("nsenter"), f"--target={daemon.process.pid}", "--user", "--mount")
    return daemon, (*enter, "--preserve-credentials")


def fill(daemon):
    """Uses up all the space in the daemon's private /dev/shm."""
    path = Path(f"/proc/{daemon.process.pid}/root/dev/shm/filler")
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        while file.write(bytes(1 << 16)):
            pass


def test_forty_workers_share_a_small_shm(loads, small_shm, start_target):
    daemon, inside = small_shm
    start_target(*inside, loads, "busy_workers", "40", malloc=True).finish()
    workers = [process for process in daemon.processes() if sites_in(process, "kept")]
    assert [(p["complete"], leaked_under(p, "kept")) for p in workers] == [(True, 2000)] * 40
    daemon.stop()


@pytest.mark.parametrize("portable", ["0", "1"])
@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_a_shm_that_fills_up_harms_nobody_and_is_named(
    loads, small_shm, start_target, sample_bytes, portable
):
    daemon, inside = small_shm
    settings = {
        "malloc": True,
        "sample_bytes": sample_bytes,
        "variables": {"ITT_COLLECTOR_PORTABLE": portable},
    }
    target = start_target(*inside, loads, "busy_workers", "8", **settings)
    target.reached()
    daemon.processes()
    fill(daemon)
    start_target(*inside, loads, "two_phases", "100", "100", **settings).finish()
    assert daemon.metric("itt_collector_shm_free_bytes") == 0
    assert "/dev/shm is full" in daemon.process.stderr.readline()
    target.finish()
    workers = [process for process in daemon.processes() if sites_in(process, "dropped")]
    assert len(workers) == 8
    assert any(process["overflows"].get("shared_memory") for process in workers)
    for process in workers:
        assert process["heaps"][0]["allocations"] > 60_200
        assert leaked_under(process, "dropped") == 0
        assert process["heaps"][0]["live_bytes"] < 3000
        assert not process["complete"] or process["heaps"][0]["live_bytes"] >= 2000
    assert "had no more room" in " ".join(daemon.get("/").split())
    daemon.stop()


@pytest.mark.parametrize("scenario", ["raw_mapping", "fragments"])
def test_growth_outside_the_heap_is_named(loads, daemon, start_target, scenario):
    target = start_target(loads, scenario, malloc=True)
    target.reached()
    (process,) = daemon.processes()
    assert process["heaps"][0]["live_bytes"] < 1 << 20
    assert (
        process["untracked_bytes"] == process["resident_bytes"] - process["heaps"][0]["live_bytes"]
    )
    assert daemon.metric("itt_untracked_bytes", program="loads") > 60 << 20
    assert "Untracked: " in daemon.get("/")
    target.finish()
    assert one(daemon.processes())["last_resident_bytes"] > 60 << 20
    assert "untracked memory included" in " ".join(daemon.get("/").split())


def test_an_allocator_linked_into_the_program_is_all_untracked(hazards, daemon, start_target):
    start_target(hazards, "own_allocator", malloc=True).reached()
    (process,) = daemon.processes()
    assert process["untracked_bytes"] > 64 << 20
    assert "Untracked: " in daemon.get("/")


def test_two_processes_that_are_both_pid_1_are_kept_apart(loads, mallocs, daemon, start_target):
    inside = (*require_namespaces("--pid", "--fork"), "--kill-child")
    start_target(*inside, loads, "raw_mapping", malloc=True).reached()
    start_target(*inside, mallocs, "leak_and_wait", malloc=True).reached()
    large, small = (one(daemon.processes(), program=name, pid=1) for name in ("loads", "mallocs"))
    assert (leaked_under(large, "kept"), leaked_under(small, "leak")) == (1000, 777)
    assert large["resident_bytes"] > 64 << 20 > 8 * small["resident_bytes"]


def test_a_shell_with_the_variables_exported_leaves_nothing(
    start_daemon, product, namespace, scaled
):
    variables = product.variables("--malloc")
    daemon = start_daemon(variables=variables)
    commands = scaled(200, 1000)
    script = f"for i in $(seq {commands}); do cat /dev/null; done"
    output_of("sh", "-c", script, env=os.environ | variables)
    programs = {dict(labels).get("program") for _, labels in daemon.metrics()}
    assert "cat" in programs
    assert not any(name.startswith(("python", "itt-", "collector")) for name in programs - {None})
    daemon.stop()
    assert not list(Path("/dev/shm").glob(f"{namespace}.*"))


def test_the_daemon_reports_its_own_health(scenarios, daemon, start_target):
    target = start_target(scenarios, "burst", variables={"ITT_COLLECTOR_MAX_WAIT_MS": "1"})
    target.reached()
    assert daemon.metric("itt_collector_scrape_duration_seconds") is None
    daemon.process.send_signal(signal.SIGSTOP)
    target.proceed()
    target.reached()
    daemon.process.send_signal(signal.SIGCONT)
    health = {name: value for (name, labels), value in daemon.metrics().items() if not labels}
    assert health["itt_collector_lost_events_total"] == one(daemon.processes())["lost_events"] > 0
    assert (
        health["itt_collector_events_total"] + health["itt_collector_lost_events_total"] > 200_000
    )
    for name in (
        "drain_lag_seconds",
        "scrape_duration_seconds",
        "resident_bytes",
        "shm_free_bytes",
    ):
        assert health[f"itt_collector_{name}"] > 0
