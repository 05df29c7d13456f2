"""Leak suspects of a real process, through a daemon's reports, metrics and post-mortems."""

import json
import os
from pathlib import Path

import pytest

from collector.base import room
from collector.storage import capture
from support.outside import eventually
from support.product import functions, one

MODES = {"exact": 0, "sampled": 8192}
LEAKS = ["lose", "hoard", "enqueue"]


def suspects_of(process):
    sites = sorted(
        (s for s in process["sites"] if s["suspect"]), key=lambda s: s["suspect"]["rank"]
    )
    return {functions(site)[0]: site["suspect"] for site in sites}


def published(daemon):
    series = (dict(labels) for name, labels in daemon.metrics() if name == "itt_heap_suspect_bytes")
    return {(labels["program"], labels["site"].split()[0]) for labels in series}


@pytest.mark.slow
def test_suspects_stay_through_idle_time_a_restart_and_into_the_post_mortem(
    build, start_daemon, start_target, product, tmp_path
):
    state, program = tmp_path / "state", build("heap/leak_then_rest.c")
    daemon = start_daemon("--state-dir", state)
    targets = [
        start_target(
            program, malloc=True, sample_bytes=size, variables={"ITT_COLLECTOR_PROGRAM": mode}
        )
        for mode, size in MODES.items()
    ]
    assert [target.reached() for target in targets] == ["idle"] * len(MODES)
    expected = {(mode, site) for mode in MODES for site in LEAKS}
    eventually(lambda: published(daemon) == expected)
    assert "numpy" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
    for process in daemon.processes():
        assert suspects_of(process)["enqueue"]["evidence"] == "backlog"

    for target in targets:
        assert product("scan", str(target.process.pid)).returncode == 1

    def exact_suspects():
        return suspects_of(one(daemon.processes(), program="exact"))

    daemon.stop()
    daemon = start_daemon("--state-dir", state)
    eventually(lambda: exact_suspects()["lose"]["idle_seconds"] > 5)
    eventually(lambda: published(daemon) == expected)
    lose, hoard, _ = exact_suspects().values()
    assert lose["evidence"] == "survivors"
    assert lose["lost_bytes"] > lose["grown_bytes"] * 0.9
    assert hoard["lost_bytes"] == 0

    for target in targets:
        target.process.kill()
    eventually(lambda: not published(daemon))
    daemon.stop()
    for mode in MODES:
        arguments = "report", state, "--last-exit", mode
        (process,) = json.loads(product(*arguments, "--format", "json").stdout)["processes"]
        assert list(suspects_of(process)) == LEAKS
        assert suspects_of(process)["lose"]["lost_bytes"] > 0

    # The sites fill the cgroup together.
    saved = tmp_path / "saved.capture"
    product(*arguments, "--format", "capture", "-o", saved)
    report = capture.load(str(saved))
    per_hour = sum(suspect["bytes_per_hour"] for suspect in suspects_of(process).values())
    limited = report.processes[0]._replace(cgroup_free_bytes=2 * per_hour)
    saved.write_bytes(capture.encode(report._replace(processes=(limited,))))
    (process,) = json.loads(product("report", saved, "--format", "json").stdout)["processes"]
    assert suspects_of(process)["lose"]["seconds_to_limit"] == pytest.approx(7200, abs=1)
    text = " ".join(product("report", saved).stdout.split())
    assert "reaches its cgroup's memory limit in " in text
    assert "A scan found ~" in text
    top = json.loads(product("report", saved, "--format", "json", "--top", "1").stdout)
    assert list(suspects_of(*top["processes"])) == ["lose"]


@pytest.mark.parametrize(
    ("is_version_1", "limit", "free"),
    [(False, "5000", 4100), (False, "max", None), (True, "5000", 4100), (True, 2**63 - 4096, None)],
)
def test_the_room_in_a_cgroup(tmp_path, monkeypatch, is_version_1, limit, free):
    names = ("limit_in_bytes", "usage_in_bytes") if is_version_1 else ("max", "current")
    stat = "total_" * is_version_1 + "inactive_file 100"
    for name, text in zip((*names, "stat"), (limit, 1000, stat), strict=True):
        (tmp_path / f"memory.{name}").write_text(f"{text}\n")
    monkeypatch.setattr(room, "_cgroup", lambda *_: ([tmp_path], is_version_1))
    assert room.cgroup_free_bytes(os.getpid()) == free
