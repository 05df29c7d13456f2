"""The text summary's sections on the parts of resident memory, and on fragmentation."""

from collections.abc import Sequence

from collector.analysis.resident import growth_of_all
from collector.analysis.stacks import Stacks
from collector.arrays import np
from collector.base.text import counted, pad, size
from collector.base.times import Since
from collector.model import Process
from collector.parts import Memory
from collector.views.text.answer import memory_of
from collector.views.text.fragmentation import is_fragmented, remedy
from collector.views.text.lines import Lines, duration, narrow_stack_lines, paragraph

TITLES = {
    "heap_used": "heap in use",
    "heap_free": "free heap",
    "mappings": "own mappings",
    "stacks": "stacks",
    "shared": "shared memory",
    "files": "files and code",
    "agent": "agent",
    "other": "other",
}


_LEAST_SHOWN_CHANGE = 4096  # less than a page comes only from rounding


def _row(title: str, *cells: str) -> str:
    return (pad(title, 24) + "".join(cell.rjust(12) for cell in cells)).rstrip()


def _change(size_change: int) -> str:
    if abs(size_change) < _LEAST_SHOWN_CHANGE:
        return ""
    return f"{'-' if size_change < 0 else '+'}{size(abs(size_change))}"


def _table(processes: Sequence[Process], memory: Memory, since: Since) -> Lines:
    parts, growth = memory.resident.parts, growth_of_all(processes, since)
    title = "Resident memory" if processes[0].running else "Last resident memory"
    yield ""
    yield _row(title, size(sum(parts)), "", f"in {duration(growth.seconds)}" if growth else "")
    for part, name in TITLES.items():
        held, grown = getattr(parts, part), growth.by_part[part] if growth else 0
        if held or _change(grown):
            about = "~" * bool(part.startswith("heap") and memory.heap_error_bytes)
            yield _row(
                f"  {name}", about + size(held), f"{held / (sum(parts) or 1):.0%}", _change(grown)
            )
    if len(processes) > 1:
        yield "A page that several of the processes share counts once."
    if 20 * memory.unsplit_bytes > sum(parts):
        yield from paragraph(
            f"{size(memory.unsplit_bytes)} of the heap in use may be free: the blocks there were "
            "not seen. `itt-collector scan PID` tells."
        )


def _pins(process: Process, most_sites: int, most_frames: int) -> Lines:
    pins = process.memory.pins[:most_sites] if process.memory and process.sites else ()
    rows, has_row = process.sites.rows_of(np.array([pin.slot for pin in pins], np.uint64))
    about, stacks = "~" * bool(process.sample_bytes), Stacks(process)
    listed = (pair for pair, has in zip(zip(pins, rows, strict=True), has_row, strict=True) if has)
    for rank, (pin, row) in enumerate(listed, 1):
        blocks = counted(pin.blocks, "old block")
        yield f"{rank:>3}. {about}{size(pin.pinned_bytes)} is pinned by {about}{blocks}"
        yield from narrow_stack_lines(stacks.frames(process.sites[row].stack), most_frames)


def _fragmentation(processes: Sequence[Process], memory: Memory, most: tuple[int, int]) -> Lines:
    worst = max(processes, key=lambda p: p.memory.resident.parts.heap_free if p.memory else 0)
    free = "~" * bool(memory.heap_error_bytes) + size(memory.resident.parts.heap_free)
    yield from paragraph(f"Fragmentation: the allocator holds {free} that no block uses")
    yield from _pins(worst, *most)
    if advice := remedy(worst, memory):
        yield from paragraph(advice)


def resident_memory(processes: Sequence[Process], since: Since, sites: int, frames: int) -> Lines:
    if memory := memory_of(processes):
        yield from _table(processes, memory, since)
        if is_fragmented(memory):
            yield from _fragmentation(processes, memory, (sites, frames))
