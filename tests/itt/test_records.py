"""ITT's leak and growth records."""

import signal

import pytest

from support.product import functions, one, pick

EXPECTED = [
    ("growth", {"in_phase": (1, 300), "in_thread": (40, 2000)}),
    ("leaks", {"at_start": (1, 1000), "in_thread": (40, 2000)}),
    ("growth", {"in_thread": (40, 2000)}),
    ("leaks", {"afterwards": (1, 70), "phases": (1, 80)}),
    ("growth", {}),
    ("leaks", {"afterwards": (1, 90)}),
]


@pytest.fixture
def program(build):
    return build("itt/itt_records.c", *build.itt)


def contents(process):
    for record in process["records"]:
        assert record["complete"]
        assert pick(record, "blocks", "bytes") == tuple(
            sum(site[key] for site in record["sites"]) for key in ("blocks", "bytes")
        )
        yield (
            record["kind"],
            {functions(site)[1]: pick(site, "blocks", "bytes") for site in record["sites"]},
        )


@pytest.mark.parametrize("sample_bytes", [0, 1])
def test_a_record_holds_its_instant_however_late_it_is_read(
    program, start_target, start_daemon, sample_bytes
):
    start_target(program, "phases", sample_bytes=sample_bytes).finish()
    daemon = start_daemon()
    (process,) = daemon.processes()
    assert list(contents(process)) == EXPECTED
    assert process["records_made"] == {"leaks": 3, "growth": 3}
    first = process["records"][0]
    assert functions(first)[0] == "phases"
    assert first["baseline_at"] < first["taken_at"]
    assert first["estimated"] == bool(sample_bytes)
    daemon.stop()


def test_records_show_in_the_text_and_the_metrics(program, daemon, start_target, product):
    target = start_target(program, "phases")
    for _ in range(2):
        target.reached()
        target.proceed()
    target.reached()
    labels = {"program": "itt_records", "domain": "pool"}
    assert daemon.metric("itt_heap_record_bytes", **labels, kind="leaks") == 90
    assert daemon.metric("itt_heap_record_blocks", **labels, kind="growth") == 0
    assert daemon.metric("itt_heap_records_total", program="itt_records", kind="growth") == 3
    text = product("report").stdout
    assert "2.2 KiB in 41 blocks unfreed in pool" in text.partition("Growth record at ")[2]
    assert "since the start" in text
    assert max(map(len, text.splitlines())) <= 80


def test_records_and_baselines_survive_a_restart(program, start_daemon, start_target, tmp_path):
    daemon = start_daemon("--state-dir", tmp_path)
    target = start_target(program, "phases")
    target.reached()
    target.proceed()
    assert target.reached() == "recorded"
    daemon.stop()
    daemon = start_daemon("--state-dir", tmp_path)
    target.finish()
    assert list(contents(one(daemon.processes()))) == EXPECTED
    daemon.stop()


def test_a_record_for_each_request_keeps_the_latest_and_counts_all(program, product):
    outcome = product.run(program, "per_request", flags=["--no-malloc"], timeout=60)
    assert [record["bytes"] for record in outcome.process["records"]] == list(
        range(99_745, 100_001)
    )
    assert outcome.process["records_made"]["growth"] == 100_000
    assert "Of 100,000 records" in outcome.stderr


def test_a_record_across_a_gap_says_so_and_has_no_false_leak(program, daemon, start_target):
    daemon.process.send_signal(signal.SIGSTOP)
    target = start_target(program, "around_a_burst", variables={"ITT_COLLECTOR_MAX_WAIT_MS": "0"})
    target.reached()
    daemon.process.send_signal(signal.SIGCONT)
    daemon.processes()
    target.finish()
    records = one(daemon.processes())["records"]
    assert [pick(record, "complete", "bytes") for record in records] == [(False, 0), (True, 20)]


def test_a_record_that_misses_a_skipped_allocation_is_no_zero(program, daemon, start_target):
    start_target(program, "around_a_pause").reached()
    assert [record["complete"] for record in one(daemon.processes())["records"]] == [False, True]
    for kind, complete, size in (("leaks", 0, None), ("growth", 1, 0)):
        labels = {"program": "itt_records", "kind": kind}
        assert daemon.metric("itt_heap_record_complete", **labels) == complete
        assert daemon.metric("itt_heap_record_bytes", domain="pool", **labels) == size
