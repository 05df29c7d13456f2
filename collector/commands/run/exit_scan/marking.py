"""Finds the unreachable blocks of one process that waits at its exit."""

import time
from collections.abc import Callable
from pathlib import Path

from collector import layout
from collector.arrays import np
from collector.commands.run.exit_scan.inheritance import Inheritance
from collector.commands.run.exit_scan.results import ExitScan, Unreached
from collector.engine import Engine
from collector.layout import ScanGuide
from collector.reachability import (
    glibc,
    ledger_blocks,
    own_memory,
    roots,
    spare_bytes,
    thread_stacks,
)
from collector.reachability.ledger_blocks import Lives
from collector.reachability.marker import Blocks, Graph, Roots
from collector.reachability.own_memory import OwnMemory
from collector.reachability.thread_stacks import ThreadStack
from collector.ring import Segment
from collector.tracee.image import Image, explaining_failures, image_of_waiting
from collector.tracee.maps import Mapping
from collector.tracee.memory import ProcessMemory
from collector.tracee.ranges import Ranges, Words, as_words
from collector.tracee.registers import RED_ZONE_BYTES, Thread

# Offsets in glibc's control block of a thread, on x86-64. They have not changed since glibc 2.5.
_TLS_TABLE, _ROBUST_LIST, _THREAD_STATE = 0x8, 0x2E0, 0x308
_IS_EXITING, _IS_JOINED_OR_FREED = 1 << 4, 1 << 5
_ACCESS_COUNTS_BYTES = 1 << 44
_START_OF_STACK_FIELD = 25  # of /proc/PID/stat, counted from the one after the name


def _with_exiting_thread(pid: int, stopped: list[Thread], guide: ScanGuide) -> list[Thread]:
    """The exiting thread's registers are the agent's. It saved the program's on the stack."""
    others = [thread for thread in stopped if thread.thread_pointer != guide.thread_pointer]
    own_id = next((t.id for t in stopped if t.thread_pointer == guide.thread_pointer), pid)
    # The agent's frames lie just below this address, where a red zone would otherwise be.
    stack_pointer = guide.stack_pointer + RED_ZONE_BYTES
    return [Thread(own_id, stack_pointer, 0, guide.thread_pointer, as_words()), *others]


def _holds_access_counts(flags: int, mapping: Mapping) -> bool:
    """Whether it is the table of memprof_runtime.c, which is huge and has no pointers."""
    is_huge = mapping.end - mapping.start >= _ACCESS_COUNTS_BYTES
    return bool(flags & layout.SEGMENT_COMPILED_ACCESSES) and is_huge and "dd" in mapping.flags


def _frames_of_ended_main_thread(pid: int, image: Image) -> Ranges:
    """The initial stack below the arguments and the environment, if no thread can be using it.

    Other threads may go on using main's variables after it has called pthread_exit, so this is
    empty unless the exiting thread is the last.
    """
    if len(image.threads) > 1 or image.pid == pid:
        return Ranges.of()
    with explaining_failures(image.pid):
        fields = Path(f"/proc/{image.pid}/stat").read_bytes().rpartition(b")")[2].split()
    top = int(fields[_START_OF_STACK_FIELD])
    return Ranges.of(
        (m.start, top)
        for m in image.mappings
        if m.path == "[stack]" and top in range(m.start, m.end)
    )


def _inherited_blocks(
    segment: Segment, guide: ScanGuide, source: Inheritance, widen: Callable[[Blocks], Blocks]
) -> Ranges | None:
    if guide.ancestry_pid != segment.header.pid:  # it was forked without the handlers of fork
        return None
    inherited = Ranges.of()
    if not guide.ancestor_count:
        return inherited
    if (foreign_frees := segment.engine.reader.blocks_between(0, 0)) is None:
        return None
    freed_since = Lives.decode(foreign_frees).starts
    for ancestor in guide.ancestors[: guide.ancestor_count]:
        if (packed := source.blocks_of(ancestor)) is None:
            return None
        lives = Lives.decode(packed)
        is_held = lives.allocated_stamps <= ancestor.after_fork
        is_held &= lives.freed_stamps >= ancestor.before_fork
        is_held &= ~np.isin(lives.starts, freed_since)
        # A block that was freed during the fork can be listed together with its successor.
        rows = np.flatnonzero(is_held)[np.argsort(lives.starts[is_held])]
        held = Blocks(lives.starts[rows], lives.sizes[rows])
        inherited |= Ranges(held.starts, held.starts + np.maximum(held.sizes, widen(held).sizes))
    return inherited


def _unlisted_chunks(image: Image, own: OwnMemory, blocks: Blocks) -> Ranges | None:
    """The blocks that are in use but not in the ledger. Only glibc's heap can be searched so."""
    heap = None if len(own.allocator_data) else glibc.walk(image)
    if not heap or heap.unparsed_bytes:
        return None
    starts, sizes = heap.blocks
    is_unlisted = ~np.isin(starts, blocks.starts)
    return Ranges(starts[is_unlisted], (starts + sizes)[is_unlisted])


