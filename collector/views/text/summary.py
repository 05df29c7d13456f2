"""The text summary, in 80 columns: totals, then the top sites by unfreed bytes, peak and count."""

import functools
import math
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from collector.analysis.callers import charged_frame
from collector.analysis.ranking import Domain, Group, MergedSites, groups_by_interest
from collector.analysis.resident import growth_of, parts_of
from collector.analysis.selection import hidden_note
from collector.analysis.stacks import Frame, Stacks, short_function
from collector.analysis.suspects import has_suspect
from collector.base.text import columns, counted, fit, pad, size
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import Process, Record, Report
from collector.sites import ANOMALY_KINDS
from collector.views.caveats import caveats, memory_outside
from collector.views.shortening import fit_function
from collector.views.text import annotations
from collector.views.text.answer import answer, is_notable
from collector.views.text.growth import growth
from collector.views.text.lines import (
    LISTED,
    WIDTH,
    Lines,
    duration,
    more,
    narrow_stack_lines,
    number,
    paragraph,
    totals_row,
)
from collector.views.text.lost import lost_blocks
from collector.views.text.resident import resident_memory
from collector.views.unobserved import unobserved_notes

_DETAILED_PROGRAMS = 4
_DETAILED_DOMAINS = 4
_DETAILED_RECORDS = 6

_ANOMALIES = {
    "untracked_free": "of a block not seen allocated (as after a fork or a pause)",
    "mismatched_free": "through another domain than the block's",
    "duplicate_allocation": "at the address of a live block",
}


class Detail(NamedTuple):
    sites: int = 3  # per ranking
    frames: int = 5  # per stack
    since: Since = AFTER_WARM_UP
    by: str = "stack"  # or "function" or "module": what the rankings add sites up by


USUAL_DETAIL = Detail()


def _with_resident_memory(group: Group, since: Since) -> list[Process]:
    """Those whose parts are shown. Ended ones were not read at one moment, so they have no sum."""
    if group.processes[0].running:
        return group.processes

    def gain(process: Process) -> float:
        return grown.total if (grown := growth_of(process, since)) else -math.inf

    leader = max(group.processes, key=gain)
    is_telling = leader.memory and is_notable(gain(leader), sum(leader.memory.resident.parts))
    return [leader] if is_telling else group.processes


def _heading(group: Group, taken_at: float, since: Since) -> Lines:
    first = group.processes[0]
    if len(group.processes) > 1:
        state = f"{len(group.processes):,} {'running' if first.running else 'ended'} processes"
    else:
        age = duration((first.last_seen_at or first.ended_at or taken_at) - first.started_at)
        ending = "ended after" if first.last_seen_at is None else "ended, last seen after"
        running = "watched for" if first.attached_at else "running for"
        state = f"pid {first.pid}, {running if first.running else ending} {age}"
    if parts := parts_of(group.processes):
        state += f", {size(sum(parts))} resident"
    yield f"{fit(first.program, WIDTH - len(state) - 3)} ({state})"
    yield "=" * WIDTH
    subject = _with_resident_memory(group, since)
    sentence = answer(subject, since) or ""
    if sentence and len(subject) < len(group.processes):
        sentence = f"Of these, pid {subject[0].pid} gained most. {sentence}"
    yield from textwrap.wrap(sentence, WIDTH, break_on_hyphens=False)


def _totals(domains: list[Domain]) -> Lines:
    yield ""
    yield totals_row("Domain", "Unfreed", "Blocks", "Peak", "Allocations", "Allocated")
    for domain in domains[:LISTED]:
        yield _domain_row(domain.name or "(unnamed)", domain)
        if domain.has_mappings and all(process.memory for process in domain.processes):
            # An ended process may have unmapped most of them since its last reading.
            resident = min(domain.bytes_in_use, domain.total("live_bytes"))
            yield totals_row("  resident", size(resident))
        if blocks := domain.total("unverified_blocks"):
            cells = size(domain.total("unverified_bytes")), number(blocks)
            yield totals_row("  unverified", *(_about(domain) + cell for cell in cells))
    yield from more(len(domains), "domains")


def _about(domain: Domain) -> str:
    return "~" * domain.is_sampled


def _domain_row(title: str, domain: Domain) -> str:
    about = _about(domain)
    return totals_row(
        title,
        about + size(domain.total("live_bytes")),
        about + number(domain.total("live_blocks")),
        about + size(domain.peak_bytes),
        number(domain.total("allocations")),
        size(domain.total("allocated_bytes")),
    )


# Gives one figure of an entry in a ranking, by the name of its column.
Total = Callable[[str], int]


def _unfreed(total: Total) -> str:
    return f"{size(total('live_bytes'))} in {counted(total('live_blocks'), 'block')}"


def _busy(total: Total) -> str:
    temporary = total("temporary_allocations")
    return (
        f"{counted(total('allocations'), 'allocation')}, {size(total('allocated_bytes'))}"
        f"{f', {temporary:,} temporary' if temporary else ''}"
    )


