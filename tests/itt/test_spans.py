"""Spans, the memory of tasks, histograms and counters' contexts."""

import signal
import subprocess

import pytest

from collector.metrics.series import MOST_SPANS, MOST_TASKS
from collector.model import SPAN_BOUNDS
from support.outside import output_of, require
from support.product import one, pick, sites_in, span_counts, totals_of

BLOCK = 1 << 16


@pytest.fixture
def play(product, spans):
    return lambda *scenario, **options: product.run(
        spans, *scenario, stdin=subprocess.DEVNULL, **options
    )


def anomalies(process):
    return {kind: count for kind, count in process["span_anomalies"].items() if count}


def test_every_form_of_task_is_timed(play):
    process = play("tasks").process
    counts = {
        "outer": 1,
        "inner": 3,
        "by_function": 2,
        "minutes": 1,
        "brief": 1,
        "first": 1,
        "second": 1,
    }
    assert span_counts(process) == {("task", "app", n): c for n, c in counts.items()} | {
        ("marker", "app", "tick"): 2
    }
    seconds = {span["name"]: span["seconds"] for span in process["spans"]}
    assert (seconds["minutes"], seconds["brief"]) == (120, 2e-7)
    assert 0.006 <= seconds["inner"] <= seconds["outer"]
    assert seconds["second"] >= 0.03
    assert one(process["spans"], name="by_function")["longest_seconds"] == 2
    assert one(process["spans"], name="brief")["duration_histogram"].index(1) == 0
    assert SPAN_BOUNDS[one(process["spans"], name="minutes")["duration_histogram"].index(1)] == 300
    assert pick(one(sites_in(process, "by_function")), "task", "live_bytes") == ("by_function", 77)
    assert not anomalies(process)


def test_durations_agree_with_the_programs_own_clock(play):
    outcome = play("short_tasks")
    inside, outside = map(int, outcome.stdout.split())
    assert 0.999 * inside < one(outcome.process["spans"])["seconds"] * 1e9 < 1.001 * outside


def test_frames_regions_and_legacy_events_are_timed(play):
    process = play("other_kinds").process
    assert span_counts(process) == {
        ("frame", "app", ""): 4,
        ("frame", "library", ""): 1,
        ("frame", "legacy", ""): 1,
        ("region", "app", "phase"): 1,
        ("event", "", "loading"): 2,
    }
    assert one(process["spans"], domain="library")["seconds"] == 0.016
    assert not anomalies(process)


def test_events_need_no_end_and_a_frame_ends_where_the_next_begins(play):
    outcome = play("without_ends")
    assert span_counts(outcome.process) == {
        ("event", "", "tick"): 5000,
        ("event", "", "around"): 1,
        ("frame", "app", ""): 50,
    }
    assert one(outcome.process["spans"], name="around")["seconds"] > 0
    assert not anomalies(outcome.process)
    assert "5,000" in outcome.stderr


def test_the_starts_of_events_are_a_metric(spans, daemon, start_target):
    start_target(spans, "without_ends").finish()
    assert daemon.metric("itt_event_starts_total", program="itt_spans", name="tick") == 5000


def test_a_wait_goes_under_its_objects_name(play):
    process = play("waits").process
    assert span_counts(process) == {
        ("sync", "mutex", "queue"): 1,
        ("sync", "mutex", "renamed"): 1,
        ("sync", "", "unnamed"): 1,
        ("sync", "barrier", "barrier"): 1,
        ("sync", "spin", "older"): 0,
    }
    queue = one(process["spans"], name="queue")
    assert queue["seconds"] >= 0.02
    assert queue["untimed"] == 1
    assert one(process["spans"], name="renamed")["seconds"] < 0.3
    assert not anomalies(process)