def _known_to_running_threads(image: Image, stacks: list[ThreadStack]) -> set[int]:
    """The ended threads whose pthread_t is held by a thread other than the exiting one."""
    if not (ended := [stack.control_block for stack in stacks if not stack.thread]):
        return set()
    exiting, *others = image.threads
    running = (stack for stack in stacks if stack.thread and stack.thread is not exiting)
    # A control block links to other threads' blocks, so the search stops below it.
    frames = Ranges.of((stack.live_from, stack.control_block or stack.end) for stack in running)
    places = [thread.registers for thread in others]
    places += [words for _, words in image.memory.pieces(frames)]
    return {handle for words in places for handle in words[np.isin(words, ended)].tolist()}


def _unjoined_threads(image: Image, stacks: list[ThreadStack], blocks: Blocks) -> dict[int, int]:
    """The stacks' sizes of the threads that have ended, and were neither joined nor detached.

    One is left out if a thread that still runs may be about to join it.

    Each is keyed by the index of the thread's table of TLS. pthread_create allocated that block,
    so its site tells where the thread was started.
    """
    found, known = {}, _known_to_running_threads(image, stacks)
    for stack in stacks:
        control, word = stack.control_block, image.memory.word
        # An empty list points to itself, which confirms the layout of the control block.
        if stack.thread or word(control + _ROBUST_LIST) != control + _ROBUST_LIST:
            continue
        if word(control + _THREAD_STATE) & (_IS_EXITING | _IS_JOINED_OR_FREED) == _IS_EXITING:
            (index,) = blocks.find(as_words([word(control + _TLS_TABLE)])).tolist()
            if index >= 0 and control not in known:
                found[index] = stack.end - stack.start
    return found


def _describe(
    segment: Segment, image: Image, blocks: Blocks, rows: Words, stacks: dict[int, int]
) -> Unreached:
    engine: Engine = segment.engine
    unreached = Blocks(blocks.starts[rows], blocks.sizes[rows])
    sizes, slots, stamps = ledger_blocks.details(engine, unreached.starts)
    seconds = (stamps - segment.header.started_stamp) / engine.ticks_per_second
    stack_bytes = np.zeros(len(rows), np.int64)
    stack_bytes[np.searchsorted(rows, list(stacks))] = list(stacks.values())
    # The graph of all blocks is too large to keep until symbols and rules can be applied.
    graph = Graph(unreached, image.memory, Roots(Ranges.of(), as_words()))
    return Unreached(sizes.copy(), slots.copy(), seconds, stack_bytes, graph)


def scan(
    segment: Segment, pid: int, stopped: list[Thread], block_count: int, inheritance: Inheritance
) -> ExitScan:
    """`stopped` is empty if the exiting thread is the only one. Raises TraceError."""
    header = segment.current_header()
    guide = own_memory.read_guide(
        ProcessMemory(stopped[0].id if stopped else pid), header.scan_guide
    )
    image = image_of_waiting(
        _with_exiting_thread(pid, stopped, guide),
        lambda mapping: roots.is_segment(mapping) or _holds_access_counts(header.flags, mapping),
    )
    blocks, own = (
        ledger_blocks.live_blocks(segment.engine, block_count),
        own_memory.find(image, guide),
    )

    def widen(recorded: Blocks) -> Blocks:
        return spare_bytes.widen(recorded, image.memory, guide, own)

    doubt = None
    if not own_memory.holds_all(image, own.heaps, blocks):
        doubt = "its allocator is not glibc's, jemalloc, tcmalloc or mimalloc"
    has_skipped = header.flags & (layout.SEGMENT_SKIPPED_PAUSE | layout.SEGMENT_SKIPPED_THREAD)
    unlisted = None if has_skipped else _inherited_blocks(segment, guide, inheritance, widen)
    if unlisted is None and (unlisted := _unlisted_chunks(image, own, blocks)) is None:
        unlisted = own.heaps
        doubt = "it has blocks that were not recorded, and they cannot be told from free memory"

    not_roots = own.agent | own.allocator_data | (own.heaps - (unlisted | own.from_sbrk))
    stacks = thread_stacks.find(image, not_roots)
    chosen = roots.choose(image, not_roots | _frames_of_ended_main_thread(pid, image), stacks)
    searched = widen(blocks)
    is_lost = Graph(searched, image.memory, chosen).classify().is_lost
    unjoined = _unjoined_threads(image, stacks, blocks)
    is_lost[list(unjoined)] = True
    rows = np.flatnonzero(is_lost)
    unreached = _describe(segment, image, searched, rows, unjoined) if len(rows) else None
    return ExitScan(time.time(), 0.0, unreached, doubt)
