"""Formats one process's events as lines of Chrome's trace format, whose times are microseconds.

layout.h says what an event's fields mean for each EVENT_TRACE_ kind.
"""

import json
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from collector import layout
from collector.base.text import decode
from collector.commands.run.timeline.spool import Event
from collector.layout import Event as Kind
from collector.model import Process
from collector.reading.tables import counter_value

_MOST_ARGUMENTS = 64
_MOST_TEXT = 4096
_WORDS = struct.Struct("2Q")
# These spans nest within their thread, and become complete ("X") events. Other kinds may overlap,
# so they become asynchronous pairs ("b" and "e"), which a viewer puts on tracks of their own.
_NESTING_KINDS = ("task", "sync")
_NOTES = {layout.ENDING_CANCELLED: "cancelled", layout.ENDING_UNFINISHED: "unfinished"}
_WIDTHS = dict.fromkeys(layout.Counter, 8) | {
    **dict.fromkeys((layout.Counter.U32, layout.Counter.S32, layout.Counter.FLOAT), 4),
    **dict.fromkeys((layout.Counter.U16, layout.Counter.S16), 2),
}
_BEGIN, _END = int(Kind.TRACE_BEGIN), int(Kind.TRACE_END)

# ASCII only, so that a target's text cannot act on a terminal.
_dump = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


@dataclass
class _Lane:
    """Text follows its event in 16-byte pieces, and is put together here for each lane."""

    thread: int = 0
    heading: Event | None = None  # the event whose text is being collected
    text: bytearray = field(default_factory=bytearray)


def _metadata_value(type_: int, data: bytes) -> object:
    if type_ not in _WIDTHS:
        return decode(data)
    kind = layout.Counter(type_)
    pieces = (data[at : at + _WIDTHS[kind]] for at in range(0, len(data), _WIDTHS[kind]))
    numbers = (counter_value(kind.name.lower(), int.from_bytes(p, "little")) for p in pieces)
    values = [number if math.isfinite(number) else str(number) for number in numbers]
    return values[0] if len(values) == 1 else values


