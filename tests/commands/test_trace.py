"""`run --trace`."""

import json
import os
import subprocess
from collections import Counter

import pytest

from support.outside import eventually
from support.product import COMMAND, one, pick


@pytest.fixture
def traced(product, spans):
    def trace(*scenario, flags=(), **options):
        product.run(
            spans,
            *scenario,
            flags=["--trace", "t.json", *flags],
            stdin=subprocess.DEVNULL,
            **options,
        )
        return json.loads((product.folder / "t.json").read_text())["traceEvents"]

    return trace


def values(events, name):
    return [
        value
        for e in events
        if pick(e, "ph", "name") == ("C", name)
        for value in e["args"].values()
    ]


def test_formatted_metadata_reads_as_printf_would_print_it(traced):
    assert list(one(traced("formats"), name="formats")["args"].values()) == [
        "file wïde size 3",
        "x   |   é|(null)",
        "  -7 0.50 10000000000 1 c te 100%",
        f"{1:999}{2:999}"[:1023],
        "%2$d %1$d",
        "%n and %",
    ]


def test_an_event_without_an_end_is_an_instant(traced):
    events = traced("without_ends")
    phases = Counter(pick(e, "name", "ph") for e in events if e["name"] in ("tick", "around"))
    assert phases == {("tick", "i"): 5000, ("around", "b"): 1, ("around", "e"): 1}


def test_it_holds_metadata_threads_counters_and_heaps_up_to_a_crash(traced):
    events = traced("timeline", status=137)
    assert one(events, name='with "metadata"\n\\xff', ph="X", cat="app")["args"] == {
        "shape": [3, -4],
        "url": "/a rather long path/to</script>",
        "ratio": 0.25,
        "metadata": "rows=12",
        "metadata (5)": "%.20000f",  # printf would call malloc for it
    }
    assert one(events, name="build", ph="i")["args"] == {"build": "rel"}
    begin, end = (one(events, name="transfer", ph=phase) for phase in "be")
    assert (begin["args"], begin["id"]) == ({"metadata": "512 bytes"}, end["id"])
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert {names[e["tid"]] for e in events if e["name"] == "work"} == {"by ITT", "by pthread"}
    assert one(events, name="process_name")["args"] == {"name": "itt_spans"}
    assert (values(events, "app/depth"), values(events, "app/steps")) == ([1, 2, 3], [7])
    assert values(events, "live bytes: malloc")[-1] >= 16 << 16
    assert one(events, name="at the crash")["args"] == {"unfinished": True}


def test_tasks_nest_on_their_thread(traced):
    events = traced("tasks")
    outer = one(events, name="outer")
    inner = [event for event in events if event["name"] == "inner"]
    assert len(inner) == 3
    assert all(
        outer["ts"] <= e["ts"] < e["ts"] + e["dur"] <= outer["ts"] + outer["dur"] for e in inner
    )
    assert min(event["dur"] for event in inner) >= 2000
    assert Counter(e["ph"] for e in events if e["name"] in ("by_function", "tick")) == {
        "X": 2,
        "i": 2,
    }


@pytest.mark.parametrize("flags", [(), ("--sample-bytes", "64K")])
def test_no_span_is_dropped_under_load(traced, flags):
    events = traced("busy", "4", "10000", flags=flags)
    assert Counter(e["ph"] for e in events if e["name"] == "busy") == {
        "X": 80_000,
        "b": 40_000,
        "e": 40_000,
    }


def test_each_process_has_its_own_track(traced):
    events = traced("forks")
    assert one(events, name="parent")["pid"] != one(events, name="child")["pid"]


def test_it_is_written_while_the_command_runs_in_bounded_memory(spawn, spans, tmp_path, scaled):
    def peak_for(repeats):
        trace = tmp_path / f"{repeats}.json"
        command = (
            COMMAND,
            "run",
            "--no-malloc",
            "--trace",
            trace,
            "--",
            spans,
            "busy",
            "1",
            str(repeats),
        )
        run = spawn(
            *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert run.stdout.readline() == "done\n"
        eventually(lambda: trace.stat().st_size > 300 * repeats, seconds=600)
        run.stdin.close()
        _, status, usage = os.wait4(run.pid, 0)
        run.returncode = status
        assert status == 0
        trace.unlink()
        return usage.ru_maxrss << 10

    assert peak_for(scaled(200_000, 3_000_000)) < peak_for(20_000) + (16 << 20)


def test_a_file_that_cannot_be_written_is_named(product, spans):
    early = product("run", "--trace", "no/such.json", "--", "touch", "ran")
    assert (early.returncode, (product.folder / "ran").exists()) == (1, False)
    assert "cannot write no/such.json" in early.stderr
    late = product("run", "--trace", "/dev/full", "--", spans, "tasks")
    assert late.returncode == 1
    assert "app/minutes" in late.stderr
    assert "the trace in /dev/full is cut short: no space left" in late.stderr.lower()


def test_a_signal_ends_the_wait_for_a_stalled_reader(spawn, spans, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    command = (COMMAND, "run", "--trace", pipe, "--", spans, "busy", "1", "20000")
    run = spawn(*command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with pipe.open():
        assert run.stdout.readline() == "done\n"
        eventually(lambda: run.terminate() or run.poll() is not None)
    assert "is cut short: a signal interrupted" in run.stderr.read()
