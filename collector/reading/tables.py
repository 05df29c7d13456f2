"""Decodes a segment's heaps, counters, modules, threads and locations into the model's types.

The agent writes these figures straight into the segment, so they do not depend on any event.
"""

import operator
import struct
from collections import defaultdict
from typing import NamedTuple

from collector import layout
from collector.layout import Table
from collector.model import (
    OTHER,
    Bin,
    Context,
    Counter,
    Histogram,
    Location,
    Module,
    Symbol,
    Thread,
)
from collector.ring import Segment, unpack

_VALUE_FORMATS = {
    layout.Counter.U64: "<Q",
    layout.Counter.S64: "<q",
    layout.Counter.U32: "<I",
    layout.Counter.S32: "<i",
    layout.Counter.U16: "<H",
    layout.Counter.S16: "<h",
    layout.Counter.FLOAT: "<f",
    layout.Counter.DOUBLE: "<d",
}
_WORD = 1 << 64
_SOURCES = {int(source): source.name.lower() for source in layout.Source}
# The names of a counter's contexts, such as its units, by ITT's number for each type of context.
_TEXT_CONTEXTS = {1: "name", 3: "device", 5: "units", 7: "pci_address"}
_NUMBER_CONTEXTS = dict(
    enumerate(
        (
            *("thread_id", "max_value", "is_bandwidth", "is_latency", "is_occupancy"),
            *("is_per_thread", "is_absolute", "is_cpu_instructions", "is_cpu_cycles"),
        ),
        start=9,
    )
)

# The values of all threads' cells added up, by the cells' kind and owner.
CellSums = dict[tuple[int, int], list[int]]


class HeapTally(NamedTuple):
    """A heap's totals as the agent counted them, which hold even if events were lost."""

    domain: str
    allocations: int
    allocated_bytes: int
    frees: int
    failures: int
    sampled_peak_bytes: int


class Tables(NamedTuple):
    """One reading of a segment's tables. Each dict is keyed by the id of the record."""

    header: layout.SegmentHeader
    heaps: dict[int, HeapTally]
    counters: dict[int, Counter]
    modules: dict[int, Module]
    biases: dict[int, int]  # each module's run-time addresses minus its link-time ones
    threads: tuple[Thread, ...] = ()
    histograms: tuple[Histogram, ...] = ()


def counter_value(type_name: str, bits: int) -> int | float:
    """Reads the bits of a counter's value as its type, such as "s32" or "double"."""
    value_format = _VALUE_FORMATS[layout.Counter[type_name.upper()]]
    value: int | float = struct.unpack_from(value_format, (bits % _WORD).to_bytes(8, "little"))[0]
    if type_name == "float":
        # The shortest decimal that reads back as the same float: 0.1, not 0.10000000149011612.
        for digits in range(1, 9):
            shorter = float(f"{value:.{digits}g}")
            if abs(shorter) <= 3.4028235e38 and struct.pack("f", shorter) == struct.pack(
                "f", value
            ):
                return shorter
    return value


def _cell_sums(cells: list[layout.CellRecord]) -> CellSums:
    sums: CellSums = defaultdict(lambda: [0] * layout.CELL_VALUES)
    for cell in cells:
        if cell.kind in (layout.CELL_HEAP, layout.CELL_COUNTER):
            key = cell.kind, cell.owner
            sums[key] = list(map(operator.add, sums[key], cell.values))
    return sums


def _heaps(segment: Segment, cells: CellSums) -> dict[int, HeapTally]:
    heaps = {}
    for id_, record in enumerate(segment.records(Table.HEAPS, layout.HeapRecord)):
        own = cells[layout.CELL_HEAP, id_]
        totals = [(own[which] + shared) % _WORD for which, shared in enumerate(record.shared)]
        if record.name or any(totals):
            heaps[id_] = HeapTally._make(
                (segment.name(record.name), *totals, record.sampled_peak_bytes)
            )
    return heaps


