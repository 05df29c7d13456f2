"""Folded stacks, for flamegraph.pl, inferno and speedscope: `outer;inner 123`, a line a stack."""

from collections.abc import Iterator

from collector.analysis.call_tree import CallTree, Numbering
from collector.analysis.grouping import Groups, Members
from collector.analysis.ranking import Domain, groups_by_interest
from collector.analysis.scopes import growth_in_use
from collector.analysis.stacks import Stacks, short_function
from collector.analysis.trends import Trends
from collector.arrays import Array, np
from collector.base.text import printable
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import OTHER, Process, Report

MEASURES = {
    "live": "live_bytes",
    "peak": "peak_bytes",
    "allocated": "allocated_bytes",
    "allocations": "allocations",
}
_NO_STACK = f";{OTHER}".encode()


def _cell(text: str) -> str:
    """The format has no quoting, and readers take a number at the end for a second count."""
    text = printable(text).replace(";", r"\x3b").strip()
    words = text.rsplit(" ", 1)
    return "_".join(words) if words[-1].replace(".", "").isdigit() else text or "(unnamed)"


def _cells_at(stacks: Stacks, location_id: int) -> list[str]:
    frames = reversed(stacks.frames_at(location_id))
    return [_cell(short_function(f.title) if f.function else f.title) for f in frames]


def _domain_cell(name: str, process: Process) -> str:
    marks = ", estimated" * process.is_estimated(name) + ", incomplete" * (not process.complete)
    return _cell(f"[{name}{marks}]")


def amounts(process: Process, measure: str, since: Since) -> Array:
    """For each site, what the measure counts."""
    if measure == "growth":
        growth = growth_in_use(process, Trends(process, since).growth())
        return growth.bytes.clip(min=0).astype(np.uint64)
    if measure == "live":
        return process.sites.bytes_in_use()
    return process.sites.column(MEASURES[measure])


def _members(process: Process, rows: Array, root: str, numbers: Numbering) -> Members:
    """The sites at these rows, keyed so that those with the same line of text are one group."""
    tree = CallTree(process)
    stacks = tree.from_the_program(process.sites.stored("stack")[rows])
    keys = tree.identities(stacks, lambda at: [numbers[c] for c in _cells_at(tree.stacks, at)])
    return Members(process, tree, rows, keys + np.uint64(numbers[root]))


def _lines(members: Members, rows: Array, root: str, totals: Array) -> Iterator[bytes]:
    tree, start, done = members.tree, root.encode(), 0

    def spell(location_id: int) -> bytes:
        return "".join(f";{cell}" for cell in _cells_at(tree.stacks, location_id)).encode()

    stacks = tree.from_the_program(members.process.sites.stored("stack")[rows])
    for paths in tree.spelt(stacks, spell, outermost_first=True):
        pairs = zip(paths, totals[done : done + len(paths)].tolist(), strict=True)
        done += len(paths)
        yield b"".join([b"%b%b %d\n" % (start, path or _NO_STACK, total) for path, total in pairs])


def _domain_lines(program: str, domain: Domain, measure: str, since: Since) -> Iterator[bytes]:
    # Peaks at different moments do not add up.
    measured = domain.processes if measure != "peak" else [domain.process_with_the_peak]
    numbers, members, roots, values = Numbering(), [], [], [np.zeros(0, np.uint64)]
    for process in filter(None, measured):
        rows, by_site = process.sites.in_domain(domain.name), amounts(process, measure, since)
        rows = rows[by_site[rows] > 0]
        roots.append(f"{program};{_domain_cell(domain.name, process)}")
        members.append(_members(process, rows, roots[-1], numbers))
        values.append(by_site[rows])
    groups = Groups(members)
    # A group's line is written where its first site stands.
    totals = np.zeros(sum(map(len, values)), np.uint64)
    totals[groups.first_positions] = groups.sums(np.concatenate(values))
    for each, root, own in zip(members, roots, groups.split(totals), strict=True):
        yield from _lines(each, each.rows[own > 0], root, own[own > 0])


def render(report: Report, measure: str = "live", since: Since = AFTER_WARM_UP) -> Iterator[bytes]:
    """Each stack starts with its program and its domain, so that a graph keeps those apart."""
    some_run = any(process.running for process in report.processes)
    for group in groups_by_interest(report):
        first = group.processes[0]
        program = _cell(first.program + " (ended)" * (some_run and not first.running))
        if program.startswith("#"):  # which some readers take for a comment
            program = rf"\x23{program[1:]}"
        for domain in group.domains():
            yield from _domain_lines(program, domain, measure, since)
