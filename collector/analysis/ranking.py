"""Groups a report's processes by program, and ranks each domain's sites."""

import functools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from collector.analysis.call_tree import CallTree, Numbering
from collector.analysis.callers import caller_keys, stack_keys
from collector.analysis.grouping import Groups, Members, largest
from collector.analysis.mapped_sites import bytes_in_use
from collector.analysis.stacks import Frame
from collector.analysis.suspects import has_suspect
from collector.arrays import Array, np
from collector.model import MALLOC_DOMAIN, MAPPING_DOMAIN, PYTHON_DOMAIN, Heap, Process, Report

_TOOL = re.compile(r"(/usr)?/s?bin/")


class MergedSites:
    """A domain's sites in all of a program's processes, added up by stack, function or module."""

    def __init__(self, domain: "Domain", by: str = "stack") -> None:
        processes, numbers, members = domain.processes, Numbering(), []
        for process in processes:
            tree, rows = CallTree(process), process.sites.in_domain(domain.name)
            keys = stacks = process.sites.column("stack")[rows]
            if by != "stack":
                keys = caller_keys(tree, stacks, numbers, by)
            elif len(processes) > 1 or tree.stacks.has_scripts:
                keys = stack_keys(process, tree, stacks, numbers)
            members.append(Members(process, tree, rows, keys))
        self._groups = Groups(members)
        self._in_order = np.argsort(self._groups.first_positions, kind="stable")
        self._has_the_peak = [process is domain.process_with_the_peak for process in processes]
        self.totals = functools.cache(self._totals)

    def _column(self, figure: str) -> Array:
        values = self._groups.column(figure)
        if figure == "peak_bytes":
            values *= self._groups.by_member(self._has_the_peak)
        return values

    def _totals(self, figure: str) -> Array:
        """For each group, the sum of one of the sites' columns."""
        return self._groups.sums(self._column(figure))

    def total(self, group: int, figure: str) -> int:
        return int(self.totals(figure)[group])

    def largest(self, figure: str, most: int) -> list[int]:
        """The groups with the most of a figure, without those that have none of it."""
        in_order, totals = self._in_order, self.totals(figure)
        return [int(g) for g in in_order[largest(totals[in_order], most)] if totals[g]]

    def site_count(self, group: int) -> int:
        return len(self._groups.positions_in(group))

    def frames(self, group: int) -> list[Frame]:
        """The stack of the group's first site."""
        members, row = self._groups.site_at(self._groups.first_positions[group])
        return members.tree.stacks.frames(int(members.process.sites.stored("stack")[row]))


@dataclass
class Domain:
    """One domain's heaps in all the processes of a group."""

    name: str
    heaps: list[tuple[Process, Heap]] = field(default_factory=list)

    def total(self, figure: str) -> int:
        return sum(getattr(heap.figures, figure) for _, heap in self.heaps)

    @property
    def has_mappings(self) -> bool:
        return any(heap.has_mappings for _, heap in self.heaps)

    @property
    def bytes_in_use(self) -> int:
        """Its live bytes. Of mappings only the resident ones count."""
        return sum(bytes_in_use(process, heap) for process, heap in self.heaps)

    @property
    def is_sampled(self) -> bool:
        return any(process.is_estimated(self.name) for process, _ in self.heaps)

    @property
    def peak_bytes(self) -> int:
        """The peak of the largest process, since peaks at different moments do not add up."""
        return max(heap.figures.peak_bytes for _, heap in self.heaps)

    @property
    def processes(self) -> list[Process]:
        return list({process.id: process for process, _ in self.heaps}.values())

    @functools.cached_property
    def process_with_the_peak(self) -> Process | None:
        """Its sites' shares make up `peak_bytes`. None if those shares are not known."""
        process, _ = max(self.heaps, key=lambda pair: pair[1].figures.peak_bytes)
        return None if process.has_partial_history else process

    def by_task(self) -> dict[str | None, Counter[str]]:
        """For each ITT task, the sums of its sites' figures."""
        tasks: dict[str | None, Counter[str]] = defaultdict(Counter)
        for process in self.processes:
            sites, rows = process.sites, process.sites.in_domain(self.name)
            used, indexes = np.unique(sites.stored("task")[rows], return_inverse=True)
            figures = ["live_bytes", "live_blocks", "allocations", "allocated_bytes"]
            for figure in figures + ["peak_bytes"] * (process is self.process_with_the_peak):
                sums = np.zeros(len(used), np.uint64)
                np.add.at(sums, indexes, sites.column(figure)[rows])
                for task, total in zip(used.tolist(), sums.tolist(), strict=True):
                    tasks[sites.tasks[task]][figure] += total
        return tasks


@dataclass
class Group:
    """A program's running processes, or its ended ones."""

    processes: list[Process]

    def domains(self) -> list[Domain]:
        domains: dict[str, Domain] = {}
        for process in self.processes:
            for heap in process.heaps:
                domains.setdefault(heap.domain, Domain(heap.domain)).heaps.append((process, heap))
        return sorted(domains.values(), key=lambda domain: -domain.bytes_in_use)

    def interest(self) -> tuple[bool, bool, bool, bool, int]:
        """A sort key that puts programs with a suspect first, and the tools of a script last."""
        domains = self.domains()
        built_in = MALLOC_DOMAIN, PYTHON_DOMAIN, MAPPING_DOMAIN
        annotated = any(domain.name not in built_in for domain in domains) or any(
            process.counters or process.spans for process in self.processes
        )
        peak = max((d.bytes_in_use if d.has_mappings else d.peak_bytes for d in domains), default=0)
        first = self.processes[0]
        is_tool = any(_TOOL.match(module.path) for module in first.modules)
        return first.running, any(map(has_suspect, self.processes)), annotated, not is_tool, peak


def groups_by_interest(report: Report) -> list[Group]:
    grouped: dict[tuple[str, bool], list[Process]] = defaultdict(list)
    for process in report.processes:
        grouped[process.program, process.running].append(process)
    return sorted(map(Group, grouped.values()), key=Group.interest, reverse=True)
