"""The C engine against a plain Python model, and against segments that no agent writes."""

import contextlib
import dataclasses
import os
import random
import signal
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector import engine as engine_module
from collector.engine import Engine, Pump, SiteDetail, site_id
from collector.layout import Event, SegmentHeader, Table
from collector.reading import site_columns
from collector.sites import SIZE_BOUNDS
from support.heap_model import LIFETIME_BOUNDS_NS, HeapModel
from support.outside import eventually
from support.synthetic import LANES, RINGS_AT, SyntheticSegment

KINDS = {
    Event.ALLOCATE: 40,
    Event.FREE: 25,
    Event.FREE_AGAIN: 2,
    Event.RESIZE: 3,
    Event.MOVE_BEGIN: 14,
    Event.MOVE_DONE: 12,
    Event.MOVE_FAILED: 4,
}
SIZES = [0, 1, 24, 2**40, *(bound + step for bound in SIZE_BOUNDS for step in (0, 1))]
PAUSES = [1] * 40 + [bound + step for bound in LIFETIME_BOUNDS_NS for step in (0, 1)]


@contextlib.contextmanager
def engine_on_segment():
    with contextlib.closing(SyntheticSegment()) as segment:
        yield Engine(segment.descriptor, segment.size, segment.header), segment


def drain_all(engine):
    while engine.reader.drain():
        pass


def figures_by_site(ledger):
    """By heap and site."""
    sites = dataclasses.replace(site_columns.from_ledger(ledger), domains=tuple(range(256)))
    return {(site.domain, site_id(site.slot)): site.figures for site in sites}


def figures_of(engine):
    drain_all(engine)
    ledger = engine.ledger(SiteDetail.ALL)
    assert engine.reader.damage() is None
    heaps = {id_: heap.figures for id_, heap in ledger.heaps.items()}
    return heaps | figures_by_site(ledger)


def random_event(rng, addresses, stamp):
    heap = rng.choice((1, 2, 2, 2, 3, 255))
    return {
        "kind": rng.choices(list(KINDS), list(KINDS.values()))[0],
        "heap": heap,
        "address": 16 * rng.randint(1, addresses),
        "value": rng.choice(SIZES),
        "site": rng.choice((0, heap * 100, heap * 100 + 1, heap * 2000)),
        "stamp": stamp,
    }


@pytest.mark.parametrize("seed", range(60))
def test_the_engine_equals_the_model(seed):
    rng, model, stamp = random.Random(seed), HeapModel(), 0
    # Few addresses make lanes collide; many make the block table grow and wrap.
    addresses, lanes = rng.choice((2, 6, 40, 600)), rng.randint(1, LANES)
    with engine_on_segment() as (engine, segment):
        for _ in range(1500):
            stamp += rng.choice(PAUSES)
            lane, event = rng.randint(1, lanes), random_event(rng, addresses, stamp)
            if seed % 3 == 0 and rng.random() < 0.002:
                drain_all(engine)
                segment.lose(lane, stamp)
                model.gap()
                continue
            while not segment.publish(lane, **event):
                engine.reader.drain(rng.randint(1, 50))
            model.apply(lane, **event)
            if rng.random() < 0.01:
                engine.reader.drain(rng.randint(1, 50))
            if rng.random() < 0.003:
                assert figures_of(engine) == model.figures()
        assert figures_of(engine) == model.figures()


def allocate(segment, lane, stamp, address=16, size=10):
    assert segment.publish(
        lane, kind=Event.ALLOCATE, heap=2, address=address, value=size, stamp=stamp
    )


def test_falling_stamps_do_not_stall_a_lane():
    with engine_on_segment() as (engine, segment):
        for address, stamp in enumerate((90, 5, 70, 3), 1):
            allocate(segment, 1, stamp, address)
        assert figures_of(engine)[2].live_blocks == 4


def test_events_from_before_a_loss_give_the_peak_but_are_never_live():
    with engine_on_segment() as (engine, segment):
        allocate(segment, 1, stamp=1, address=16, size=100)
        segment.lose(2, stamp=2)
        allocate(segment, 1, stamp=3, address=32, size=20)
        segment.lose(2, stamp=4)
        allocate(segment, 1, stamp=5, address=48, size=3)
        heap = figures_of(engine)[2]
        assert (heap.live_bytes, heap.unverified_bytes, heap.peak_bytes) == (3, 120, 100)
        assert engine.ledger(SiteDetail.NONE).lost_events == 2


