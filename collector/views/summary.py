"""The text summary, in 80 columns: totals, then the top sites by unfreed bytes, peak and count."""

import posixpath
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from collector.model import ANOMALY_KINDS, Process, Record, Report
from collector.stacks import Frame, Stacks, is_library_helper, short_function
from collector.text import columns, counted, fit, pad, size
from collector.views.caveats import caveats, memory_outside
from collector.views.ranking import Domain, Group, MergedSite, groups_by_interest, largest

WIDTH = 80
_DETAILED_PROGRAMS = 4
_DETAILED_DOMAINS = 4
_DETAILED_RECORDS = 6
_LISTED = 20
_PLACE_WIDTH = 28

_ANOMALIES = {
    "untracked_free": "of a block not seen allocated (as after a fork or a pause)",
    "mismatched_free": "through another domain than the block's",
    "duplicate_allocation": "at the address of a live block",
}

Lines = Iterator[str]


class Detail(NamedTuple):
    sites: int = 3  # per ranking
    frames: int = 5  # per stack


USUAL_DETAIL = Detail()


def _paragraph(text: str) -> list[str]:
    return ["", *textwrap.wrap(text, WIDTH, break_on_hyphens=False)]


def _more(total: int, noun: str) -> Lines:
    if total > _LISTED:
        yield f"  and {total - _LISTED:,} more {noun}; the JSON report has all"


def _duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def _heading(group: Group, taken_at: float) -> Lines:
    first = group.processes[0]
    if len(group.processes) > 1:
        state = f"{len(group.processes):,} {'running' if first.running else 'ended'} processes"
    else:
        age = _duration((first.ended_at or taken_at) - first.started_at)
        state = f"pid {first.pid}, {'running for' if first.running else 'ended after'} {age}"
    resident = [process.resident_bytes for process in group.processes if process.resident_bytes]
    if len(resident) == len(group.processes):
        state += f", {size(sum(resident))} resident"
    yield f"{fit(first.program, WIDTH - len(state) - 3)} ({state})"
    yield "=" * WIDTH


def _number(count: int) -> str:
    return f"{count:,}" if count < 10**10 else f"{count:.3g}"


def _totals_row(name: str, *cells: str) -> str:
    widths = (11, 11, 11, 13, 11)
    return f"{pad(name, 17)} " + " ".join(map(str.rjust, cells, widths))


def _totals(domains: list[Domain]) -> Lines:
    yield ""
    yield _totals_row("Domain", "Unfreed", "Blocks", "Peak", "Allocations", "Allocated")
    for domain in domains[:_LISTED]:
        yield _domain_row(domain.name or "(unnamed)", domain)
        if blocks := domain.total("unverified_blocks"):
            cells = size(domain.total("unverified_bytes")), _number(blocks)
            yield _totals_row("  unverified", *(_about(domain) + cell for cell in cells))
    yield from _more(len(domains), "domains")


def _about(domain: Domain) -> str:
    return "~" * domain.is_sampled


def _domain_row(title: str, domain: Domain) -> str:
    about = _about(domain)
    return _totals_row(
        title,
        about + size(domain.total("live_bytes")),
        about + _number(domain.total("live_blocks")),
        about + size(domain.peak_bytes),
        _number(domain.total("allocations")),
        size(domain.total("allocated_bytes")),
    )


def _frame_line(frame: Frame) -> str:
    place = (frame.module or "") if frame.function else ""
    if frame.file:
        place = posixpath.basename(frame.file) + (f":{frame.line}" if frame.line else "")
    place = fit(place, _PLACE_WIDTH + 8)
    room = WIDTH - 8 - max(columns(place), _PLACE_WIDTH)
    title = frame.title if columns(frame.title) <= room else short_function(frame.title)
    return f"      {pad(title, room)}  {place}".rstrip()


def _stack(frames: list[Frame], most: int) -> Lines:
    own = [index for index, frame in enumerate(frames) if not is_library_helper(frame)]
    # Of a runtime's frames, the one that the program called says enough.
    shown = frames[max(0, own[0] - 1) : own[-1] + 1] if own else frames
    yield from map(_frame_line, shown[:most])
    if not frames:
        yield "      (other: no stack was recorded)"


def _unfreed(site: MergedSite) -> str:
    return f"{size(site.total('live_bytes'))} in {counted(site.total('live_blocks'), 'block')}"


def _busy(site: MergedSite) -> str:
    temporary = site.total("temporary_allocations")
    return (
        f"{counted(site.total('allocations'), 'allocation')}, {size(site.total('allocated_bytes'))}"
        f"{f', {temporary:,} temporary' if temporary else ''}"
    )


def _top_sites(domain: Domain, detail: Detail) -> Lines:
    rankings: list[tuple[str, Callable[[MergedSite], int], Callable[[MergedSite], str]]] = [
        ("unfreed bytes", lambda site: site.total("live_bytes"), _unfreed),
        ("bytes at the peak", lambda site: site.peak_bytes, lambda site: size(site.peak_bytes)),
        ("allocation count", lambda site: site.total("allocations"), _busy),
    ]
    sites, name = domain.merged_sites(), fit(domain.name or "(unnamed)", 36)
    for subject, measure, describe in rankings:
        if not (whole := sum(map(measure, sites))):
            continue
        yield from ("", f"Top sites by {subject} in {name}{' (estimated)' * domain.is_sampled}")
        for rank, site in enumerate(largest(sites, measure, detail.sites), 1):
            yield f"{rank:>3}. {_about(domain)}{describe(site)} ({measure(site) / whole:.0%})"
            yield from _stack(site.frames(), detail.frames)


