"""The JSON report's fields on the parts of resident memory."""

from collections.abc import Sequence

from collector.base.times import Since
from collector.model import Process
from collector.views.text.answer import answer, memory_of
from collector.views.text.fragmentation import remedy


def memory_fields(processes: Sequence[Process], since: Since) -> dict[str, object] | None:
    """The `memory` of one process, or that of a program's running processes together."""
    if not (memory := memory_of(processes)):
        return None
    return {
        "summary": answer(processes, since),
        "proportional_bytes": memory.resident.proportional_bytes,
        "parts": memory.resident.parts._asdict(),
        "allocator": memory.allocator,
        "heap_error_bytes": memory.heap_error_bytes,
        "unsplit_heap_bytes": memory.unsplit_bytes,
        "untouched_bytes": memory.untouched_bytes,
        "remedy": remedy(processes[0], memory),
    }


def memory_fields_by_slot(process: Process) -> dict[int, dict[str, int]]:
    """The fields that only a few sites have: what they pin, and which threads they have started."""
    if not (memory := process.memory):
        return {}
    fields = {pin.slot: {"pinned_bytes": pin.pinned_bytes} for pin in memory.pins}
    for site in memory.mapped_sites:
        if site.running_threads or site.unjoined_threads:
            counts = site.running_threads, site.unjoined_threads
            fields[site.slot] = dict(
                zip(("running_threads", "unjoined_threads"), counts, strict=True)
            )
    return fields
