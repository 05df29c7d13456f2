"""Pausing, detaching, threads' names, and the commands `pause` and `resume`."""

import json
import os
import platform
import socket
import subprocess
import sys
from pathlib import Path

import msgpack
import pytest

from collector.daemon import control
from support.builder import PLUGIN
from support.product import COMMAND, Target, leaked_under, one, pick, segments

MODES = pytest.mark.parametrize("sample_bytes", [0, 1], ids=["exact", "sampled"])
NOBODY = 65534


@pytest.fixture
def program(build):
    return build("itt/itt_control.c", *build.itt, "-Wno-deprecated-declarations")


def heap_of(process, domain="pool"):
    return one(process["heaps"], domain=domain)


@MODES
def test_a_pause_skips_allocations_and_nothing_else(program, product, sample_bytes):
    outcome = product.run(
        program, "pauses", flags=["--no-malloc", f"--sample-bytes={sample_bytes}"]
    )
    process = outcome.process
    assert pick(heap_of(process), "allocations", "live_bytes") == (5, 400 + 800 + 1600)
    assert heap_of(process, "slabs")["live_bytes"] == 4096
    assert not process["anomalies"]["mismatched_free"]
    assert process["counters"][0]["value"] == 1
    assert one(process["modules"], path="while_paused")["loaded"]
    assert pick(process, "incomplete_reasons", "was_paused", "collection") == (
        ["paused"],
        True,
        "on",
    )
    assert "Collection was paused" in outcome.stderr


def test_a_pause_reaches_the_shims_fast_path(program, product):
    process = product.run(program, "pausing_mallocs", flags=["--sample-bytes=1G"]).process
    (exact,) = product.run(program, "pausing_mallocs").process["heaps"]
    assert process["heaps"][0]["allocated_bytes"] == exact["allocated_bytes"] < 70_000


