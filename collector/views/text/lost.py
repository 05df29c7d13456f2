"""The part of a text report that says what a scan has found: the lost blocks, by size and site."""

from collections import Counter

from collector.analysis.lost_sites import SCANNED_DOMAIN
from collector.analysis.ranking import Domain, Group, MergedSites
from collector.base.text import counted, fit, printable, size
from collector.model import UNREFERENCED, Scan
from collector.views.text.lines import (
    WIDTH,
    Lines,
    duration,
    more,
    narrow_stack_lines,
    number,
    paragraph,
)

_LEAST_SIZES_SHOWN = 5
_RECENT_SECONDS = 60
_LOWER_BOUND = (
    "This is a lower bound. The scan did not know all of this allocator's blocks, so it found only "
    "those to which no other memory points: the head of a lost list, and no lost cycle. With "
    "jemalloc it also misses most blocks of 4 KiB or more. A full scan needs an agent that "
    "records every block, from `itt-collector env --malloc --sample-bytes 0`."
)


def _total(scans: list[Scan], figure: str) -> int:
    return sum(getattr(scan, figure) or 0 for scan in scans)


def _verdict(scans: list[Scan], about: str) -> str:
    if not (blocks := _total(scans, "lost_blocks")):
        is_partial = any(scan.method == UNREFERENCED for scan in scans)
        return "No lost block was found." if is_partial else "Nothing is lost."
    lost, indirect = _total(scans, "lost_bytes"), _total(scans, "indirectly_lost_bytes")
    amount = f"{about}{size(lost)} in {about}{counted(blocks, 'block')}"
    text = f"LOST: {amount} that no pointer reaches."
    if indirect:
        text += f" Of that, {about}{size(indirect)} is held only by other lost blocks."
    return text


def _circumstances(scans: list[Scan], taken_at: float) -> str:
    age = taken_at - max(scan.taken_at for scan in scans)
    subject = "The scan" if len(scans) == 1 else f"The scans of {len(scans):,} processes"
    subject += f" {duration(age)} ago" if age > _RECENT_SECONDS else ""
    actions = []
    if blocks := _total(scans, "examined_blocks"):
        noun = "sample" if any(scan.is_estimate for scan in scans) else "block"
        amount = size(_total(scans, "examined_bytes"))
        actions.append(f"examined {counted(blocks, noun)} ({amount})")
    if paused := max(scan.paused_seconds for scan in scans):
        actions.append(f"paused the process for {duration(paused)}")
    text = f"{subject} {' and '.join(actions)}." if actions else ""
    if suppressed := _total(scans, "suppressed_blocks"):
        amount = size(_total(scans, "suppressed_bytes"))
        text += f" Rules suppressed {amount} in {counted(suppressed, 'lost block')}."
    return text.strip()


def _size_row(*cells: str, name: str) -> str:
    numbers = " ".join(map(str.rjust, cells, (11, 11, 11, 11)))
    return f"{numbers}  {fit(name, WIDTH - len(numbers) - 2)}".rstrip()


def _sizes(scans: list[Scan], about: str, most: int) -> Lines:
    blocks: Counter[tuple[int, str | None]] = Counter()
    direct: Counter[tuple[int, str | None]] = Counter()
    for row in (row for scan in scans for row in scan.sizes):
        blocks[row.size, row.type] += row.blocks
        direct[row.size, row.type] += row.directly_lost_blocks
    if not blocks:
        return
    has_classes = any(name for _, name in blocks)
    yield ""
    yield _size_row("Lost", "Blocks", "Directly", "Block size", name="Class" * has_classes)
    for key in sorted(blocks, key=lambda key: (not direct[key], -key[0] * blocks[key]))[:most]:
        cells = size(key[0] * blocks[key]), number(blocks[key]), number(direct[key])
        yield _size_row(*(about + cell for cell in cells), number(key[0]), name=key[1] or "")
    yield from more(len(blocks), "sizes", most)


def _sites(domain: Domain, most: int, frames: int) -> Lines:
    if not any(process.sites.column("lost_blocks").any() for process in domain.processes):
        return
    merged, about = MergedSites(domain), "~" * domain.is_sampled
    yield from ("", f"Where the lost blocks were allocated{' (estimated)' * domain.is_sampled}")
    shown = merged.largest("lost_bytes", most)
    for rank, site in enumerate(shown, 1):
        blocks = counted(merged.total(site, "lost_blocks"), "block")
        line = f"{rank:>3}. {about}{size(merged.total(site, 'lost_bytes'))} in {blocks}"
        indirect = merged.total(site, "indirectly_lost_bytes")
        yield line + f", of which {size(indirect)} indirectly" * bool(indirect)
        yield from narrow_stack_lines(merged.frames(site), frames)
    if left := int((merged.totals("lost_bytes") > 0).sum()) - len(shown):
        yield f"     and {counted(left, 'more site')}; see --top"


def lost_blocks(group: Group, taken_at: float, most: int, frames: int) -> Lines:
    """Nothing if none of the group's processes has been scanned."""
    if not (scans := [process.scan for process in group.processes if process.scan]):
        return
    about = "~" * any(scan.is_estimate for scan in scans)
    yield from paragraph(f"{_verdict(scans, about)} {_circumstances(scans, taken_at)}")
    if unscanned := len(group.processes) - len(scans):
        yield f"{counted(unscanned, 'other process was', 'other processes were')} not scanned."
    yield from _sizes(scans, about, max(most, _LEAST_SIZES_SHOWN))
    for domain in group.domains():
        if domain.name == SCANNED_DOMAIN:
            yield from _sites(domain, most, frames)
    notes = [_LOWER_BOUND for scan in scans if scan.method == UNREFERENCED]
    for note in dict.fromkeys((*notes, *(note for scan in scans for note in scan.notes))):
        yield from paragraph(printable(note))
