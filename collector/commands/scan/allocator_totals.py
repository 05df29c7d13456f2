"""Asks jemalloc, tcmalloc or mimalloc for its totals, in a process that has no agent.

The questions are put to the forked copy of the process, so the process itself runs none of this.
"""

import contextlib
import struct
from collections.abc import Callable
from typing import NamedTuple

from collector.tracee.copy_calls import CALLBACK, CopyCalls
from collector.tracee.errors import TraceError
from collector.tracee.exports import Exports
from collector.tracee.image import Image
from collector.tracee.ranges import Ranges

# Where a question's name, its answer and the answer's size lie in the scratch page.
_ANSWER, _ANSWER_SIZE, _NAME = 0, 8, 16
# mimalloc's `mi_heap_area_t`: its start and size, its count of blocks in use, and their size.
_AREA = struct.Struct("qq8xQQ")
_SEGMENT_BYTES = 32 << 20  # its areas lie in aligned segments of this size
# In other versions that structure means something else.
_MIMALLOC_VERSIONS = range(206, 300)

Lookup = Callable[[str], int]


class Totals(NamedTuple):
    used_bytes: int
    held_bytes: int  # at most so much of the allocator's memory is resident


def _name(calls: CopyCalls, text: str) -> int:
    calls.memory.write(calls.scratch + _NAME, text.encode() + b"\0")
    return calls.scratch + _NAME


def _jemalloc(calls: CopyCalls, find: Lookup, _image: Image) -> Totals:
    answer, size = calls.scratch + _ANSWER, calls.scratch + _ANSWER_SIZE

    def ask(name: str, *new_value: int) -> int:
        calls.memory.write(answer, struct.pack("QQ", 0, 8))
        if calls.call(find("mallctl"), _name(calls, name), answer, size, *new_value) % 2**32:
            raise TraceError("it was built without statistics")
        return calls.read_word(answer)

    ask("epoch", answer, 8)  # makes it add up its arenas anew
    return Totals(ask("stats.allocated", 0, 0), ask("stats.resident", 0, 0))


def _tcmalloc(calls: CopyCalls, find: Lookup, _image: Image) -> Totals:
    def ask(name: str) -> int:
        function, answer = find("MallocExtension_GetNumericProperty"), calls.scratch + _ANSWER
        if not calls.call(function, _name(calls, name), answer) % 2**8:
            raise TraceError("it does not know that property")
        return calls.read_word(answer)

    held = ask("generic.heap_size") - ask("tcmalloc.pageheap_unmapped_bytes")
    return Totals(ask("generic.current_allocated_bytes"), held)


def _mimalloc(calls: CopyCalls, find: Lookup, image: Image) -> Totals:
    """It keeps no count of the bytes in use, so each thread's heap is visited."""
    if calls.call(find("mi_version")) % 2**32 not in _MIMALLOC_VERSIONS:
        raise TraceError("its version is unknown")
    used, segments = 0, set()

    def visit(_heap: int, area: int, *_: int) -> int:
        nonlocal used
        start, size, blocks, block_size = _AREA.unpack(
            calls.memory.read(area, _AREA.size).ljust(_AREA.size)
        )
        used += blocks * block_size
        segments.add((start & -_SEGMENT_BYTES, start + size + -(start + size) % _SEGMENT_BYTES))
        return True

    calls.call(find("mi_register_deferred_free"), 0, 0)  # or the program's own would be called
    calls.call(find("mi_collect"), True)  # the main thread takes over what ended threads have left
    for thread in image.threads:
        if thread.thread_pointer:
            calls.act_as(thread)
            heap = calls.call(find("mi_heap_get_backing"))
            calls.call(find("mi_heap_visit_blocks"), heap, False, CALLBACK, 0, callback=visit)
    return Totals(used, (Ranges.of(segments) & image.memory.pages).total)


_BY_FUNCTION = {
    "mallctl": _jemalloc,
    "MallocExtension_GetNumericProperty": _tcmalloc,
    "mi_heap_visit_blocks": _mimalloc,
}


def ask(image: Image, exports: Exports) -> Totals | None:
    """None if it cannot be asked. The image's memory must not be read afterwards."""

    def find(name: str) -> int:
        if not (definitions := exports.definitions(name)):
            raise TraceError(f"it has no {name}")
        return definitions[0][1]

    for function, question in _BY_FUNCTION.items():
        if image.copy and exports.definitions(function):
            with contextlib.suppress(TraceError, OSError):
                return question(CopyCalls(image.copy), find, image)
            break
    return None
