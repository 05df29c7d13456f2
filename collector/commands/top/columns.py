"""The table of sites: its columns, its order, and the text below it."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text

from collector.base.text import counted, fit, printable, signed_size, size
from collector.commands.top.feed import Row, Sites
from collector.views import frames

MOST_ROWS = 200
_UNKNOWN = "-"


class Column(NamedTuple):
    title: str
    key: str  # that sorts by it
    value: Callable[[Sites, Row], int | None]
    spell: Callable[[int], str]

    def cell(self, sites: Sites, row: Row) -> Text:
        if (value := self.value(sites, row)) is None:
            return Text(_UNKNOWN, justify="right")
        about = "~" * bool(sites.process.sample_bytes)
        grew = self.spell is signed_size and value > 0
        return Text(about + self.spell(value), "bold red" if grew else "", justify="right")


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**7 else f"{number:.3g}"


def _peak(sites: Sites, row: Row) -> int | None:
    return None if sites.process.has_partial_history else row.figures.peak_bytes


LIVE = Column("Live", "l", lambda _, row: row.figures.live_bytes, size)
GROWTH = Column("Growth", "g", lambda _, row: row.growth, signed_size)
PEAK = Column("At peak", "p", _peak, size)
BLOCKS = Column("Blocks", "b", lambda _, row: row.figures.live_blocks, _count)
ALLOCATIONS = Column("Allocs", "a", lambda _, row: row.figures.allocations, _count)
COLUMNS = (LIVE, GROWTH, PEAK, BLOCKS, ALLOCATIONS)


def matching(sites: Sites, search: str) -> list[Row]:
    """Those with the text in any frame, or in their domain or task."""
    if not (search := search.strip().casefold()):
        return sites.rows
    stacks = sites.stacks
    locations = {
        id_
        for id_ in range(len(sites.process.locations))
        if any(
            search in f"{frame.title}\n{frame.file or ''}:{frame.line or ''}".casefold()
            for frame in stacks.frames_at(id_)
        )
    }
    return [
        row
        for row in sites.rows
        if search in f"{row.key[0]}\n{row.key[2] or ''}".casefold()
        or not locations.isdisjoint(stacks.location_ids(row.key[1]))
    ]


def largest(sites: Sites, rows: list[Row], column: Column) -> list[Row]:
    def rank(row: Row) -> tuple[int, int]:
        return column.value(sites, row) or 0, row.figures.live_bytes

    return heapq.nlargest(MOST_ROWS, rows, key=rank)


def details(sites: Sites, row: Row) -> Text:
    (domain, stack, task), figures = row.key, row.figures
    about = "~" * bool(sites.process.sample_bytes)
    facts = [
        f"ever allocated: {about}{size(figures.allocated_bytes)}"
        f" in {counted(figures.allocations, 'block')}",
        f"domain {fit(domain, 60) or '(unnamed)'}",
        *([f"task {fit(task, 60)}"] if task is not None else []),
    ]
    if figures.unverified_blocks:
        facts.append(f"{about}{size(figures.unverified_bytes)} unverified")
    text = Text(", ".join(facts), "dim")
    for frame in frames.telling_frames(sites.stacks.frames(stack)):
        text.append(f"\n{frames.title(frame)}", "not dim bold")
        text.append(f"  {printable(frames.place(frame))}", "not dim")
    if not stack:
        text.append("\n(other: no stack was recorded)")
    return text
