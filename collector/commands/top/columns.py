"""The table of sites: its columns, its order, and the text below it."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from collector.analysis.grouping import largest
from collector.analysis.search import name_matches, site_matches
from collector.analysis.stacks import is_library_helper
from collector.analysis.trends import Suspect
from collector.arrays import Array, np
from collector.base.text import counted, fit, printable, signed_size, size
from collector.commands.top.feed import ProcessSites
from collector.model import Process
from collector.sites import Site
from collector.views import frames
from collector.views.function_names import plain_name, shortened
from collector.views.text.suspects import sentences

MOST_ROWS = 200
_UNKNOWN = "-"
_CLEAR_ERRORS = 3
_FUNCTIONS_PER_NAME = 3


class Row(NamedTuple):
    """A site that is on the screen."""

    site: Site
    growth: int | None
    suspect: tuple[Suspect, Process] | None  # with the process that has it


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
        """What the sites are sorted by. Unknown growth comes after any that is known."""
        if self.figure != "growth":
            return sites.process.sites.column(self.figure)
        return np.where(sites.growth.is_known, sites.growth.bytes, np.iinfo(np.int64).min)

    def cell(self, sites: ProcessSites, row: Row) -> Text:
        if (value := self._value(sites, row)) is None:
            return Text(_UNKNOWN, justify="right")
        about = "~" * bool(sites.process.sample_bytes)
        grew = self.spell is signed_size and _is_clear_rise(sites.process, row.site, value)
        return Text(about + self.spell(value), "bold red" if grew else "", justify="right")


def _is_clear_rise(process: Process, site: Site, grown: int) -> bool:
    """Whether growth is more than sampling can show by chance."""
    variance = process.sample_bytes * (2 * site.figures.live_bytes - grown)
    return grown > 0 and grown**2 > _CLEAR_ERRORS**2 * variance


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
    if not (search := search.strip()):
        return np.arange(len(table))

    is_found = site_matches(table, sites.tree, search)
    is_found |= name_matches(table, "domain", table.domains, search)
    return np.flatnonzero(is_found)


def top_rows(sites: ProcessSites, rows: Array, column: Column) -> list[Row]:
    """The first of these rows in a column's order. Equal ones are ordered by their live bytes."""
    values, live = column.values(sites), LIVE.values(sites)
    if len(rows) > MOST_ROWS:
        least = values[rows][largest(values[rows], MOST_ROWS)[-1]]
        equal = rows[values[rows] == least]
        rows = np.concatenate([rows[values[rows] > least], equal[largest(live[equal], MOST_ROWS)]])
    shown = rows[np.lexsort((~live[rows], ~values[rows]))][:MOST_ROWS].tolist()
    return [
        Row(site, sites.growth.at(row), sites.suspects.get(row))
        for row, site in zip(shown, sites.process.sites.rows(shown), strict=True)
    ]


def name(sites: ProcessSites, site: Site, width: int) -> str:
    """The site's innermost function in at most so many columns, and the callers that fit."""
    stacks = sites.tree.stacks
    own = (frame for frame in stacks.frames(site.stack) if not is_library_helper(frame))
    names = [
        sites.instances.get(frame.title) or plain_name(frame)
        for frame in itertools.islice(own, _FUNCTIONS_PER_NAME)
    ] or [stacks.site_name(site.stack) or "..."]
    text = shortened(names[0], width)
    for caller in names[1:]:
        if cell_len(longer := f"{text} < {printable(caller)}") > width:
            break
        text = longer
    return text


def details(sites: ProcessSites, row: Row) -> Text:
    domain, stack, task, figures = row.site.domain, row.site.stack, row.site.task, row.site.figures
    about = "~" * bool(sites.process.sample_bytes)
    facts = [
        f"ever allocated: {about}{size(figures.allocated_bytes)}"
        f" in {counted(figures.allocations, 'block')}",
        f"domain {fit(domain, 60) or '(unnamed)'}",
        *([f"task {printable(task)}"] if task is not None else []),
    ]
    if figures.unverified_blocks:
        facts.append(f"{about}{size(figures.unverified_bytes)} unverified")
    if row.site.lost_bytes:
        facts.insert(0, f"{about}{size(row.site.lost_bytes)} lost")
    text = Text(", ".join(facts), "dim")
    for frame in frames.telling_frames(sites.tree.stacks.frames(stack)):
        # The whole name tells a template's instances apart. A helper's could fill the screen.
        title = frames.title(frame) if is_library_helper(frame) else printable(frame.title)
        text.append(f"\n{title}", "not dim bold")
        text.append(f"  {printable(frames.place(frame))}", "not dim")
    if not stack:
        text.append("\n(other: no stack was recorded)")
    if row.suspect:
        suspect, worker = row.suspect
        where = f" in pid {worker.visible_pid or worker.pid}" * (len(sites.workers) > 1)
        text.append(f"\nLeak suspect{where}. {' '.join(sentences(suspect))}", "not dim red")
    return text


def findings(sites: ProcessSites) -> Iterator[str]:
    """Sentences on what a scan found, and on how small a leak would have been named."""
    if scan := sites.process.scan:
        about = "~" * scan.is_estimate
        lost = f"{about}{size(scan.lost_bytes)} lost" if scan.lost_blocks else "no lost block"
        yield f"The latest scan found {lost}."
    if not sites.suspects and sites.smallest_visible_leak is not None:
        yield f"No suspect; a leak under {size(sites.smallest_visible_leak)} would not show."