def test_work_on_one_segment_shows_as_progress_in_the_others():
    pump = Pump(1000, 1000, 1_000_000)
    with engine_on_segment() as (busy, busy_segment), engine_on_segment() as (idle, idle_segment):
        for number in range(1, 81):
            allocate(busy_segment, 1, number, address=number)
        pump.add(busy.reader)
        pump.add(idle.reader)
        with ThreadPoolExecutor() as threads:
            threads.submit(pump.run)
            try:
                eventually(lambda: SegmentHeader.from_buffer_copy(idle_segment.memory).progress, 10)
            finally:
                pump.stop()
        assert busy.ledger(SiteDetail.NONE).events == 80


def test_blocks_past_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr(engine_module, "MOST_LIVE_BLOCKS", 3)
    with engine_on_segment() as (engine, segment):
        for number in range(1, 6):
            allocate(segment, 1, number, address=number)
        assert figures_of(engine)[2][:4] == (5, 50, 0, 3)
        assert engine.ledger(SiteDetail.NONE).refused_blocks == 2


@pytest.mark.parametrize("displaced", [False, True])
def test_truncation_under_the_engine_is_damage_not_a_crash(displaced):
    if displaced:  # as faulthandler.enable() does
        signal.signal(signal.SIGBUS, signal.SIG_DFL)
    with engine_on_segment() as (engine, segment):
        allocate(segment, 1, stamp=1)
        drain_all(engine)
        os.ftruncate(segment.descriptor, 0)
        assert engine.reader.drain() == 0
        ledger = engine.ledger(SiteDetail.ALL)
        assert "truncated" in engine.reader.damage()
        assert (ledger.heaps[2].figures.live_bytes, ledger.heaps[2].figures.unverified_bytes) == (
            0,
            10,
        )
        with pytest.raises(ValueError, match="truncated"):
            engine.reader.read_words(0, 8)


@pytest.mark.parametrize(
    ("offset", "words", "complaint"),
    [
        (0, [2**63], "head is out of range"),
        (RINGS_AT, [0, 3 << 32], "no valid ring"),
        (RINGS_AT, [0, 4 << 32 | 0xFFFFFFFF], "no valid ring"),
        (RINGS_AT, [7], "no valid ring"),
    ],
)
def test_a_malformed_lane_is_named(offset, words, complaint):
    with engine_on_segment() as (engine, segment):
        allocate(segment, 1, stamp=1)
        struct.pack_into(f"{len(words)}Q", segment.memory, segment.lane_at(1) + offset, *words)
        drain_all(engine)
        assert complaint in engine.reader.damage()


def test_lanes_cannot_claim_more_events_than_the_segment_holds():
    with engine_on_segment() as (engine, segment):
        for lane in (1, 2):
            allocate(segment, lane, stamp=1)
            struct.pack_into("Q", segment.memory, segment.lane_at(lane), 1000)
        assert engine.reader.drain() == 0
        assert "claim more" in engine.reader.damage()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 700), st.binary(min_size=1, max_size=8))))
def test_scribbled_lanes_and_events_leave_the_books_balanced(scribbles):
    with engine_on_segment() as (engine, segment):
        for number in range(1, 20):
            allocate(segment, 1 + number % 2, number, address=number)
        for in_lanes, offset, noise in scribbles:
            at = segment.header.tables[Table.LANES if in_lanes else Table.EVENTS].offset + offset
            segment.memory[at : at + len(noise)] = noise
        drain_all(engine)
        ledger = engine.ledger(SiteDetail.ALL)
        for figure in ("allocations", "live_blocks", "unverified_blocks"):
            by_heap = sum(getattr(heap.figures, figure) for heap in ledger.heaps.values())
            assert by_heap == sum(
                getattr(site, figure) for site in figures_by_site(ledger).values()
            )


@pytest.mark.parametrize("seed", range(3))
def test_packing_the_sites_that_hold_nothing_changes_no_figure(seed):
    rng, model = random.Random(seed), HeapModel()
    with engine_on_segment() as (engine, segment):
        for stamp in range(1, 6000):
            event = random_event(rng, 6, 1000 * stamp)
            event["site"] = 1000 * event["heap"] + rng.randrange(300)
            while not segment.publish(1, **event):
                engine.reader.drain()
            model.apply(1, **event)
            if stamp % 100 == 0:
                engine.reader.tidy()
        assert figures_of(engine) == model.figures()
