"""Captures and segments of every released version stay readable, and damage is named."""

import gzip
import json
import random
import shutil
import subprocess
from pathlib import Path

import msgpack
import pytest

from collector.base.errors import UserError
from collector.daemon import saved_state
from collector.layout import SegmentHeader, Table
from collector.model import Process
from collector.storage import capture
from collector.storage.unpacking import FREE_BYTES
from collector.views import folded, json_report, pprof
from collector.views.text import summary
from support import TESTS
from support.captures import (
    contents_of_version_1,
    contents_of_version_2,
    sealed_as_version_1,
    sealed_as_version_2,
)
from support.outside import require
from support.product import COMMAND, functions, one, pick, span_counts

# Never regenerate one: add a file for a new version.
# These come from programs/itt/known_figures.c.
CAPTURE = TESTS / "fixtures" / "version-1.capture"
# One process had ended, and the other, whose segment this is, was waiting at its checkpoint.
STATE = TESTS / "fixtures" / "version-1.state"
SAVED = TESTS / "fixtures" / "version-1-saved.segment.gz"
# What the agent of release 0.1.0 wrote for programs/itt/every_table.c, sampling every block.
SEGMENT = TESTS / "fixtures" / "version-1.segment.gz"
# One run of the demo's service, of 75 seconds.
HISTORY_CAPTURE = TESTS / "fixtures" / "version-1-history.capture"
HISTORY_STATE = TESTS / "fixtures" / "version-1-history.state"


def assert_known_counters_and_modules(process):
    assert one(process["counters"], domain="cpu", name="load")["value"] == 0.75
    assert not one(process["modules"], path="dropped.jit", source="itt")["loaded"]
    assert pick(one(process["heaps"], domain="pool"), "live_blocks", "live_bytes") == (99, 99_000)


def test_a_version_1_capture_opens_whole(product):
    (process,) = json.loads(product("report", CAPTURE, "--format", "json").stdout)["processes"]
    assert_known_counters_and_modules(process)
    assert functions(process["sites"][0])[:3] == ["allocated", "keep", "work"]
    assert pick(one(process["modules"], path="kept.jit"), "start", "end") == ("0x10000", "0x20000")


def assert_every_table_is_read(daemon):
    (process,) = daemon.processes()
    assert pick(process, "complete", "sample_bytes", "overflows") == (True, 1, {})
    assert daemon.metric("itt_collector_events_total") > 100
    assert one(process["counters"], domain="cpu", name="load")["value"] == 0.75
    assert not one(process["modules"], path="dropped.jit", source="itt")["loaded"]
    (site,) = process["sites"]
    assert pick(site, "allocations", "live_bytes", "task") == (100, 99_000, "fill")
    assert site["frames"][0]["module"] == "every_table"
    assert span_counts(process) == {("task", "app", "fill"): 4, ("marker", "app", "tick"): 4}
    daemon.stop()


def test_a_version_1_segment_is_read(start_daemon, namespace):
    Path(f"/dev/shm/{namespace}.1-0.seg").write_bytes(gzip.decompress(SEGMENT.read_bytes()))
    assert_every_table_is_read(start_daemon())


def test_records_of_another_length_than_the_daemons_are_read(start_daemon, namespace):
    """The counters' table moves to the file's end, with records that have one more field."""
    data = bytearray(gzip.decompress(SEGMENT.read_bytes()))
    header = SegmentHeader.from_buffer_copy(data)
    table = header.tables[Table.COUNTERS]
    starts = range(
        table.offset, table.offset + table.capacity * table.record_size, table.record_size
    )
    longer = b"".join(data[at : at + table.record_size] + b"?" * 8 for at in starts)
    table.offset, table.record_size = len(data), table.record_size + 8
    data[: len(bytes(header))] = bytes(header)
    Path(f"/dev/shm/{namespace}.1-0.seg").write_bytes(data + longer)
    assert_every_table_is_read(start_daemon())


def test_version_1_state_is_continued(start_daemon, namespace, tmp_path):
    with STATE.open("rb") as file:
        ((running, *_),) = saved_state.decode(file).running
    shutil.copy(STATE, tmp_path / f"{namespace}.state")
    Path(f"/dev/shm/{namespace}.{running.id}.seg").write_bytes(gzip.decompress(SAVED.read_bytes()))
    daemon = start_daemon("--state-dir", tmp_path)
    earlier, continued = daemon.processes()
    for process in (earlier, continued):
        assert process["complete"]
        assert_known_counters_and_modules(process)
        assert functions(process["sites"][0])[:3] == ["allocated", "keep", "work"]
    assert daemon.metric("itt_heap_frees_total", program="known_figures", domain="pool") == 2 * 21
    daemon.stop()


def assert_known_spans_and_history(process):
    counts = {span["name"]: span["count"] for span in process["spans"]}
    assert counts == {"request": 36_005, "cache": 34_167, "retry": 1838}
    assert len(process["history"]) == 48
    assert process["history"][-1]["live_bytes"] == {"buffers": 2_433_605}
    assert one(process["sites"], task="retry")["suspect"]["rank"] == 1


def test_a_version_1_capture_keeps_its_spans_and_history(product):
    report = json.loads(product("report", HISTORY_CAPTURE, "--format", "json").stdout)
    assert_known_spans_and_history(*report["processes"])


