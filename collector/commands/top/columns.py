"""The table of sites: its columns, its order, and the text below it."""

from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text

from collector.analysis.grouping import largest
from collector.arrays import Array, np
from collector.base.text import counted, fit, printable, signed_size, size
from collector.commands.top.feed import ProcessSites
from collector.sites import Site
from collector.views import frames

MOST_ROWS = 200
_UNKNOWN = "-"


class Row(NamedTuple):
    """A site that is on the screen."""

    site: Site
    name: str
    growth: int | None
    is_suspect: bool


class Column(NamedTuple):
    title: str
    key: str  # that sorts by it
    figure: str  # a column of the sites, or "growth"
    spell: Callable[[int], str]

    def _value(self, sites: ProcessSites, row: Row) -> int | None:
        if self.figure == "peak_bytes" and sites.process.has_partial_history:
            return None
        return row.growth if self.figure == "growth" else getattr(row.site.figures, self.figure)

    def values(self, sites: ProcessSites) -> Array:
        is_growth = self.figure == "growth"
        return sites.growth.bytes if is_growth else sites.process.sites.column(self.figure)

    def cell(self, sites: ProcessSites, row: Row) -> Text:
        if (value := self._value(sites, row)) is None:
            return Text(_UNKNOWN, justify="right")
        about = "~" * bool(sites.process.sample_bytes)
        grew = self.spell is signed_size and value > 0
        return Text(about + self.spell(value), "bold red" if grew else "", justify="right")


def _count(number: int) -> str:
    return f"{number:,}" if number < 10**7 else f"{number:.3g}"


LIVE = Column("Live", "l", "live_bytes", size)
GROWTH = Column("Growth", "g", "growth", signed_size)
PEAK = Column("At peak", "p", "peak_bytes", size)
BLOCKS = Column("Blocks", "b", "live_blocks", _count)
ALLOCATIONS = Column("Allocs", "a", "allocations", _count)
COLUMNS = (LIVE, GROWTH, PEAK, BLOCKS, ALLOCATIONS)


def matching(sites: ProcessSites, search: str) -> Array:
    """The rows of the sites that have the text in any frame, or in their domain or task."""
    table = sites.process.sites
    if not (search := search.strip().casefold()):
        return np.arange(len(table))

    def has_text(location_id: int) -> bool:
        return any(
            search in f"{frame.title}\n{frame.file or ''}:{frame.line or ''}".casefold()
            for frame in sites.tree.stacks.frames_at(location_id)
        )

    is_found = sites.tree.innermost(table.stored("stack"), has_text) > 0
    for column, names in (("domain", table.domains), ("task", table.tasks)):
        in_names = np.array([search in (name or "").casefold() for name in names], bool)
        is_found |= in_names[table.stored(column)]
    return np.flatnonzero(is_found)


def top_rows(sites: ProcessSites, rows: Array, column: Column) -> list[Row]:
    """The first of these rows in a column's order. Equal ones are ordered by their live bytes."""
    values, live = column.values(sites), LIVE.values(sites)
    if len(rows) > MOST_ROWS:
        least = values[rows][largest(values[rows], MOST_ROWS)[-1]]
        equal = rows[values[rows] == least]
        rows = np.concatenate([rows[values[rows] > least], equal[largest(live[equal], MOST_ROWS)]])
    shown = rows[np.lexsort((~live[rows], ~values[rows]))][:MOST_ROWS].tolist()
    name_of = sites.tree.stacks.site_name
    return [
        Row(site, name_of(site.stack) or "...", sites.growth.at(row), row in sites.suspect_rows)
        for row, site in zip(shown, sites.process.sites.rows(shown), strict=True)
    ]


def details(sites: ProcessSites, row: Row) -> Text:
    domain, stack, task, figures = row.site.domain, row.site.stack, row.site.task, row.site.figures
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
    for frame in frames.telling_frames(sites.tree.stacks.frames(stack)):
        text.append(f"\n{frames.title(frame)}", "not dim bold")
        text.append(f"  {printable(frames.place(frame))}", "not dim")
    if not stack:
        text.append("\n(other: no stack was recorded)")
    return text
