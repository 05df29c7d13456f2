"""`scan` finds exactly the lost blocks of a process that has no agent."""

import json
import os
import subprocess

import pytest

from support.outside import require_library
from support.product import COMMAND, children, pick
from support.users import FIRST, as_user


def sizes(process):
    return {row["size"]: row["blocks"] for row in process["scan"]["sizes"]}


def test_lists_and_cycles_have_one_leader_each(heaps, start_bare, scan, product):
    pid = start_bare(heaps, "lists_and_cycles").process.pid
    process = scan(pid, status=1)
    assert pick(process, "pid", "program", "running") == (pid, "heaps", True)
    figures = "method", "lost_blocks", "lost_bytes", "indirectly_lost_bytes"
    expected = "reachability", 1100, 1000 * 200 + 100 * 312, 990 * 200 + 50 * 312
    assert pick(process["scan"], *figures) == expected
    assert sizes(process) == {200: 1000, 312: 100}

    assert product("scan", str(pid), "--format=capture", "-o", "saved").returncode == 1
    assert "LOST: 225.8 KiB in 1,100 blocks" in product("report", "saved").stdout


@pytest.mark.parametrize(
    ("scenario", "lost"),
    [
        ("arenas", {5000: 9}),
        ("ended_threads", {5000: 4}),
        ("mapped_chunks", {2**20 - 16: 2}),
        ("false_header_of_equal_size", {5000: 3}),
        ("false_header_at_an_edge", {5000: 3}),
        ("own_break", {50008: 16}),
        ("blocked_break", {50008: 100}),
        ("main_thread_ends", {5000: 3}),
        ("hidden_pointers", {}),
        ("roomy_thread_cache", {}),
    ],
)
def test_shapes_of_heap(heaps, start_bare, scan, scenario, lost):
    process = scan(start_bare(heaps, scenario).process.pid, status=int(bool(lost)))
    assert sizes(process) == lost
    assert not any("could not be walked" in note for note in process["scan"]["notes"])


def test_a_statically_linked_program(build, start_bare, scan):
    program = build("scan/heaps.c", "-static", name="static")
    assert sizes(scan(start_bare(program, "arenas").process.pid, status=1)) == {5000: 9}


def test_on_glibc_2_28(build, old_glibc, start_bare, scan):
    program = build("scan/heaps.c", *old_glibc, "-Wno-error", name="old")
    assert sizes(scan(start_bare(program, "arenas").process.pid, status=1)) == {5000: 9}


def test_a_forked_child_keeps_what_its_parents_threads_held(heaps, start_bare, scan):
    (child,) = children(start_bare(heaps, "forked_from_threads").process.pid)
    assert scan(child, status=0)["scan"]["examined_bytes"] > 5000


@pytest.mark.parametrize("scenario", ["busy_threads", "busy_alone"])
def test_threads_inside_malloc_give_no_false_leak(heaps, start_bare, scan, scaled, scenario):
    pid = start_bare(heaps, scenario).process.pid
    for _ in range(scaled(2, 300)):
        assert scan(pid, status=0)["scan"]["examined_blocks"] >= 500


def test_classes_are_named_and_can_be_suppressed(build, start_bare, scan, product, tmp_path):
    pid = start_bare(build("scan/classes.cc", "-s")).process.pid
    process = scan(pid, status=1)
    assert process["scan"]["sizes"] == [
        {"size": 72, "blocks": 3, "type": "shop::Order"},
        {"size": 88, "blocks": 2, "type": "shop::Box<int>"},
    ]
    assert "contents of the heap" not in json.dumps(process)

    (tmp_path / "rules").write_text("leak:shop::Order\r\nleak:size=88\n")
    done = product("scan", str(pid), "--suppress=rules")
    assert done.returncode == 0
    assert "suppressed 392 B in 5 lost blocks" in " ".join(done.stdout.split())


def refusal(done):
    assert done.returncode == 4, done.stderr
    assert "lost" not in done.stdout.lower()
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_damaged_heap_is_not_called_clean(heaps, start_bare, product):
    pid = start_bare(heaps, "damaged").process.pid
    assert "could not be walked" in refusal(product("scan", str(pid)))


def test_another_allocator_is_not_called_clean(heaps, start_bare, product):
    variables = {"LD_PRELOAD": require_library("libjemalloc.so.2")}
    pid = start_bare(heaps, "lists_and_cycles", variables=variables).process.pid
    assert "allocates through libjemalloc" in refusal(product("scan", str(pid)))


def test_a_process_that_has_ended(spawn, product):
    process = spawn("true")
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert "it has ended" in refusal(product("scan", str(process.pid)))
    process.wait()
    assert "no such process" in refusal(product("scan", str(process.pid)))


def test_without_the_right_to_trace(public, start_bare):
    pid = start_bare(*as_user(FIRST), public / "mallocs", "leak_and_wait").process.pid
    command = ("setpriv", "--bounding-set=-sys_ptrace", COMMAND, "scan", str(pid))
    message = refusal(subprocess.run(command, capture_output=True, text=True))
    assert "another user" in message
    assert "CAP_SYS_PTRACE" in message


@pytest.mark.parametrize(
    "flags", [("--suppress=missing",), ("--max-pause=soon",), ("-o", "no/folder"), ("2",)]
)
def test_bad_usage_is_not_taken_for_a_leak(heaps, start_bare, product, flags):
    pid = start_bare(heaps, "hidden_pointers").process.pid
    assert product("scan", str(pid), *flags).returncode == 2