def _counters(
    segment: Segment, records: list[layout.CounterRecord], before: CellSums, after: CellSums
) -> dict[int, Counter]:
    counters = {}
    for id_, record in enumerate(records):
        up, down = (
            (cells[layout.CELL_COUNTER, id_][which] + record.shared[which]) % _WORD
            for cells, which in (
                (after, layout.COUNTER_INCREMENTS),
                (before, layout.COUNTER_DECREMENTS),
            )
        )
        if id_ == 0 and (up or down):
            domain, name, type_name = "", OTHER, "u64"
        elif record.type in _VALUE_FORMATS:
            domain, name = segment.name(record.domain), segment.name(record.name)
            type_name = layout.Counter(record.type).name.lower()
        else:
            continue
        # A forked child's counter starts at 0, and the child may subtract what its parent added.
        # Reading its value as signed keeps the sum over all the processes right.
        signed = (
            type_name == "u64"
            and segment.header.flags & layout.SEGMENT_FORKED
            and not record.flags & layout.COUNTER_WAS_SET
        )
        value = counter_value("s64" if signed else type_name, record.base + up - down)
        destroyed = bool(record.flags & layout.COUNTER_DESTROYED)
        counters[id_] = Counter(domain, name, type_name, value, up, down, destroyed, id=id_)
    return counters


def _add_contexts(
    segment: Segment, counters: dict[int, Counter], cells: list[layout.CellRecord]
) -> None:
    contexts: dict[int, dict[str, str | int]] = defaultdict(dict)
    for cell in cells:
        if cell.kind == layout.CELL_CONTEXT and cell.owner in counters:
            type_, value = cell.values[layout.CONTEXT_TYPE], cell.values[layout.CONTEXT_VALUE]
            if type_ in _TEXT_CONTEXTS:
                contexts[cell.owner][_TEXT_CONTEXTS[type_]] = segment.name(value)
            elif type_ in _NUMBER_CONTEXTS:
                contexts[cell.owner][_NUMBER_CONTEXTS[type_]] = value
    for id_, context in contexts.items():
        counters[id_] = counters[id_]._replace(context=tuple(map(Context._make, context.items())))


def _bin(cell: layout.CellRecord) -> Bin | None:
    values = cell.values
    if not {values[layout.BIN_X_TYPE], values[layout.BIN_Y_TYPE]} <= _VALUE_FORMATS.keys():
        return None

    def number(type_at: int, value_at: int) -> int | float:
        return counter_value(layout.Counter(values[type_at]).name.lower(), values[value_at])

    return Bin(
        number(layout.BIN_X_TYPE, layout.BIN_X),
        number(layout.BIN_Y_TYPE, layout.BIN_Y_SUM),
        number(layout.BIN_Y_TYPE, layout.BIN_Y_LATEST),
    )


def _histograms(segment: Segment, cells: list[layout.CellRecord]) -> tuple[Histogram, ...]:
    bins = defaultdict(list)
    for cell in cells:
        if cell.kind == layout.CELL_BIN and (found := _bin(cell)):
            bins[cell.owner].append(found)
    return tuple(
        Histogram(
            segment.name(cell.values[layout.HISTOGRAM_DOMAIN]),
            segment.name(cell.values[layout.HISTOGRAM_NAME]),
            cell.values[layout.HISTOGRAM_SUBMISSIONS],
            tuple(sorted(bins[id_])),
        )
        for id_, cell in enumerate(cells)
        if cell.kind == layout.CELL_HISTOGRAM and cell.values[layout.HISTOGRAM_SUBMISSIONS]
    )