class Timeline:
    def __init__(self, track: int, origin_ns: int) -> None:
        """`track` is the PID that viewers show for the process, and `origin_ns` is time 0."""
        self._track, self._origin_ns = track, origin_ns
        self._spans: dict[int, tuple[str, str]] = {}  # by id: the kind, and ready-made JSON fields
        self._counters: dict[int, tuple[str, str]] = {}  # by id: the title and the type
        self._lanes: dict[int, _Lane] = {}
        self._open: dict[int, tuple[int, int, int]] = {}  # by token: span, start and thread
        self._arguments: dict[int, dict[str, object]] = {}
        self._levels: dict[str, float] = {}  # the last value written to each counter track
        self._thread_names: dict[int, str] = {}
        self._program: str | None = None

    def _microseconds(self, ns: int) -> float:
        """A program's own clock can give a time before the run. That becomes 0."""
        return max(0, (ns - self._origin_ns + 2**63) % 2**64 - 2**63) / 1000

    def _line(self, phase: str, name: str, **fields: object) -> str:
        return _dump({"ph": phase, "name": name, "pid": self._track, **fields})

    def lacks_names_for(self, events: list[Event]) -> bool:
        spans = {event[2] for event in events if event[5] == _BEGIN}
        counters = {event[2] for event in events if event[5] == Kind.TRACE_COUNTER}
        return not (spans <= self._spans.keys() and counters <= self._counters.keys())

    def learn_names(self, process: Process) -> Iterator[str]:
        if self._program is None:
            self._program = process.program
            yield self._line("M", "process_name", args={"name": process.program})
        for span in process.spans:
            if span.id not in self._spans and span.location is None:
                fields = {
                    "name": span.name or span.domain or span.kind,
                    "cat": span.domain or span.kind,
                }
                self._spans[span.id] = span.kind, _dump(fields | {"pid": self._track})[1:-1]
        for counter in process.counters:
            title = "/".join(filter(None, (counter.domain, counter.name)))
            self._counters[counter.id] = title, counter.type
        for thread in process.threads:
            if thread.name and self._thread_names.get(thread.id) != thread.name:
                self._thread_names[thread.id] = thread.name
                yield self._line("M", "thread_name", tid=thread.id, args={"name": thread.name})

    def _level(self, title: str, key: str, value: float, ns: int) -> Iterator[str]:
        if math.isfinite(value) and self._levels.get(title) != value:
            self._levels[title] = value
            yield self._line("C", title, ts=self._microseconds(ns), args={key: value})

    def levels(self, process: Process, ns: int) -> Iterator[str]:
        """Counter events for each heap's live bytes and each ITT counter, where they changed."""
        notes = " (estimated)" * bool(process.sample_bytes) + " (incomplete)" * (
            not process.complete
        )
        for heap in process.heaps:
            yield from self._level(
                f"live bytes: {heap.domain}{notes}", "bytes", heap.figures.live_bytes, ns
            )
        for counter in process.counters:
            # A counter that is only ever set needs no polling: each of its values is an event.
            if counter.increments or counter.decrements:
                yield from self._level(self._counters[counter.id][0], "value", counter.value, ns)

    def _span_lines(self, token: int, duration: int, ending: int) -> str:
        span, start, thread = self._open.pop(token)
        arguments = self._arguments.pop(token, None)
        if span not in self._spans or ending == layout.ENDING_UNTIMED:
            return ""
        (kind, fields), at = self._spans[span], self._microseconds(start)
        is_instant = kind == "marker" or (kind == "event" and ending == layout.ENDING_UNFINISHED)
        if ending in _NOTES and not is_instant:
            arguments = (arguments or {}) | {_NOTES[ending]: True}
        rest = f'{fields},"tid":{thread}'
        full = f'{rest},"args":{_dump(arguments)}' if arguments else rest
        if kind in _NESTING_KINDS and ending in (layout.ENDING_NESTED, layout.ENDING_UNFINISHED):
            return f'{{"ph":"X","ts":{at:.3f},"dur":{duration / 1000:.3f},{full}}}'
        if is_instant:
            return f'{{"ph":"i","s":"t","ts":{at:.3f},{full}}}'
        id_ = f'"id":"{self._track:x}.{token:x}"'
        end = at + duration / 1000
        return f'{{"ph":"b",{id_},"ts":{at:.3f},{full}}},\n{{"ph":"e",{id_},"ts":{end:.3f},{rest}}}'

    def _metadata(self, event: Event, text: bytes, thread: int) -> Iterator[str]:
        token, ns, _, _, type_, _ = event
        raw_key, _, data = text.partition(b"\0")
        key, value = decode(raw_key), _metadata_value(type_, data)
        if token not in self._open:
            yield self._line(
                "i",
                key,
                s="t",
                cat="metadata",
                tid=thread,
                ts=self._microseconds(ns),
                args={key: value},
            )
        elif len(arguments := self._arguments.setdefault(token, {})) < _MOST_ARGUMENTS:
            arguments[f"{key} ({len(arguments) + 1})" if key in arguments else key] = value

    def _with_text(self, lane: _Lane, event: Event) -> Iterator[str]:
        if event[5] != Kind.TRACE_TEXT:
            lane.heading, lane.text = event, bytearray()
        elif lane.heading:
            lane.text += _WORDS.pack(*event[:2])
        if not lane.heading or len(lane.text) < min(lane.heading[2], _MOST_TEXT):
            return
        heading, text, lane.heading = lane.heading, bytes(lane.text[: lane.heading[2]]), None
        if heading[5] == Kind.TRACE_METADATA:
            yield from self._metadata(heading, text, lane.thread)
            return
        lane.thread = heading[0]
        if lane.thread not in self._thread_names:
            yield self._line("M", "thread_name", tid=lane.thread, args={"name": decode(text)})

    def lines(self, events: list[Event]) -> Iterator[str]:
        for event in events:
            address, value, site, lane_id, ending, kind = event
            if kind == _END:
                if address in self._open:
                    yield self._span_lines(address, value, ending)
                continue
            lane = self._lanes.get(lane_id) or self._lanes.setdefault(lane_id, _Lane())
            if kind == _BEGIN:
                self._open[address] = site, value, lane.thread
            elif kind != Kind.TRACE_COUNTER:
                yield from self._with_text(lane, event)
            elif site in self._counters:
                title, type_ = self._counters[site]
                yield from self._level(title, "value", counter_value(type_, value), address)

    def unfinished(self, end_ns: int) -> Iterator[str]:
        """Closes the spans that were still open when the process ended."""
        for token, (_, start, _) in list(self._open.items()):
            yield self._span_lines(token, max(0, end_ns - start), layout.ENDING_UNFINISHED)
