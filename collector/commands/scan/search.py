"""Takes an image of a running process, and finds the blocks in it that no root reaches.

The blocks' bounds come from the first of these that is there:

1. glibc's own chunks.
2. With another allocator and an exact agent, the daemon's ledger.
3. With another allocator and a sampling agent, the samples. All other memory is then a root, so
   only a sample to which nothing at all points is found.
"""

import time
from typing import NamedTuple

import numpy as np

from collector import layout
from collector.base import text
from collector.base.threads import live_thread
from collector.commands.scan import allocator_totals, parts, worker
from collector.commands.scan.agent import Agent, Recorded, find_agent
from collector.commands.scan.daemon_link import DaemonLink
from collector.layout import ScanGuide
from collector.model import REACHABILITY, UNREFERENCED
from collector.reachability import cxx_types, glibc, own_memory, roots, spare_bytes, thread_stacks
from collector.reachability.glibc import GlibcHeap
from collector.reachability.glibc_arenas import is_libc
from collector.reachability.malloc_calls import MallocCalls
from collector.reachability.marker import Blocks, Graph, Roots
from collector.tracee import maps, status
from collector.tracee.errors import TraceError
from collector.tracee.exports import Exports
from collector.tracee.image import Image, explaining_failures
from collector.tracee.imaging import Plan, take_image
from collector.tracee.maps import Mapping
from collector.tracee.memory import ProcessMemory
from collector.tracee.ranges import Ranges, Words, as_words

HOW_TO_ADD_AGENT = "start it with `env $(itt-collector env --malloc) CMD` while a daemon runs"
# The functions by which an allocator shows itself, also if it is built in under a prefix.
_ALLOCATOR_FUNCTIONS = ("malloc", "mallocx", "je_malloc", "_rjem_malloc", "tc_malloc", "mi_malloc")
_MOST_IMAGES = 3


class Unreached(NamedTuple):
    """What one image showed."""

    taken_at: float
    method: str
    examined_blocks: int
    examined_bytes: int
    blocks: Blocks  # those that no root reaches
    graph: Graph  # which of them points to which
    class_names: list[str | None]
    classes: Words  # for each block, an index into `class_names`
    recorded: Recorded | None  # what the agent had recorded at the moment of the stop
    unparsed_bytes: int
    is_settled: bool  # no thread was in the middle of changing the heap
    has_other_allocator: bool
    is_jvm: bool


class _Bounds(NamedTuple):
    blocks: Blocks
    not_roots: Ranges
    method: str = REACHABILITY
    held: Words = as_words()  # blocks that are to count as reachable
    unparsed_bytes: int = 0
    is_settled: bool = True
    widened: Blocks | None = None  # `blocks` with their spare bytes, if they lack those


def _anonymous_bytes(mappings: list[Mapping]) -> int:
    return sum(mapping.written_bytes for mapping in mappings if not mapping.is_shared)


def _without_overlaps(starts: Words, sizes: Words) -> Blocks:
    is_outer = np.ones(len(starts), bool)
    is_outer[1:] = starts[1:] >= np.maximum.accumulate(starts + np.maximum(sizes, 1))[:-1]
    return Blocks(starts[is_outer], sizes[is_outer])


