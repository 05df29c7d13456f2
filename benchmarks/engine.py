"""Measures the engine alone, on one core: events applied a second, and memory per live block."""

import ctypes
import mmap
import os
import re
import statistics
import sys
import time
from pathlib import Path

import harness
from harness import compiled, row

from collector import layout
from collector.engine import Engine, SiteDetail

LANE_BYTES, EVENTS, TIMED_EVENTS = 192, 1 << 20, 100_000_000
LANES_AT, EVENTS_AT = 4096, 1 << 16
SIZE = EVENTS_AT + EVENTS * ctypes.sizeof(layout.EventRecord)


def status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure(feeder: ctypes.CDLL, lanes: int, live: int) -> tuple[list[float], float]:
    """Times the engine on events from workloads/feed.c, with this many lanes and live blocks.

    Returns the rate of each batch, in millions of events a second. Also returns the highest memory
    per block, counting only batches after which at least a million blocks are live.
    """
    header = layout.SegmentHeader(
        layout.SEGMENT_MAGIC, layout.SEGMENT_VERSION, layout.STAMP_MONOTONIC_NS
    )
    header.tables[layout.Table.LANES] = layout.TableHeader(
        LANES_AT, LANE_BYTES, lanes + 1, lanes + 1
    )
    header.tables[layout.Table.EVENTS] = layout.TableHeader(
        EVENTS_AT, ctypes.sizeof(layout.EventRecord), EVENTS, EVENTS
    )
    segment = os.memfd_create("segment")
    os.write(segment, bytes(header).ljust(SIZE, b"\0"))
    memory = mmap.mmap(segment, SIZE)
    sizes = map(ctypes.c_uint64, (lanes, min(1 << 16, EVENTS // lanes), live))
    feeder.start(ctypes.byref(ctypes.c_char.from_buffer(memory)), *sizes)
    engine, before = Engine(segment, SIZE, header), status_bytes("RssAnon")
    rates, timed_events, blocks, most_bytes = [], 0, 0, 0.0
    while timed_events < TIMED_EVENTS:
        feeder.feed()
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak of RSS
        began = time.thread_time()
        events = engine.reader.drain()
        seconds = time.thread_time() - began
        if blocks == live:
            rates.append(events / seconds / 1e6)
            timed_events += events
        figures = engine.ledger(SiteDetail.NONE).heaps[layout.MALLOC_HEAP].figures
        if (blocks := figures.live_blocks) >= 1_000_000:
            peak = status_bytes("RssAnon") + status_bytes("VmHWM") - status_bytes("VmRSS")
            most_bytes = max(most_bytes, (peak - before) / blocks)
    if blocks != live or any(figures.anomalies):
        sys.exit(f"the engine holds {blocks} of {live} blocks, with anomalies {figures.anomalies}")
    engine.reader.close()
    return rates, most_bytes


def rate_row(case: str, rates: list[float], least: float) -> bool:
    low, *_, high = statistics.quantiles(rates, n=10)
    spread = f"outer deciles: {low:.1f}, {high:.1f}"
    return row(f"Events a second, {case}", statistics.median(rates), "M", None, spread, least=least)


def main(scratch: Path) -> list[bool]:
    feeder = ctypes.CDLL(compiled("feed", scratch, "-shared", "-fPIC"))
    few, _ = measure(feeder, 1, 4000)
    merged, _ = measure(feeder, 256, 4000)
    many, size = measure(feeder, 1, 10_000_000)
    return [
        rate_row("4,000 live blocks", few, 40),
        rate_row("256 busy lanes", merged, 15),
        rate_row("10 million live blocks", many, 15),
        row("Memory per live block, at its highest", size, "B", 64),
    ]


if __name__ == "__main__":
    harness.run(main)
