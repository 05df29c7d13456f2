"""Says when an allocator holds much that no block uses, and what gives that memory back.

tests/resident/test_fragmentation.py applies each remedy to a real heap.
"""

from collector.analysis.resident import certainly_free_bytes
from collector.base.text import size
from collector.model import PYTHON_DOMAIN, Process
from collector.parts import Memory

# Every heap has some free memory. It is worth a word only above all of these.
_NOTABLE_BYTES, _SHARE_OF_HEAP, _SHARE_OF_PROCESS = 4 << 20, 0.2, 0.1
_MANY_ARENAS = 4

# What gives back the pages in which no block lies.
_REMEDIES = {
    "glibc": "A call of malloc_trim(0) gives {} back.",
    "jemalloc": "With MALLOC_CONF=background_thread:true, jemalloc gives {} back as it decays, "
    "even while the program is idle.",
    "tcmalloc": "A call of MallocExtension_ReleaseFreeMemory() gives {} back.",
    "mimalloc": "With MIMALLOC_DECOMMIT_DELAY=0, mimalloc gives {} back as soon as they are free.",
}
_NO_SETTING = (
    "No setting of the allocator gives back a page in which a block lies. Allocate the blocks that "
    "live long apart from the others, or before them."
)
_FEWER_ARENAS = (
    "glibc has made {} heaps for threads, and what is free in one is of no use to another; "
    "MALLOC_ARENA_MAX=2 makes the threads share."
)


def is_fragmented(memory: Memory) -> bool:
    parts = memory.resident.parts
    least = max(
        _NOTABLE_BYTES,
        _SHARE_OF_HEAP * (parts.heap_free + parts.heap_used),
        _SHARE_OF_PROCESS * sum(parts),
    )
    return certainly_free_bytes(memory) >= least


def _is_pinned_by_python(process: Process) -> bool:
    """Python keeps its small objects in arenas of its own, which malloc cannot give back."""
    slots = process.sites.values("slot")
    if not process.memory or not process.memory.pins or process.memory.pins[0].slot not in slots:
        return False
    return process.sites[slots.index(process.memory.pins[0].slot)].domain == PYTHON_DOMAIN


def remedy(process: Process, memory: Memory) -> str | None:
    """`memory` is the process's own, or that of its whole program."""
    if not is_fragmented(memory) or memory.allocator not in _REMEDIES:
        return None
    if _is_pinned_by_python(process):
        return _NO_SETTING
    free, empty = memory.resident.parts.heap_free, memory.empty_page_bytes
    if empty is None:
        call = _REMEDIES[memory.allocator].format("only empty pages")
        advice = (
            f"It is not known how much of that is in pages without a block. {call} {_NO_SETTING}"
        )
    elif 2 * empty >= free:
        advice = _REMEDIES[memory.allocator].format(f"most of the {size(empty)} in empty pages")
    else:
        advice = _NO_SETTING
    if memory.arenas >= _MANY_ARENAS:
        advice += " " + _FEWER_ARENAS.format(memory.arenas)
    return advice