def _oddities(domain: Domain, detail: Detail) -> Lines:
    for index, kind in enumerate(ANOMALY_KINDS):
        if count := sum(heap.figures.anomalies[index] for _, heap in domain.heaps):
            noun = "free" if kind.endswith("free") else "allocation"
            yield f"  {counted(count, noun)} {_ANOMALIES[kind]}"
            for process, heap in domain.heaps:
                if stack := heap.anomaly_stacks[index]:
                    yield from _stack(Stacks(process).frames(stack), detail.frames)
                    break
    if failures := sum(heap.failed_allocations for _, heap in domain.heaps):
        yield f"  {counted(failures, 'failed allocation')}"


def _counters(group: Group) -> Lines:
    values: dict[tuple[str, str], float] = defaultdict(int)
    for counter in (counter for process in group.processes for counter in process.counters):
        name = f"{counter.domain}/{counter.name}" if counter.domain else counter.name
        values[name, counter.type] += counter.value
    if values:
        yield from ("", "Counters")
    for (name, type_name), value in sorted(values.items())[:_LISTED]:
        yield f"  {pad(name, 42)} {pad(type_name, 6)} {value:>28,}"
    yield from _more(len(values), "counters")


def _record(record: Record, process: Process, stacks: Stacks, detail: Detail) -> Lines:
    about, callers = "~" * bool(process.sample_bytes), stacks.frames(record.stack)
    since = _duration(record.baseline_seconds) if record.baseline_seconds else "the start"
    yield ""
    kind = fit(record.kind.capitalize(), 8)
    yield f"{kind} record at {_duration(record.seconds)}, since {since} (pid {process.pid})"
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
            yield from _stack(stacks.frames(part.stack), detail.frames)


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


def _threads(group: Group) -> Lines:
    names = Counter(
        (thread.name or "(unnamed)", thread.ignored)
        for process in group.processes
        for thread in process.threads
    )
    if names:
        yield from ("", "Named and ignored threads")
    for (name, ignored), count in names.most_common(_LISTED):
        yield f"  {pad(name, 52)} {counted(count, 'thread'):>16} {'ignored' * ignored}".rstrip()
    yield from _more(len(names), "names")


def _modules(group: Group) -> Lines:
    """Those that ITT reported, and those that the loader has unloaded."""
    everything = [module for process in group.processes for module in process.modules]
    told = {
        (module.source, module.path): module
        for module in sorted(everything, key=lambda m: (m.loaded_seconds is not None, m.loaded))
        if module.source == "itt" or not module.loaded
    }
    if told:
        others = len({module.path for module in everything} - {path for _, path in told})
        title = pad(f"Modules ({others} more from the loader)", 54)
        yield from ("", f"{title} {'Loaded at':>12} {'Unloaded at':>12}")
    for module in list(told.values())[:_LISTED]:
        loaded = "-" if module.loaded_seconds is None else _duration(module.loaded_seconds)
        unloaded = "yes" if module.unloaded_seconds is None else _duration(module.unloaded_seconds)
        path = module.path or "(unnamed)"
        yield f"  {pad(path, 52)} {loaded:>12} {'-' if module.loaded else unloaded:>12}"
    yield from _more(len(told), "modules")


def _details(group: Group, taken_at: float, detail: Detail) -> Lines:
    yield from _heading(group, taken_at)
    for caveat in caveats(group.processes):
        yield from _paragraph(caveat)
    domains = group.domains()
    yield from _totals(domains) if domains else ("", "No heap events.")
    if domains and len(group.processes) > 1:
        yield "The peak is the largest process's; the other figures are sums."
    yield from textwrap.wrap(memory_outside(group.processes) or "", WIDTH)
    for domain in domains[:_DETAILED_DOMAINS]:
        yield from _top_sites(domain, detail)
    for domain in domains[:_LISTED]:
        if oddities := list(_oddities(domain, detail)):
            yield from ("", f"Anomalies in {fit(domain.name or '(unnamed)', 60)}", *oddities)
    yield from _records(group, detail)
    yield from _threads(group)
    yield from _counters(group)
    yield from _modules(group)


def _briefly(groups: list[Group]) -> Lines:
    yield "Other programs (`report --program NAME` shows one from a capture or daemon)"
    yield "=" * WIDTH
    yield _totals_row("Program", "Unfreed", "Blocks", "Peak", "Allocations", "Allocated")
    for group in groups[:_LISTED]:
        program, domains = group.processes[0].program, group.domains()
        yield _domain_row(program, domains[0]) if domains else fit(program, WIDTH)
        if domains and domains[0].is_sampled:
            yield "  (~ marks an estimate)"
        if not all(process.complete for process in group.processes):
            yield "  (incomplete)"
    yield from _more(len(groups), "programs")


def render(report: Report, detail: Detail = USUAL_DETAIL) -> str:
    groups = groups_by_interest(report)
    sections = [list(_details(g, report.taken_at, detail)) for g in groups[:_DETAILED_PROGRAMS]]
    if groups[_DETAILED_PROGRAMS:]:
        sections.append(list(_briefly(groups[_DETAILED_PROGRAMS:])))
    if report.omitted_processes:
        omitted = counted(report.omitted_processes, "earlier process", "earlier processes")
        sections.append([f"Not shown: {omitted}."])
    if not sections:
        sections.append(["No process was seen."])
    return "\n\n\n".join(map("\n".join, sections)) + "\n"