# Each ranking's subject, the column that orders it, and how it describes an entry.
_RANKINGS: list[tuple[str, str, Callable[[Total], str]]] = [
    ("unfreed bytes", "live_bytes", _unfreed),
    ("bytes at the peak", "peak_bytes", lambda total: size(total("peak_bytes"))),
    ("allocation count", "allocations", _busy),
]
# A mapping is often far larger than what is used of it, so those are ranked by what is resident.
_RESIDENT_RANKING: tuple[str, str, Callable[[Total], str]] = (
    "resident bytes",
    "resident_bytes",
    lambda total: f"{size(total('resident_bytes'))}, of {_unfreed(total)}",
)


def _cause_lines(frames: list[Frame], sites: int, detail: Detail) -> Lines:
    """What an entry of a ranking stands for: a stack, a function or a module."""
    if detail.by == "stack" or not frames:
        yield from narrow_stack_lines(frames, detail.frames)
        return
    frame, count = charged_frame(frames, detail.by), f" ({counted(sites, 'site')})"
    module, function = frame.container, short_function(frame.title)
    room = WIDTH - 6 - len(count)
    if detail.by == "module":
        title = module
    elif frame.function and columns(f"{function} in {module}") <= room:
        title = f"{function} in {module}"
    else:
        title = fit_function(function, room)
    yield f"      {fit(title, room)}{count}"


def _top_sites(domain: Domain, detail: Detail) -> Lines:
    if not any(process.sites for process in domain.processes):
        return
    merged, name = MergedSites(domain, detail.by), fit(domain.name or "(unnamed)", 36)
    noun = "site" if detail.by == "stack" else detail.by
    rankings = _RANKINGS
    if domain.has_mappings:
        is_resident = merged.totals("resident_bytes").any()
        rankings = [_RESIDENT_RANKING] if is_resident else _RANKINGS[:2]
    for subject, figure, describe in rankings:
        totals = merged.totals(figure)
        if not (whole := float(totals.sum(dtype=float))):
            continue
        yield from ("", f"Top {noun}s by {subject} in {name}{' (estimated)' * domain.is_sampled}")
        shown = merged.largest(figure, detail.sites)
        for rank, group in enumerate(shown, 1):
            total = functools.partial(merged.total, group)
            yield f"{rank:>3}. {_about(domain)}{describe(total)} ({total(figure) / whole:.0%})"
            yield from _cause_lines(merged.frames(group), merged.site_count(group), detail)
        if left := int((totals > 0).sum()) - len(shown):
            share = 1 - float(totals[shown].sum(dtype=float)) / whole
            yield f"     and {counted(left, f'more {noun}')} ({share:.0%}); see --top"


def _task_row(title: str, *cells: str) -> str:
    return f"{pad(title, 30)} " + " ".join(map(str.rjust, cells, (11, 11, 12, 12)))


def _tasks(domain: Domain, most: int) -> Lines:
    tasks = domain.by_task() if any(process.spans for process, _ in domain.heaps) else {}
    if tasks.keys() <= {None}:
        return
    name = fit(domain.name or "(unnamed)", 36)
    yield from ("", f"Memory by task in {name}{' (estimated)' * domain.is_sampled}")
    yield _task_row("Task", "Unfreed", "At peak", "Allocations", "Allocated")

    def weight(task: str | None) -> tuple[int, int]:
        return max(tasks[task]["live_bytes"], tasks[task]["peak_bytes"]), tasks[task][
            "allocated_bytes"
        ]

    for task in sorted(tasks, key=weight, reverse=True)[:most]:
        sums = tasks[task]
        cells = (
            size(sums["live_bytes"]),
            size(sums["peak_bytes"]),
            number(sums["allocations"]),
            size(sums["allocated_bytes"]),
        )
        title = "(outside any task)" if task is None else task or "(unnamed)"
        yield _task_row(title, *(_about(domain) + cell for cell in cells))
    yield from more(len(tasks), "tasks", most)


def _oddities(domain: Domain, detail: Detail) -> Lines:
    for index, kind in enumerate(ANOMALY_KINDS):
        if count := sum(heap.figures.anomalies[index] for _, heap in domain.heaps):
            noun = "free" if kind.endswith("free") else "allocation"
            yield f"  {counted(count, noun)} {_ANOMALIES[kind]}"
            for process, heap in domain.heaps:
                if stack := heap.anomaly_stacks[index]:
                    yield from narrow_stack_lines(Stacks(process).frames(stack), detail.frames)
                    break
    if failures := sum(heap.failed_allocations for _, heap in domain.heaps):
        yield f"  {counted(failures, 'failed allocation')}"


