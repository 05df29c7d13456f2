"""The table of sites: its columns and its order."""

from collections.abc import Callable
from typing import NamedTuple

from rich.text import Text

from collector.analysis.grouping import largest
from collector.analysis.search import name_matches, site_matches
from collector.analysis.stacks import CALLED_FROM
from collector.analysis.trends import Suspect
from collector.arrays import Array, np
from collector.base.text import signed_size, size
from collector.commands.top.feed import ProcessSites
from collector.model import Process
from collector.sites import Site
from collector.views.function_names import shortened
from collector.views.shortening import fit_site_name

MOST_ROWS = 200
_UNKNOWN = "-"
_CLEAR_ERRORS = 3


class Row(NamedTuple):
    """A site that is on the screen."""

    site: Site
    growth: int | None
    live_bytes: int  # of mappings, the resident ones
    suspect: tuple[Suspect, Process] | None  # with the process that has it


class Column(NamedTuple):
    title: str
    key: str  # that sorts by it
    figure: str  # a column of the sites, or "growth"
    spell: Callable[[int], str]

    def _value(self, sites: ProcessSites, row: Row) -> int | None:
        if self.figure == "peak_bytes" and sites.process.has_partial_history:
            return None
        own = {"growth": row.growth, "live_bytes": row.live_bytes}
        return own[self.figure] if self.figure in own else getattr(row.site.figures, self.figure)

    def values(self, sites: ProcessSites) -> Array:
        """What the sites are sorted by. Unknown growth comes after any that is known."""
        if self.figure == "live_bytes":
            return sites.process.sites.bytes_in_use()
        if self.figure != "growth":
            return sites.process.sites.column(self.figure)
        return np.where(sites.growth.is_known, sites.growth.bytes, np.iinfo(np.int64).min)

    def cell(self, sites: ProcessSites, row: Row) -> Text:
        if (value := self._value(sites, row)) is None:
            return Text(_UNKNOWN, justify="right")
        is_scaled = self.figure == "growth" and row.live_bytes < row.site.figures.live_bytes
        about = "~" * (is_scaled or sites.process.is_estimated(row.site.domain))
        grew = self.spell is signed_size and _is_clear_rise(sites.process, row.site, value)
        return Text(about + self.spell(value), "bold red" if grew else "", justify="right")


def _is_clear_rise(process: Process, site: Site, grown: int) -> bool:
    """Whether growth is more than sampling can show by chance."""
    interval = process.sample_bytes * process.is_estimated(site.domain)
    variance = interval * (2 * site.figures.live_bytes - grown)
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
        Row(site, sites.growth.at(row), int(live[row]), sites.suspects.get(row))
        for row, site in zip(shown, sites.process.sites.rows(shown), strict=True)
    ]


def name(sites: ProcessSites, site: Site, width: int) -> str:
    """The site's own functions, innermost first, in at most so many columns."""
    whole = sites.tree.stacks.site_name(site.stack, sites.instances) or "..."
    first, separator, callers = whole.partition(CALLED_FROM)
    # Its template arguments tell it from its fellow instances, so they outlast its namespaces.
    if first in sites.instances.values():
        whole = shortened(first, width) + separator + callers
    return fit_site_name(whole, width)