def test_unbalanced_calls_are_counted_and_spoil_nothing(play):
    outcome = play("unbalanced")
    process = outcome.process
    assert anomalies(process) == {
        "unmatched_end": 23,
        "unfinished": 22,
        "repeated_begin": 1,
        "impossible_time": 1,
    }
    ended = {span["name"]: span["count"] for span in process["spans"] if span["count"]}
    assert ended == {"reused id": 1, "twice": 1, "around": 1, "later": 1}
    assert one(process["spans"], name="reused id")["seconds"] < 0.3
    assert {site["task"] for site in sites_in(process, "by_function")} == {None}
    assert "22 spans never ended" in outcome.stderr


def test_ends_that_are_forgotten_for_ever_keep_out_no_later_span(play):
    process = play("forgotten_ends", "400000").process
    assert pick(one(process["spans"], name="whole"), "count", "unfinished") == (800_000, 0)
    assert pick(one(process["spans"], name="forgotten"), "count", "unfinished") == (0, 800_000)


def test_many_spans_may_be_open_at_once(play):
    assert span_counts(play("many_open").process) == {
        ("task", "app", "wide"): 100_000,
        ("task", "app", "deep"): 10_000,
    }


def test_a_pause_skips_only_the_spans_that_begin_in_it(play):
    process = play("pauses").process
    assert span_counts(process) == {
        ("task", "app", n): 1 for n in ("outer", "ends in a pause", "later")
    }
    assert one(process["spans"], name="outer")["seconds"] >= 0.02
    assert anomalies(process) == {"paused_inside": 3}


def test_no_task_is_paired_across_a_detachment(play):
    process = play("detachment").process
    assert span_counts(process) == {("task", "app", "before"): 0, ("task", "app", "later"): 1}
    assert anomalies(process) == {"unfinished": 1, "unmatched_end": 1}
    assert one(sites_in(process, "by_function"))["task"] is None


def test_equal_ids_and_names_of_different_things_stay_apart(play):
    process = play("look_alikes").process
    assert span_counts(process) == (
        {("frame", domain, ""): 1 for domain in "abcdefgh"}
        | {("region", domain, "region"): 1 for domain in "abcdefgh"}
        | {("task", "app", "same id"): 100}
    )
    assert one(process["counters"])["value"] == 1


def test_a_task_keeps_its_memory_when_the_table_of_sites_is_full(spans, product):
    outcome = product.run("sh", "-c", f"ulimit -f 4096; exec {spans} task_after_many_stacks")
    process = one(outcome.processes, program="itt_spans")
    assert {"sites", "frames"} & process["overflows"].keys()
    assert sum(s["live_bytes"] for s in process["sites"] if s["task"] == "late") == 3 * BLOCK


def test_totals_are_exact_while_the_ring_overflows(spans, daemon, start_target, scaled):
    threads, repeats = scaled((4, 50_000), (64, 500_000))
    daemon.process.send_signal(signal.SIGSTOP)
    impatient = {"ITT_COLLECTOR_MAX_WAIT_MS": "0"}
    target = start_target(
        spans, "busy", str(threads), str(repeats), malloc=True, variables=impatient
    )
    target.reached()
    daemon.process.send_signal(signal.SIGCONT)
    (process,) = daemon.processes()
    assert process["lost_events"]
    busy = {key: count for key, count in span_counts(process).items() if key[2] == "busy"}
    assert busy == dict.fromkeys(
        [("task", "app", "busy"), ("task", "library", "busy"), ("sync", "lock", "busy")],
        threads * repeats,
    )
    assert not anomalies(process)
    target.finish()


def test_a_new_name_for_every_call_stays_within_the_limits(spans, daemon, start_target):
    target = start_target(spans, "new_names", "100000", malloc=True)
    target.reached()
    metrics = daemon.metrics()
    counts = [v for (name, _), v in metrics.items() if name == "itt_span_duration_seconds_count"]
    assert (len(counts), sum(counts)) == (MOST_SPANS + 1, 100_000)
    held = [v for (name, _), v in metrics.items() if name == "itt_heap_task_live_bytes"]
    assert len(held) <= MOST_TASKS + 1
    assert sum(held) == 77 * 100_000
    (process,) = daemon.processes()
    assert process["overflows"]["spans"] == one(process["spans"], name="other")["count"]
    output_of(require("promtool"), "check", "metrics", input=daemon.get("/metrics"))
    target.finish()