class Search:
    """Making one reads what it needs from the running process. `run` then stops the process."""

    def __init__(self, pid: int, max_pause: float) -> None:
        thread = live_thread(pid)
        with explaining_failures(pid):
            self.mappings = maps.read_detailed_mappings(thread)
            self._is_forked_child = status.is_forked_child(pid)
        memory = ProcessMemory(thread)
        self.agent: Agent | None = find_agent(thread, self.mappings)
        self.daemon = DaemonLink(self.agent) if self.agent else None
        self._guide = self._read_guide(memory)
        self._recorded: Recorded | None = None
        self._stopped_at = 0.0
        self.sighting: parts.Sighting | None = None  # from the latest image

        self._exports = Exports(memory, self.mappings)
        code = next((m for m in self.mappings if is_libc(m) and m.is_executable), None)
        # After `attach`, libc's symbol `malloc` leads to the agent's hook.
        definitions = self._exports.definitions("__libc_malloc")
        malloc = next((at for module, at in definitions if is_libc(module)), None)
        self._calls = MallocCalls(code, malloc)
        self.other_allocator = self._find_other_allocator()
        self.plan = Plan(
            pid,
            max_pause,
            code,
            is_wanted=lambda mapping: not roots.is_segment(mapping),
            is_in_awkward_place=self._calls.is_changing_heap,
            limit_memory=worker.limit_memory,
            during_stop=self._note_recorded_blocks,
        )

    def _read_guide(self, memory: ProcessMemory) -> ScanGuide:
        """An agent of the first release has none."""
        address = self.agent.header().scan_guide if self.agent else 0
        size = len(bytes(ScanGuide()))
        return ScanGuide.from_buffer_copy(memory.read(address, size).ljust(size, b"\0"))

    def _find_other_allocator(self) -> str | None:
        """The name of a module that has an allocator other than glibc's."""
        ours = {mapping.start for mapping, _ in self._exports.definitions("__itt_api_init")}
        for function in _ALLOCATOR_FUNCTIONS:
            for mapping, _ in self._exports.definitions(function):
                is_loader = mapping.file_name.startswith("ld-")  # it had a malloc up to glibc 2.31
                if not (is_libc(mapping) or is_loader or mapping.start in ours):
                    return mapping.file_name
        return None

    def _note_recorded_blocks(self) -> None:
        self._stopped_at = time.time()
        if not (self.agent and self.daemon and self.agent.sees_every_free()):
            self._recorded = None
        elif self.agent.header().sample_bytes:
            self._recorded = self.agent.samples()
        elif self.other_allocator:
            self._recorded = self.daemon.live_blocks(self.plan.max_pause - self.plan.paused_seconds)

    def _is_mainly_glibc(self, image: Image, heap: GlibcHeap) -> bool:
        """Another `malloc` may be a mere wrapper, or be used by one library only."""
        if not self.other_allocator:
            return True
        if self._recorded and len(self._recorded.starts):
            return bool(heap.owned.contains(self._recorded.starts).all())
        return (heap.owned & image.memory.pages).total > _anonymous_bytes(image.mappings) / 2

    def _agents_memory(self, image: Image) -> Ranges:
        return own_memory.find(image, self._guide).agent if self.agent else Ranges.of()

    def _sight_without_chunks(self, image: Image) -> parts.Sighting:
        seen = parts.sight(image, self._exports, self._agents_memory(image), Ranges.of(), None)
        # An agent in the copy would take it for a new process, and make a segment for it.
        totals = None if self.agent else allocator_totals.ask(image, self._exports)
        return seen._replace(has_other_allocator=bool(self.other_allocator), totals=totals)

    def _bounds_from_chunks(self, image: Image, heap: GlibcHeap) -> _Bounds:
        held, is_changing = self._calls.held_blocks(image, heap)
        is_settled = not is_changing and not heap.unparsed_bytes
        if not is_settled:
            held = np.append(held, heap.maybe_free)
        agent = self._agents_memory(image)
        not_roots = heap.owned | agent
        blocks = None if heap.unparsed_bytes else heap.blocks
        self.sighting = parts.sight(image, self._exports, agent, heap.owned, blocks)
        return _Bounds(heap.blocks, not_roots, REACHABILITY, held, heap.unparsed_bytes, is_settled)

    def _bounds_from_agent(self, image: Image, recorded: Recorded) -> _Bounds:
        blocks = _without_overlaps(recorded.starts, recorded.sizes)
        # The allocator's variables stay roots: tcmalloc's hold the only pointers to a few blocks.
        own = own_memory.find(image, self._guide)
        # A forked child's ledger lacks the blocks that it has inherited.
        is_whole = bool(self.daemon and self.daemon.has_every_block)
        is_whole &= bool(len(own.allocator_data)) and not self._is_forked_child
        if is_whole and own_memory.holds_all(image, own.heaps, blocks):
            heaps = own.heaps - glibc.own_memory(image)
            widened = spare_bytes.widen(blocks, image.memory, self._guide, own)
            return _Bounds(blocks, own.agent | heaps, widened=widened)
        return _Bounds(blocks, own.agent, UNREFERENCED)

    def _bounds(self, image: Image) -> _Bounds:
        heap = glibc.walk(image)
        if heap and self._is_mainly_glibc(image, heap):
            return self._bounds_from_chunks(image, heap)
        self.sighting = self._sight_without_chunks(image)
        # After `attach`, a block may be freed through a pointer that was copied earlier.
        if self.agent and self.agent.header().flags & layout.SEGMENT_ATTACHED:
            raise TraceError(
                "it does not allocate through glibc, and an attached agent may miss frees; "
                f"{HOW_TO_ADD_AGENT}"
            )
        if self._recorded:
            return self._bounds_from_agent(image, self._recorded)
        if not self.other_allocator:
            raise TraceError(
                "it has no heap of glibc's malloc: it has not allocated yet, or it has "
                "an allocator or a C library of its own, as Go and musl programs do"
            )
        fix = HOW_TO_ADD_AGENT
        if self.agent:
            fix = (self.daemon and self.daemon.failure) or "its agent does not see every free"
        raise TraceError(
            f"it allocates through {self.other_allocator}, and only glibc's heap can be walked "
            f"without an agent's help; {fix}"
        )

    def _roots(self, image: Image, bounds: _Bounds) -> Roots:
        ranges, words = roots.choose(image, bounds.not_roots)
        if self._is_forked_child:
            # The parent's other threads seem to have ended. What they were holding is no leak.
            stacks = thread_stacks.find(image)
            ranges |= Ranges.of((stack.start, stack.end) for stack in stacks if not stack.thread)
        return Roots(ranges, np.append(words, bounds.held))

    def _look(self, earlier: Unreached | None) -> Unreached:
        """A lost block stays lost, so only those that `earlier` also showed as lost count."""
        with take_image(self.plan) as image:
            bounds = self._bounds(image)
            chosen = self._roots(image, bounds)
            searched = bounds.widened or bounds.blocks
            is_lost = Graph(searched, image.memory, chosen, unaligned=True).classify().is_lost
            lost = Blocks(*(column[is_lost] for column in bounds.blocks))
            if earlier and not earlier.unparsed_bytes:
                is_confirmed = np.isin(lost.starts, earlier.blocks.starts)
                lost = Blocks(*(column[is_confirmed] for column in lost))
            return Unreached(
                self._stopped_at,
                bounds.method,
                len(bounds.blocks.starts),
                int(bounds.blocks.sizes.sum()),
                lost,
                Graph(lost, image.memory, Roots(Ranges.of(), as_words()), unaligned=True),
                *cxx_types.classes_of(image, lost.starts),
                self._recorded,
                bounds.unparsed_bytes,
                bounds.is_settled,
                bool(self.other_allocator),
                any(mapping.file_name == "libjvm.so" for mapping in image.mappings),
            )

    def run(self) -> Unreached:
        """Takes a further image if a thread was changing the heap, to rule out what that faked."""
        found = self._look(None)
        for _ in range(_MOST_IMAGES - 1):
            if found.is_settled or not (found.unparsed_bytes or len(found.blocks.starts)):
                break
            try:
                earlier, found = found, self._look(found)
            except TraceError:
                break  # the pause is used up, and the first image was read with precautions
            if earlier.unparsed_bytes == found.unparsed_bytes:
                break  # both are sound and agree, or the heap really is damaged
        return found

    def uncovered_note(self, found: Unreached) -> str | None:
        """Says so if most of the process's memory is in something other than malloc's blocks."""
        anonymous = _anonymous_bytes(self.mappings)
        if found.method == UNREFERENCED or anonymous < max(2 * found.examined_bytes, 32 << 20):
            return None
        return (
            f"malloc's blocks hold {text.size(found.examined_bytes)} of its "
            f"{text.size(anonymous)} of private memory. The rest is free heap, stacks and mappings "
            "of its own, such as a garbage collector's, and a leak in those does not show here."
        )
