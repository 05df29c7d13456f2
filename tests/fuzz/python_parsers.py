"""Fuzzes the Python code that reads segments, captures and saved state, with Atheris.

    python_parsers.py segment|capture|state CORPUS [libFuzzer's options]

Each input must either be refused with the documented error, or give a report that every view can
show. An input is also tried with a valid checksum or compression around it, since random changes
would never get past those.
"""

import contextlib
import functools
import gzip
import io
import json
import os
import sys
import zlib
from pathlib import Path

import atheris
import msgpack
import msgspec

sys.path.insert(0, str(Path(__file__).parents[1]))  # for `support`

with atheris.instrument_imports(include=["collector"]):
    from collector import ring
    from collector.base.errors import UserError
    from collector.daemon import saved_state
    from collector.engine import SiteDetail
    from collector.metrics import exposition
    from collector.metrics.holdings import SiteNames
    from collector.metrics.programs import Programs
    from collector.model import Record, RecordPart, Report, Thread
    from collector.reading.target import Target
    from collector.storage import capture
    from collector.symbols.client import Symbolizer
    from collector.views import json_report
    from collector.views.memprof_export import Export
    from collector.views.text import summary
    from support.captures import (
        contents_of_version_1,
        contents_of_version_2,
        sealed_as_version_1,
        sealed_as_version_2,
    )

FIXTURES = Path(__file__).parents[1] / "fixtures"
PIECE = 64


def show(report):
    """Renders a report in each format, none of which may fail."""
    assert summary.render(report)
    assert json.loads(b"".join(json_report.render(report)))["format"] == 1
    with contextlib.suppress(UserError):
        export = Export(report)
        assert b"".join(export.yaml())
        assert export.raw(4)


def publish(programs, processes):
    """Renders processes as Prometheus metrics, which must not fail."""
    held = {p.id: SiteNames().holdings(p, lambda named: named) for p in processes}
    assert isinstance(exposition.render(programs.series(processes, held)), bytes)


@functools.cache
def base_segment(sampled):
    """A stored segment's bytes, and the offsets of those of its pieces that are not all zeros.

    A segment is large and mostly empty, so a fuzzer's input replaces only those pieces.
    """
    name = "version-1.segment.gz" if sampled else "version-1-saved.segment.gz"
    data = gzip.decompress((FIXTURES / name).read_bytes())
    return data, [at for at in range(0, len(data), PIECE) if any(data[at : at + PIECE])]


def segment_seeds():
    for sampled in (0, 1):
        data, places = base_segment(sampled)
        yield bytes([sampled]) + b"".join(data[at : at + PIECE] for at in places)


def fuzz_segment(data):
    base, places = base_segment(sum(data[:1]) % 2)
    path = Path(f"/dev/shm/{os.environ.get('ITT_COLLECTOR_NAMESPACE', 'itt-fuzz')}.{os.getpid()}")
    with contextlib.ExitStack() as stack:
        with path.open("wb", buffering=0) as file:
            stack.callback(path.unlink)
            file.truncate(len(base))
            for number, at in enumerate(places):
                os.pwrite(file.fileno(), data[1 + number * PIECE :][:PIECE], at)
        try:
            target = Target("1-0", stack.enter_context(contextlib.closing(ring.Segment(path.name))))
        except ring.SegmentError:
            return
        publish(Programs(), [target.snapshot(SiteDetail.LIVE)])
        report = Report(0.0, (target.snapshot(SiteDetail.ALL, running=False),))
    show(capture.decode(capture.encode(report), "its capture"))


def capture_seeds():
    """Whole captures of both versions, and the contents of each without their compression."""
    yield (first := (FIXTURES / "version-1.capture").read_bytes())
    yield contents_of_version_1(first)
    (process,) = capture.decode(first, "the fixture").processes
    record = Record("growth", 1.0, 0.5, 3, True, (RecordPart("pool", 4, 1, 10),))
    process = process._replace(records=(record,), threads=(Thread(1, "main", True),))
    yield (second := capture.encode(Report(0.0, (process,))))
    yield contents_of_version_2(second)


def fuzz_capture(data):
    for contents in (data, sealed_as_version_1(data), sealed_as_version_2(data)):
        try:
            report = capture.decode(contents, "capture")
        except UserError:
            continue
        show(report)


def state_seeds():
    yield (data := (FIXTURES / "version-1.state").read_bytes())
    yield msgspec.msgpack.encode(saved_state.decode(io.BytesIO(data)))


def fuzz_state(data):
    pieces = ([saved_state.FORMAT, saved_state.VERSION], [zlib.crc32(data), data], [0, b""])
    for contents in (data, b"".join(map(msgpack.packb, pieces))):
        try:
            saved = saved_state.decode(io.BytesIO(contents))
        except saved_state.MALFORMED:
            continue
        programs, symbolizer = Programs(), Symbolizer([])
        programs.restore(saved.programs)
        processes = [*saved.ended, *(entry.process for entry in saved.running)]
        for process in processes:
            symbolizer.learn(process)
        for entry in saved.running:
            programs.retire(entry.process)
        programs.keep_from_falling([], lambda _: False)
        publish(programs, [])
        programs.saved().check()
        show(Report(0.0, tuple(map(symbolizer.annotate, processes))))


if __name__ == "__main__":
    name, corpus = sys.argv[1:3]
    for number, seed in enumerate(globals()[f"{name}_seeds"]()):
        Path(corpus, f"seed-{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], *sys.argv[2:]], globals()[f"fuzz_{name}"])
    atheris.Fuzz()
