"""The texts around the table of sites: the findings above it, and the chosen site's stack below."""

from collections.abc import Iterator

from rich.text import Text

from collector.analysis.stacks import Frame, is_library_helper
from collector.base.text import counted, fit, printable, signed_size, size
from collector.commands.top import columns
from collector.commands.top.columns import Row
from collector.commands.top.feed import ProcessSites
from collector.views import frames
from collector.views.caveats import memory_outside
from collector.views.text.resident import TITLES
from collector.views.text.suspects import sentences

_NAME_WIDTH = 60
_LEAST_SHARE_OF_A_PART = 0.05
_MOST_LIBRARY_FRAMES = 4


def _facts(sites: ProcessSites, row: Row) -> Iterator[str]:
    site, figures = row.site, row.site.figures
    about = "~" * sites.process.is_estimated(site.domain)
    if site.lost_bytes:
        yield f"{about}{size(site.lost_bytes)} lost"
    if pinned := sites.pinned_bytes.get(site.slot):
        yield f"pins {about}{size(pinned)} of free heap"
    if site.domain == sites.process.mapping_domain:
        yield f"{size(figures.live_bytes)} mapped"
    if figures.unverified_blocks:
        yield f"{about}{size(figures.unverified_bytes)} unverified"
    blocks = counted(figures.allocations, "block")
    yield f"ever allocated: {about}{size(figures.allocated_bytes)} in {blocks}"
    yield f"domain {fit(site.domain, _NAME_WIDTH) or '(unnamed)'}"
    if site.task is not None:
        yield f"task {printable(site.task)}"


def _stack_line(frame: Frame, *, is_own: bool) -> Text:
    """The user's own function is never cut, whereas a library's could fill the screen."""
    if not is_own:
        return Text(f"  {frames.VIA}{frames.title(frame)}  {printable(frames.place(frame))}", "dim")
    title = frames.title(frame) if is_library_helper(frame) else printable(frame.title)
    return Text.assemble((title, "bold"), f"  {printable(frames.place(frame))}")


def details(sites: ProcessSites, row: Row) -> Text:
    stack = sites.tree.stacks.frames(row.site.stack)
    own, _, via = frames.fold(stack, len(stack), _MOST_LIBRARY_FRAMES)
    lines = [_stack_line(frame, is_own=True) for frame in own]
    lines += [_stack_line(frame, is_own=False) for frame in via]
    if not stack:
        lines.append(Text("(other: no stack was recorded)"))
    if row.suspect:
        suspect, worker = row.suspect
        where = f" in pid {worker.visible_pid or worker.pid}" * (len(sites.workers) > 1)
        lines.append(Text(f"Leak suspect{where}. {' '.join(sentences(suspect))}", "red"))
    return Text("\n").join([Text(", ".join(_facts(sites, row)), "dim"), *lines])


def _suspects(sites: ProcessSites) -> Iterator[str]:
    for row, (suspect, _) in list(sites.suspects.items())[:1]:
        site, others = sites.process.sites[row], len(sites.suspects) - 1
        gain = "~" * sites.process.is_estimated(site.domain) + signed_size(suspect.grown_bytes)
        gain += " mapped" * (site.domain == sites.process.mapping_domain)
        more = f", and {others} more" * bool(others)
        yield f"Leak suspect: {columns.name(sites, site, _NAME_WIDTH)} ({gain}){more}."
    if not sites.suspects and sites.smallest_visible_leak is not None:
        yield f"No suspect; a leak under {size(sites.smallest_visible_leak)} would not show."


def _resident(sites: ProcessSites) -> str | None:
    if not (memory := sites.process.memory):
        return memory_outside(sites.workers)
    sizes, least = (
        memory.resident.parts._asdict(),
        _LEAST_SHARE_OF_A_PART * sum(memory.resident.parts),
    )
    large = sorted((part for part in sizes if sizes[part] > least), key=lambda part: -sizes[part])
    return f"Resident: {', '.join(f'{TITLES[part]} {size(sizes[part])}' for part in large)}."


def findings(sites: ProcessSites) -> Iterator[str]:
    """Sentences on the suspects, on what a scan found, and on the parts of resident memory."""
    yield from _suspects(sites)
    if scan := sites.process.scan:
        about = "~" * scan.is_estimate
        lost = f"{about}{size(scan.lost_bytes)} lost" if scan.lost_blocks else "no lost block"
        yield f"The latest scan found {lost}."
    if resident := _resident(sites):
        yield resident