def _record(record: Record, process: Process, stacks: Stacks, detail: Detail) -> Lines:
    about, callers = "~" * bool(process.sample_bytes), stacks.frames(record.stack)
    since = duration(record.baseline_seconds) if record.baseline_seconds else "the start"
    yield ""
    kind = fit(record.kind.capitalize(), 8)
    yield f"{kind} record at {duration(record.seconds)}, since {since} (pid {process.pid})"
    if callers:
        yield fit(f"  asked for by {short_function(callers[0].title)}", WIDTH)
    if not record.complete:
        yield "  INCOMPLETE: some allocations or frees since its baseline were not seen."
    elif not record.parts:
        yield "  nothing unfreed"
    for domain, (blocks, held) in list(record.by_domain().items())[:_DETAILED_DOMAINS]:
        name = fit(domain or "(unnamed)", 28)
        yield f"  {about}{size(held)} in {counted(blocks, 'block')} unfreed in {name}"
        parts = [part for part in record.parts if part.domain == domain]
        for rank, part in enumerate(parts[: detail.sites], 1):
            yield f"{rank:>3}. {about}{size(part.bytes)} in {counted(part.blocks, 'block')}"
            yield from narrow_stack_lines(stacks.frames(part.stack), detail.frames)


def _records(group: Group, detail: Detail) -> Lines:
    records = [(record, process) for process in group.processes for record in process.records]
    shown = records[-_DETAILED_RECORDS:]
    for record, process in shown:
        yield from _record(record, process, Stacks(process), detail)
    made = sum(sum(process.records_made) for process in group.processes)
    if made > len(shown):
        yield from (
            "",
            f"Of {counted(made, 'record')}, the JSON report has the latest {len(records):,}.",
        )


def _details(group: Group, taken_at: float, detail: Detail) -> Lines:
    yield from _heading(group, taken_at, detail.since)
    for caveat in caveats(group.processes):
        yield from paragraph(caveat)
    domains = group.domains()
    subject = _with_resident_memory(group, detail.since)
    resident = list(resident_memory(subject, detail.since, detail.sites, detail.frames))
    if not domains and any(p.scan or (p.memory and not p.modules) for p in group.processes):
        yield from lost_blocks(group, taken_at, detail.sites, detail.frames)
        yield from resident
        return  # it has no agent, so the scan is all that there is
    yield from _totals(domains) if domains else ("", "No heap events.")
    if domains and len(group.processes) > 1:
        yield "The peak is the largest process's; the other figures are sums."
    yield from textwrap.wrap(memory_outside(group.processes) or "", WIDTH)
    yield from resident
    yield from lost_blocks(group, taken_at, detail.sites, detail.frames)
    yield from growth(group.processes, detail.since, detail.sites, detail.frames)
    for domain in domains[:_DETAILED_DOMAINS]:
        yield from _top_sites(domain, detail)
        yield from _tasks(domain, max(LISTED, detail.sites))
    for domain in domains[:LISTED]:
        if oddities := list(_oddities(domain, detail)):
            yield from ("", f"Anomalies in {fit(domain.name or '(unnamed)', 60)}", *oddities)
    yield from _records(group, detail)
    yield from annotations.spans(group, max(LISTED, detail.sites))
    yield from annotations.histograms(group)
    yield from annotations.threads(group)
    yield from annotations.counters(group)
    yield from annotations.modules(group)


def _briefly(groups: list[Group]) -> Lines:
    yield "Other programs (`report --program NAME` shows one from a capture or daemon)"
    yield "=" * WIDTH
    yield totals_row("Program", "Unfreed", "Blocks", "Peak", "Allocations", "Allocated")
    for group in groups[:LISTED]:
        program, domains = group.processes[0].program, group.domains()
        yield _domain_row(program, domains[0]) if domains else fit(program, WIDTH)
        if domains and domains[0].is_sampled:
            yield "  (~ marks an estimate)"
        if any(map(has_suspect, group.processes)):
            yield "  (has a leak suspect)"
        if not all(process.complete for process in group.processes):
            yield "  (incomplete)"
    yield from more(len(groups), "programs")


def render_scan(report: Report, detail: Detail) -> str:
    """Only what a scan has found in the report's one process."""
    (group,) = groups_by_interest(report)
    found = lost_blocks(group, report.taken_at, detail.sites, detail.frames)
    resident = resident_memory(group.processes, detail.since, detail.sites, detail.frames)
    return "\n".join((*_heading(group, report.taken_at, detail.since), *found, *resident)) + "\n"


def render(report: Report, detail: Detail = USUAL_DETAIL) -> str:
    groups = groups_by_interest(report)
    sections = [list(_details(g, report.taken_at, detail)) for g in groups[:_DETAILED_PROGRAMS]]
    if groups[_DETAILED_PROGRAMS:]:
        sections.append(list(_briefly(groups[_DETAILED_PROGRAMS:])))
    if report.omitted_processes:
        omitted = counted(report.omitted_processes, "earlier process", "earlier processes")
        sections.append([f"Not shown: {omitted}."])
    sections += ([f"{note}."] for note in unobserved_notes(report.unobserved_processes))
    if hidden := hidden_note(report):
        sections.append([f"{hidden}."])
    if not sections:
        sections.append(["No process was seen."])
    return "\n\n\n".join(map("\n".join, sections)) + "\n"