def test_a_pause_holds_a_thread_whose_first_call_is_a_free(program, product):
    process = product.run(program, "thread_starts_in_a_pause", flags=["--sample-bytes=1G"]).process
    assert process["heaps"][0]["allocations"] < 20
    assert process["incomplete_reasons"] == ["paused"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program has x86-64 code")
def test_a_thread_that_notices_a_resume_cannot_undo_the_next_pause(program, product):
    """The program pauses after each instruction, in turn, of the first malloc after a resume.

    It allocates 100,000 bytes only while it is paused, so those must never be counted.
    """
    process = product.run(program, "pauses_at_every_step", flags=["--sample-bytes=1G"]).process
    assert 100 < process["heaps"][0]["allocated_bytes"] < 100_000


def test_a_detach_stops_a_thread_that_is_inside_the_allocator(build, program, product):
    allocator = build("hazards/calls_back.c", *PLUGIN, name="calls_back.so")
    variables = {"LD_PRELOAD": str(allocator)}
    process = product.run(
        program, "detaches_inside_calloc", flags=["--sample-bytes=1G"], variables=variables
    ).process
    heap = heap_of(process, "malloc")
    assert (heap["allocations"] >= 1000, heap["allocated_bytes"] < 100_000) == (True, True)
    assert heap["frees"] < 20


@pytest.mark.parametrize("sample_bytes", [0, 1, "1G"])
def test_the_commands_pause_and_resume_a_running_process(
    program, daemon, start_target, product, sample_bytes
):
    target = start_target(program, "steps_of_mallocs", malloc=True, sample_bytes=sample_bytes)
    target.reached()
    assert product("pause", str(target.process.pid)).returncode == 0
    assert daemon.metric("itt_paused_processes", program="itt_control") == 1
    assert "Collection is paused" in product("report").stdout
    for _ in range(2):
        target.proceed()
        target.reached()
    parent, child = daemon.processes()
    assert (child["collection"], heap_of(child, "malloc")["allocations"]) == ("paused", 0)
    assert product("resume", parent["id"]).returncode == 0
    target.finish()
    parent, _ = daemon.processes()
    assert pick(heap_of(parent, "malloc"), "allocations", "allocated_bytes") == (200, 500_000)
    assert sample_bytes == "1G" or leaked_under(parent, "batch") == 4000
    assert pick(parent, "incomplete_reasons", "was_paused") == (["paused"], True)


def test_run_can_start_paused_and_be_resumed(program, spawn, product, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    script = f"echo $$; exec {program} steps_of_mallocs"
    run = Target(
        spawn(COMMAND, "run", "--paused", "-o", tmp_path / "kept", "sh", "-c", script, **pipes)
    )
    pid = run.reached()
    assert run.reached() == "one"
    assert product("resume", pid).returncode == 0
    run.finish()
    processes = json.loads(product("report", "kept", "--format=json").stdout)["processes"]
    assert leaked_under(one(processes, pid=int(pid), program="itt_control"), "batch") == 6000
    assert product.variables("--paused")["ITT_COLLECTOR_START_PAUSED"] == "1"


@MODES
@pytest.mark.parametrize("resumer", ["nobody", "itself", "command"])
def test_detaching_is_final_unless_attaching_was_enabled(
    program, daemon, start_target, product, resumer, sample_bytes
):
    attachable = resumer != "nobody"
    target = start_target(program, "detaches", *[resumer] * attachable, sample_bytes=sample_bytes)
    target.reached()
    (process,) = daemon.processes()
    assert pick(process, "collection", "incomplete_reasons") == ("detached", ["detached"])
    assert pick(heap_of(process), "live_bytes", "unverified_bytes", "allocations") == (0, 300, 2)
    if resumer != "itself":
        done = product("resume", process["id"])
        assert (done.returncode, "__itt_enable_attach" in done.stderr) == (
            (0, False) if attachable else (1, True)
        )
    target.proceed()
    target.reached()
    (process,) = daemon.processes()
    assert pick(heap_of(process), "live_bytes", "unverified_bytes") == (800 * attachable, 300)
    assert process["counters"][0]["value"] == 10 * attachable
    assert (process["lost_events"], process["incomplete_reasons"]) == (0, ["detached"])


@MODES
def test_threads_are_named_and_ignored(program, product, sample_bytes):
    outcome = product.run(
        program, "threads", flags=["--no-malloc", f"--sample-bytes={sample_bytes}"]
    )
    threads = outcome.process["threads"]
    assert sorted((thread["name"] or "", thread["ignored"]) for thread in threads) == [
        ("", True), ("", True), ("legacy name", False), ("worker <1>", False),
    ]  # fmt: skip
    assert len({thread["id"] for thread in threads}) == 4
    assert heap_of(outcome.process)["live_bytes"] == 100 + 8 * 50
    assert outcome.process["incomplete_reasons"] == ["thread_ignored"]
    assert "worker <1>" in outcome.stderr


def test_pyitt_pauses_and_names(product):
    script = "import pyitt; pyitt.thread_set_name('trainer'); pyitt.pause(); pyitt.resume()"
    process = product.run(sys.executable, "-c", script, flags=["--no-malloc"]).process
    assert (process["was_paused"], one(process["threads"])["name"]) == (True, "trainer")


def control_name(namespace):
    """The name of the daemon's control socket, which is in the abstract socket namespace."""
    return json.loads(Path(f"/dev/shm/{namespace}.daemon").read_text())["control"]


def asked_as(user, name, pid):
    """Sends a request as another user. The daemon sees the effective user who connected."""
    os.seteuid(user)
    try:
        return control.ask([name], "pause", str(pid))
    finally:
        os.seteuid(0)


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs to act as other users")
def test_only_the_owner_and_root_may_pause_a_process(
    mallocs, start_daemon, start_target, namespace
):
    target = start_target(mallocs, "leak_and_wait", malloc=True)
    target.reached()
    os.chown(segments()[0], NOBODY, NOBODY)
    daemon = start_daemon()
    name, users = control_name(namespace), (NOBODY - 1, NOBODY, 0)
    outcomes = [asked_as(user, name, target.process.pid).outcome for user in users]
    assert outcomes == [control.REFUSED, control.DONE, control.DONE]
    daemon.stop()


def test_bad_requests_get_one_line(daemon, product, namespace):
    assert "no running process" in product("pause", "1").stderr
    assert product("pause", "abc").returncode == 2
    for request in (
        b"\xc1",
        msgpack.packb([1]),
        msgpack.packb([2, "pause", "1"]),
        msgpack.packb([1, "stop", "1"]),
    ):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(f"\0{control_name(namespace)}")
            client.sendall(request)
            assert msgpack.unpackb(client.recv(4096))[1] == control.REFUSED
    with socket.socket(socket.AF_UNIX) as silent:
        silent.connect(f"\0{control_name(namespace)}")
        assert daemon.stop() == ""
    done = product("resume", "1")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "no daemon" in done.stderr
