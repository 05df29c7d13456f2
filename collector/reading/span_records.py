"""Reads a segment's spans. Each thread has its own record of a span, and these are added up."""

import operator
import posixpath
import struct

from collector import layout
from collector.model import OTHER, Location, Module, Span
from collector.ring import Segment

_RECORD = struct.Struct(f"4I{layout.SPAN_VALUES}Q")
_KINDS = {int(kind): kind.name.lower() for kind in layout.Span} | {layout.Span.FUNCTION: "task"}
_LARGEST = 2**64 - 1


def _address(location: Location, modules: tuple[Module, ...]) -> str:
    if location.module is None:
        return (location.symbols and location.symbols[-1].function) or "(generated code)"
    return f"{posixpath.basename(modules[location.module].path)}+{location.offset:#x}"


def _span(id_: int, kind: str, domain: str, name: str, parts: list[tuple[int, ...]]) -> Span:
    """Adds up a span's `parts`, which are the values of its records."""
    sums = [min(sum(column), _LARGEST) for column in zip(*parts, strict=True)]
    durations = tuple(sums[layout.SPAN_FIRST_BUCKET :])
    unfinished, untimed = sums[layout.SPAN_UNFINISHED], sums[layout.SPAN_UNTIMED]
    # The values are not read at one instant, so an end may show before its beginning.
    still_open = max(0, sums[layout.SPAN_BEGUN] - sum(durations) - unfinished - untimed)
    longest = max(map(operator.itemgetter(layout.SPAN_LONGEST_NS), parts))
    total = sums[layout.SPAN_NS]
    return Span(id_, kind, domain, name, durations, total, longest, still_open, unfinished, untimed)


def read_spans(
    segment: Segment, locations: tuple[Location, ...], modules: tuple[Module, ...], records: bytes
) -> dict[int, Span]:
    """Decodes the table of spans, whose bytes are `records`, and returns each span by its id.

    Read `records` before `locations`, so that every location that they refer to is there.
    """
    rows = list(_RECORD.iter_unpack(records))
    parts = {id_: [row[4:]] for id_, row in enumerate(rows) if row[0] in _KINDS}
    for row in rows:
        if row[1] in parts:
            parts[row[1]].append(row[4:])
    spans = {}
    for id_, values in parts.items():
        kind, _, domain, name = rows[id_][:4]
        is_function = kind == layout.Span.FUNCTION
        if not name or (is_function and name >= len(locations)):
            spans[id_] = _span(id_, _KINDS[kind], "", OTHER, values)
            continue
        text = _address(locations[name], modules) if is_function else segment.name(name)
        span = _span(id_, _KINDS[kind], segment.name(domain), text, values)
        spans[id_] = span._replace(location=name) if is_function else span
    return spans
