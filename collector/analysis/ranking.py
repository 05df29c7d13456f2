"""Groups a report's processes by program, and ranks each domain's sites."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from collector.analysis.stacks import Frame, Stacks
from collector.model import Figures, Heap, Process, Report, Site

_TOOL = re.compile(r"(/usr)?/s?bin/")


@dataclass
class MergedSite:
    """One call stack, in however many processes it allocated."""

    stacks: Stacks
    stack: int
    parts: list[Figures] = field(default_factory=list)
    peak_bytes: int = 0

    def total(self, figure: str) -> int:
        parts = self.parts
        return int(
            getattr(parts[0], figure) if len(parts) == 1 else sum(getattr(p, figure) for p in parts)
        )

    def frames(self) -> list[Frame]:
        return self.stacks.frames(self.stack)


@dataclass
class Domain:
    name: str
    heaps: list[tuple[Process, Heap]] = field(default_factory=list)

    def total(self, figure: str) -> int:
        return sum(getattr(heap.figures, figure) for _, heap in self.heaps)

    @property
    def is_sampled(self) -> bool:
        return any(process.sample_bytes for process, _ in self.heaps)

    @property
    def peak_bytes(self) -> int:
        """Of the largest process: peaks at different moments do not add up."""
        return max(heap.figures.peak_bytes for _, heap in self.heaps)

    def by_task(self) -> dict[str | None, Counter[str]]:
        """Sums of its sites' figures. Peaks are as in `merged_sites`."""
        largest, _ = max(self.heaps, key=lambda pair: pair[1].figures.peak_bytes)
        tasks: dict[str | None, Counter[str]] = defaultdict(Counter)
        for process in {process.id: process for process, _ in self.heaps}.values():
            for site in (site for site in process.sites if site.domain == self.name):
                sums = tasks[site.task]
                for figure in ("live_bytes", "live_blocks", "allocations", "allocated_bytes"):
                    sums[figure] += getattr(site.figures, figure)
                if process is largest and not process.has_partial_history:
                    sums["peak_bytes"] += site.figures.peak_bytes
        return tasks

    def merged_sites(self) -> list[MergedSite]:
        largest, _ = max(self.heaps, key=lambda pair: pair[1].figures.peak_bytes)
        processes = {process.id: process for process, _ in self.heaps}
        merged: dict[Hashable, MergedSite] = {}
        for process in processes.values():
            stacks = Stacks(process)
            identity = _identity_across(process, stacks) if len(processes) > 1 else _identity_within
            for site in process.sites:
                if site.domain != self.name:
                    continue
                if not (entry := merged.get(key := identity(site))):
                    entry = merged[key] = MergedSite(stacks, site.stack)
                entry.parts.append(site.figures)
                if process is largest and not process.has_partial_history:
                    entry.peak_bytes += site.figures.peak_bytes
        return list(merged.values())


def _identity_within(site: Site) -> Hashable:
    return site.stack


def _identity_across(process: Process, stacks: Stacks) -> Callable[[Site], Hashable]:
    files = {i: module.build_id or module.path for i, module in enumerate(process.modules)}
    places = [(files.get(at.module or 0), at.offset) for at in process.locations]
    return lambda site: tuple(map(places.__getitem__, stacks.location_ids(site.stack)))


def largest(
    sites: list[MergedSite], size: Callable[[MergedSite], int], most: int
) -> list[MergedSite]:
    return [site for site in heapq.nlargest(most, sites, key=size) if size(site)]


@dataclass
class Group:
    """A program's running processes, or its ended ones."""

    processes: list[Process]

    def domains(self) -> list[Domain]:
        domains: dict[str, Domain] = {}
        for process in self.processes:
            for heap in process.heaps:
                domains.setdefault(heap.domain, Domain(heap.domain)).heaps.append((process, heap))
        return sorted(domains.values(), key=lambda domain: -domain.total("live_bytes"))

    def interest(self) -> tuple[bool, bool, bool, int]:
        """The user's own programs come before the tools that a script runs around them."""
        domains = self.domains()
        annotated = any(domain.name != "malloc" for domain in domains) or any(
            process.counters or process.spans for process in self.processes
        )
        peak = max((domain.peak_bytes for domain in domains), default=0)
        first = self.processes[0]
        is_tool = any(_TOOL.match(module.path) for module in first.modules)
        return first.running, annotated, not is_tool, peak


def groups_by_interest(report: Report) -> list[Group]:
    grouped: dict[tuple[str, bool], list[Process]] = defaultdict(list)
    for process in report.processes:
        grouped[process.program, process.running].append(process)
    return sorted(map(Group, grouped.values()), key=Group.interest, reverse=True)