def _module(segment: Segment, record: layout.ModuleRecord) -> Module:
    return Module(
        path=segment.name(record.path),
        source=_SOURCES[record.source],
        # Generated code may be reported without any section.
        start=record.start if record.end else None,
        end=record.end or None,
        build_id=bytes(record.build_id)[: record.build_id_size].hex() or None,
        loaded=record.state == layout.MODULE_LOADED,
        loads=record.loads,
        first_offset=(record.start - record.bias) % _WORD,
        file_size=record.file_size,
        file_mtime_ns=record.file_mtime_ns,
        raw_path=segment.raw_name(record.file or record.path),
        loaded_seconds=segment.seconds_at(record.loaded_stamp) if record.loaded_stamp else None,
        unloaded_seconds=segment.seconds_at(record.unloaded_stamp)
        if record.unloaded_stamp
        else None,
        code_start=(record.code_start - record.bias) % _WORD if record.code_end else 0,
        code_end=(record.code_end - record.bias) % _WORD if record.code_end else 0,
        code_file_offset=record.code_file_offset,
    )


def _thread(segment: Segment, cell: layout.CellRecord) -> Thread:
    name = cell.values[layout.THREAD_NAME]
    return Thread(
        cell.owner, segment.name(name) if name else None, bool(cell.values[layout.THREAD_IGNORED])
    )


def count_allocations(segment: Segment) -> int:
    """How many allocations the agent has counted, in all heaps. It counts them in both modes."""
    cells = _cell_sums(segment.records(Table.CELLS, layout.CellRecord))
    return sum(heap.allocations for heap in _heaps(segment, cells).values()) % _WORD


def read_tables(segment: Segment) -> Tables:
    # Decrements are read before increments. Otherwise a queue's length, raised by one thread and
    # lowered by another, could be seen below zero, which as a u64 is 18 quintillion.
    cells = segment.records(Table.CELLS, layout.CellRecord)
    before = after = _cell_sums(cells)
    counter_records = segment.records(Table.COUNTERS, layout.CounterRecord)
    if len(counter_records) > 1:
        after = _cell_sums(segment.records(Table.CELLS, layout.CellRecord))
    modules = {
        id_: record
        for id_, record in enumerate(segment.records(Table.MODULES, layout.ModuleRecord))
        if record.state and record.source in _SOURCES
    }
    counters = _counters(segment, counter_records, before, after)
    _add_contexts(segment, counters, cells)
    return Tables(
        segment.current_header(),
        _heaps(segment, after),
        counters,
        {id_: _module(segment, record) for id_, record in modules.items()},
        {id_: record.bias for id_, record in modules.items()},
        tuple(_thread(segment, cell) for cell in cells if cell.kind == layout.CELL_THREAD),
        _histograms(segment, cells),
    )


def _location(
    segment: Segment, record: layout.LocationRecord, positions: dict[int, int], tables: Tables
) -> Location:
    """`positions` gives each module's place in the process's list, by the id of its record."""
    if record.function:
        file = segment.name(record.file) if record.file else None
        symbol = Symbol(segment.name(record.function), file, record.line or None)
        return Location(None, None, (symbol,), "python")
    if record.module not in positions:
        return Location(None, None, (), "generated")
    offset = (record.address - tables.biases[record.module]) % _WORD
    return Location(positions[record.module], offset)


class Locations:
    """Reads a segment's table of call addresses again and again, decoding only what is new."""

    def __init__(self) -> None:
        self._packed = b""
        self._positions: dict[int, int | None] = {}  # of the modules that those records name
        self._decoded: tuple[Location, ...] = ()

    def read(self, segment: Segment, tables: Tables) -> tuple[Location, ...]:
        packed = segment.table_bytes(Table.LOCATIONS)
        positions = {id_: position for position, id_ in enumerate(tables.modules)}
        # Start again if anything that was decoded has changed: a location's record, or its
        # module's, may have been read while the agent was still writing it.
        has_moved = any(positions.get(id_) != was for id_, was in self._positions.items())
        if has_moved or not packed.startswith(self._packed):
            self._packed, self._positions, self._decoded = b"", {}, ()
        records = unpack(packed[len(self._packed) :], layout.LocationRecord)
        self._decoded += tuple(_location(segment, each, positions, tables) for each in records)
        self._positions |= {each.module: positions.get(each.module) for each in records}
        self._packed = packed
        return self._decoded
