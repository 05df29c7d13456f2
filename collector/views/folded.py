"""Folded stacks, for flamegraph.pl, inferno and speedscope: `outer;inner 123`, a line a stack."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator

from collector.analysis.ranking import Domain, groups_by_interest
from collector.analysis.site_table import SiteTable
from collector.analysis.stacks import Stacks, short_function
from collector.analysis.trends import Trends
from collector.base.text import printable
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import OTHER, Process, Report

MEASURES = {
    "live": "live_bytes",
    "peak": "peak_bytes",
    "allocated": "allocated_bytes",
    "allocations": "allocations",
}


def _cell(text: str) -> str:
    """The format has no quoting. Readers take a last word that is a number for a second count."""
    text = printable(text).replace(";", r"\x3b").strip()
    words = text.rsplit(" ", 1)
    return "_".join(words) if words[-1].replace(".", "").isdigit() else text or "(unnamed)"


def _domain_cell(name: str, process: Process) -> str:
    marks = ", estimated" * bool(process.sample_bytes) + ", incomplete" * (not process.complete)
    return _cell(f"[{name}{marks}]")


def _measured(domain: Domain, measure: str) -> list[Process]:
    if measure != "peak":
        return list({process.id: process for process, _ in domain.heaps}.values())
    # Peaks at different moments do not add up.
    largest, _ = max(domain.heaps, key=lambda pair: pair[1].figures.peak_bytes)
    return [] if largest.has_partial_history else [largest]


def _amounts(process: Process, measure: str, since: Since) -> Iterable[int]:
    if measure == "growth":
        return (
            max(0, grown or 0) for grown in Trends(process, SiteTable.of(process), since).growth()
        )
    return (getattr(site.figures, MEASURES[measure]) for site in process.sites)


def _paths(process: Process, domain: str, amounts: Iterable[int]) -> Iterator[tuple[str, int]]:
    stacks, root = Stacks(process), _domain_cell(domain, process)

    @functools.cache
    def cells(location_id: int) -> str:
        frames = reversed(stacks.frames_at(location_id))
        return ";".join(_cell(short_function(f.title) if f.function else f.title) for f in frames)

    for site, amount in zip(process.sites, amounts, strict=True):
        if site.domain == domain and amount:
            path = ";".join(map(cells, reversed(stacks.program_location_ids(site.stack))))
            yield f"{root};{path or OTHER}", amount


def render(report: Report, measure: str = "live", since: Since = AFTER_WARM_UP) -> Iterator[bytes]:
    """Each stack starts with its program and its domain, so that a graph keeps those apart."""
    some_run = any(process.running for process in report.processes)
    for group in groups_by_interest(report):
        first = group.processes[0]
        program = _cell(first.program + " (ended)" * (some_run and not first.running))
        if program.startswith("#"):  # which some readers take for a comment
            program = rf"\x23{program[1:]}"
        amounts: Counter[str] = Counter()
        for domain in group.domains():
            for process in _measured(domain, measure):
                for path, amount in _paths(process, domain.name, _amounts(process, measure, since)):
                    amounts[path] += amount
        yield "".join(f"{program};{path} {amounts[path]}\n" for path in sorted(amounts)).encode()
