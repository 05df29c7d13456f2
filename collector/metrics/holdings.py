"""Adds up a running process's live bytes by site name and by task, for the metrics."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from collector.analysis.stacks import Stacks
from collector.analysis.suspects import stands
from collector.model import Location, Process
from collector.sites import Sites

LONGEST_SITE_NAME = 200

# Live bytes by domain, and then by the name of a site or a task.
ByDomain = dict[str, dict[str, int]]


class Holdings(NamedTuple):
    by_site: ByDomain
    by_task: ByDomain
    by_suspect: ByDomain


def _sums(sites: Sites, names: Iterable[str | None]) -> ByDomain:
    sums: ByDomain = defaultdict(dict)
    domains = map(sites.domains.__getitem__, sites.values("domain"))
    for domain, name, size in zip(domains, names, sites.values("live_bytes"), strict=True):
        if name is not None and size:
            held = sums[domain]
            held[name] = held.get(name, 0) + size
    return sums


def _suspects(process: Process, names: Sequence[str | None]) -> ByDomain:
    """What each leak suspect has gained. A running process's rows are in the order of the slots."""
    sums: ByDomain = defaultdict(dict)
    if not process.findings:
        return sums
    sites, slots = process.sites, memoryview(process.sites.slots).cast("I")
    domains, live_bytes = sites.values("domain"), sites.values("live_bytes")
    for found in process.findings:
        row = bisect.bisect_left(slots, found.slot)
        if row < len(slots) and slots[row] == found.slot and (name := names[row]):
            domain = sites.domains[domains[row]]
            if stands(found, process, domain, live_bytes[row]):
                sums[domain][name] = sums[domain].get(name, 0) + found.grown_bytes
    return sums


class SiteNames:
    """Remembers the names of one process's stacks, since making them is most of a scrape's work."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._locations: tuple[Location, ...] = ()
        self.sites_seen = 0  # the number of sites at the last Naming.prepare_for_scrape
        self.may_be_outdated = False  # better debug files may have been found

    def _learn(self, process: Process, stacks: Iterable[int]) -> None:
        pairs = zip(self._locations, process.locations, strict=False)
        if self.may_be_outdated and any(
            old.symbols is not None and old != new for old, new in pairs
        ):
            self._names = {}
        self._locations, self.may_be_outdated = process.locations, False
        site_name = Stacks(process).site_name
        for stack in set(stacks).difference(self._names):
            if name := site_name(stack):
                self._names[stack] = name[:LONGEST_SITE_NAME]

    def holdings(self, process: Process, with_symbols: Callable[[Process], Process]) -> Holdings:
        """A site whose symbols have not been looked up yet is left out."""
        sites, stacks = process.sites, process.sites.values("stack")
        names = list(map(self._names.get, stacks))
        if self.may_be_outdated or None in names:
            self._learn(with_symbols(process), stacks)
            names = list(map(self._names.get, stacks))
        tasks = map(sites.tasks.__getitem__, sites.values("task"))
        by_task = _sums(sites, tasks) if process.spans else {}
        return Holdings(_sums(sites, names), by_task, _suspects(process, names))