def test_version_1_state_keeps_its_spans_and_history(start_daemon, namespace, tmp_path):
    shutil.copy(HISTORY_STATE, tmp_path / f"{namespace}.state")
    daemon = start_daemon("--state-dir", tmp_path)
    assert_known_spans_and_history(*daemon.processes())
    daemon.stop()


@pytest.mark.parametrize("segment", [SEGMENT, SAVED], ids=["sampled", "exact"])
def test_scribbled_tables_never_stop_the_daemon(start_daemon, namespace, segment):
    original, rng = gzip.decompress(segment.read_bytes()), random.Random(0)
    events_at = SegmentHeader.from_buffer_copy(original).tables[Table.EVENTS].offset
    in_tables = [at for at in range(16, events_at) if original[at]]
    for number in range(150):
        data = bytearray(original)
        for at in rng.sample(in_tables, 12):
            data[at + rng.randrange(4)] = rng.choice((0, 1, 255, rng.randrange(256)))
        Path(f"/dev/shm/{namespace}.{number}-0.seg").write_bytes(data)
    daemon = start_daemon()
    read = [p for p in daemon.processes() if "segment_damaged" not in p["incomplete_reasons"]]
    assert len(read) > 10
    assert len(read) + daemon.metric("itt_collector_rejected_segments_total") == 150
    assert "Domain" in daemon.get("/")
    daemon.stop()


@pytest.fixture(params=[1, 2], ids=["version 1", "version 2"])
def sound(request):
    return (TESTS / "fixtures" / f"version-{request.param}.capture").read_bytes()


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:10], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:200] + b"?" + data[201:], "is damaged"),
        (lambda data: b'{"format": 1}', "not a capture"),
        (lambda data: msgpack.packb([capture.FORMAT, 3]) + b"later", "version 3"),
        (lambda data: sealed_as_version_1(msgpack.packb([1.0, [["id"]]])), "is damaged"),
        (lambda data: sealed_as_version_2(b"\1\0\0\0\x90"), "is damaged"),
    ],
)
def test_a_damaged_capture_gets_one_line(product, sound, damage, complaint):
    (product.folder / "bad").write_bytes(damage(sound))
    done = product("report", "bad")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("itt-collector: bad ")
    assert complaint in done.stderr


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("path", [CAPTURE, HISTORY_CAPTURE], ids=["heap", "history"])
def test_a_capture_with_a_good_checksum_over_bad_contents_is_shown_or_refused(
    path, version, scaled
):
    body, seal = contents_of_version_1(path.read_bytes()), sealed_as_version_1
    if version == 2:
        body = contents_of_version_2(capture.encode(capture.load(str(path))))
        seal = sealed_as_version_2
    rng, refused, tries = random.Random(0), 0, scaled(150, 2000)
    for _ in range(tries):
        data = bytearray(body)
        data[rng.randrange(len(data))] = rng.choice((0, 0x7F, 0xC0, 0xFF, rng.randrange(256)))
        try:
            report = capture.decode(seal(data), "capture")
        except UserError:
            refused += 1
        else:
            assert summary.render(report)
            assert json.loads(b"".join(json_report.render(report)))["format"] == 1
            assert b"".join(pprof.render(report))
            assert isinstance(b"".join(folded.render(report)), bytes)
    assert 0 < refused < tries


def test_both_versions_of_a_capture_give_the_same_report(product):
    first, second = (
        product("report", TESTS / "fixtures" / f"version-{version}.capture", "--format=json").stdout
        for version in (1, 2)
    )
    assert json.loads(first)["processes"][0]["sites"]
    assert first == second


def with_many_locations(count):
    report = msgpack.unpackb(contents_of_version_1(CAPTURE.read_bytes()))
    report[1][0][Process._fields.index("locations")] = "here"
    before, after = msgpack.packb(report).split(msgpack.packb("here"))
    return before + b"\xdd" + count.to_bytes(4, "big") + b"\x92\xc0\xc0" * count + after


@pytest.mark.parametrize(
    "bomb",
    [
        lambda: sealed_as_version_1(with_many_locations(20_000_000)),
        lambda: sealed_as_version_1(with_many_locations(4_000_000), level=6),
        lambda: sealed_as_version_1(bytes(50 << 20), level=6),
        lambda: sealed_as_version_2(b"\xff\xff\xff\xff" + bytes(50 << 20)),
    ],
    ids=["many bytes", "many records", "zeros", "a long piece"],
)
def test_a_small_capture_that_unpacks_to_very_much_is_refused(tmp_path, bomb):
    (tmp_path / "bomb").write_bytes(bomb())
    command = (require("prlimit"), f"--as={400 << 20}", COMMAND, "report", tmp_path / "bomb")
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "bomb is refused: it unpacks to more than" in done.stderr.splitlines()[-1]


def test_a_capture_that_we_write_opens_however_well_it_compresses():
    report = capture.load(str(CAPTURE))
    repeated = report._replace(processes=report.processes * 5000)
    data = capture.encode(repeated)
    assert len(contents_of_version_2(data)) > FREE_BYTES
    assert len(capture.decode(data, "capture").processes) == 5000