@pytest.mark.parametrize("sample_bytes", [0, 4096])
def test_memory_is_charged_to_the_innermost_task(
    spans, daemon, start_target, product, sample_bytes
):
    target = start_target(spans, "memory", malloc=True, sample_bytes=sample_bytes)
    target.reached()
    (process,) = daemon.processes()
    expected = {None: 100, "load": 200, "parse": 400, "request": 300}
    expected = pytest.approx(
        {task: blocks * BLOCK for task, blocks in expected.items()}, rel=0.01 if sample_bytes else 0
    )
    assert {site["task"]: site["live_bytes"] for site in sites_in(process, "hold")} == expected
    assert {s["task"]: s["bytes"] for s in sites_in(process["records"][0], "hold")} == expected
    labels = {"program": "itt_spans", "domain": "malloc", "task": "parse"}
    assert (
        daemon.metric("itt_heap_task_live_bytes", **labels)
        == one(process["sites"], task="parse")["live_bytes"]
    )
    assert (
        daemon.metric(
            "itt_spans_open", program="itt_spans", kind="task", domain="app", name="request"
        )
        == 1
    )
    table = product("report", daemon.url).stdout.split("Memory by task in malloc")[1].splitlines()
    assert table[2].replace("~", "").split()[:3] == ["parse", "25.0", "MiB"]
    target.finish()


def test_totals_outlast_their_processes_and_a_restart(spans, start_daemon, start_target, tmp_path):
    daemon = start_daemon("--state-dir", tmp_path / "state")
    for _ in range(2):
        start_target(spans, "tasks").finish()
    labels = {"program": "itt_spans", "kind": "task", "domain": "app"}
    assert daemon.metric("itt_span_duration_seconds_count", **labels, name="by_function") == 4
    assert daemon.metric("itt_span_duration_seconds_sum", **labels, name="minutes") == 240
    assert (
        daemon.metric("itt_span_duration_seconds_bucket", **labels, name="minutes", le="60.0") == 0
    )
    assert daemon.metric("itt_markers_total", program="itt_spans", domain="app", name="tick") == 4
    before = {k: v for k, v in totals_of(daemon.metrics()).items() if "span" in k[0]}
    daemon.stop()
    daemon = start_daemon("--state-dir", tmp_path / "state")
    assert before.items() <= daemon.metrics().items()
    daemon.stop()


def test_a_forked_child_has_its_own_spans_and_its_parents_names(play):
    assert list(map(span_counts, play("forks").processes)) == [
        {("task", "app", "parent"): 1},
        {("task", "app", "child"): 1, ("sync", "mutex", "inherited"): 1},
    ]


def test_histograms_and_contexts_show_in_the_report(play):
    outcome = play("statistics")
    process = outcome.process
    assert one(process["counters"])["context"] == {"units": "W", "max_value": 300, "device": "gpu0"}
    sizes = one(process["histograms"], domain="app", name="sizes", submissions=2)
    assert [pick(b, "x", "y", "latest_y") for b in sizes["bins"]] == [
        (-4, 2, 2),
        (8, 1, 1),
        (16, 120_000, 60_000),
    ]
    assert [pick(b, "x", "y") for b in one(process["histograms"], name="loads")["bins"]] == [
        (0, 0.5),
        (1, 2),
    ]
    assert "units: W" in outcome.stderr
    assert "Histogram app/sizes" in outcome.stderr


def test_an_old_static_part_gets_the_same_spans(build, product):
    host = build("itt/old_spans.c", *build.old_itt)
    assert span_counts(product.run(host).process) == {
        ("task", "old", "early"): 1,
        ("task", "old", "late"): 1,
    }
