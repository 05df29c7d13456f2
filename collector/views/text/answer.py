"""The one sentence with which every view starts: which part of the memory grew, and why."""

from collections.abc import Sequence

from collector.analysis.callers import charged_frame
from collector.analysis.part_causes import Cause, cause_of
from collector.analysis.resident import (
    PartsGrowth,
    certainly_free_bytes,
    growth_of,
    growth_of_all,
    total_memory,
    with_certain_split,
)
from collector.analysis.stacks import Stacks, short_function
from collector.base.text import counted, fit, size
from collector.base.times import AFTER_WARM_UP, Since
from collector.model import Process
from collector.parts import Memory
from collector.views.shortening import fit_function
from collector.views.text.lines import duration

# Less growth than both of these is the noise of any running process.
_LEAST_GROWTH_BYTES, _LEAST_GROWTH_SHARE = 256 << 10, 0.01
# So much of the blocks must be untouched, and more than all that is resident, to be mentioned.
_NOTABLE_UNTOUCHED_BYTES = 64 << 20
_LONGEST_NAME = 60

_PLACES = {
    "files": "mapped files and code",
    "shared": "shared memory",
    "stacks": "threads' stacks",
    "heap_used": "heap blocks",
    "heap_free": "free heap that the allocator keeps (fragmentation)",
    "mappings": "mappings",
    "agent": "the memory of itt-collector's agent",
    "other": "static data, or in mappings that the agent did not see made",
}
_NO_LONGER_SHARED = "pages that its processes have stopped sharing, by writing to them"
_VERBS = {"heap_used": " allocated", "heap_free": ", pinned", "mappings": " made"}


def name_of(process: Process, stack: int) -> str | None:
    """The user's own function on a stack, with its file and line if those are known."""
    if not (frames := Stacks(process).frames(stack)):
        return None
    frame = charged_frame(frames, "function")
    name = fit_function(
        short_function(frame.title) if frame.function else frame.title, _LONGEST_NAME
    )
    if frame.function and frame.file and frame.line:
        return f"{name} ({fit(frame.file.rpartition('/')[2], _LONGEST_NAME)}:{frame.line})"
    return name


def _of_threads(cause: Cause, name: str) -> str:
    mapped, mostly = cause.threads, "" if cause.is_sole else "threads' stacks, mostly "
    if mapped and 2 * mapped.unjoined_resident_bytes > mapped.resident_bytes:
        threads = counted(mapped.unjoined_threads, "ended thread")
        return f"{mostly}the stacks of {threads} that nobody has joined, started by {name}"
    threads = counted(mapped.running_threads, "running thread") if mapped else "threads"
    return f"{mostly}the stacks of {threads} started by {name}"


def _place(process: Process, memory: Memory, part: str, amount: int, since: Since | None) -> str:
    cause = cause_of(process, part, amount, since)
    if cause and (name := name_of(process, cause.site.stack)):
        if part == "stacks":
            return _of_threads(cause, name)
        subject = " by old blocks from" if part == "heap_free" else " by"
        return f"{_PLACES[part]}{_VERBS[part]}{' mostly' * (not cause.is_sole)}{subject} {name}"
    if part == "other" and 2 * memory.unread_bytes > amount:
        return "memory that is too new to have been examined"
    if part == "heap_used" and 2 * memory.unsplit_bytes > amount:
        return "the heap"
    return "mappings of its own" if part == "mappings" else _PLACES[part]


def _largest(sizes: dict[str, int]) -> str:
    """The agent grows along with what it records, so it is named only if it clearly leads."""
    return max(sizes, key=lambda part: sizes[part] / (2 if part == "agent" else 1))


def _why_it_grew(
    processes: Sequence[Process], memory: Memory, growth: PartsGrowth, since: Since
) -> tuple[int, str]:
    """The bytes of the largest cause, and where they are."""
    by_part = with_certain_split(growth.by_part, memory)
    part = _largest(by_part)
    own = [growth_of(process, since) for process in processes]
    if len(processes) > 1 and 2 * sum(each.total for each in own if each) < growth.total:
        rest = growth.total - max(0, sum(each.total for each in own if each))
        if growth.more_processes > 0:
            return rest, counted(growth.more_processes, "more process", "more processes")
        return rest, _NO_LONGER_SHARED
    if part == "heap":
        return by_part[part], "the heap"
    # Of several processes, the one that has gained most in that part tells why.
    gains = [
        with_certain_split(each.by_part, process.memory or memory)[part] if each else 0
        for process, each in zip(processes, own, strict=True)
    ]
    leader = processes[gains.index(max(gains))]
    return by_part[part], _place(leader, memory, part, max(gains), since)


def _what_it_holds(processes: Sequence[Process], memory: Memory) -> str:
    sizes = memory.resident.parts._asdict()
    if not certainly_free_bytes(memory):
        sizes["heap_used"] += sizes.pop("heap_free")
    part = _largest(sizes)
    own = [getattr(p.memory.resident.parts, part) if p.memory else 0 for p in processes]
    place = _place(processes[own.index(max(own))], memory, part, max(own), None)
    return f"{size(sizes[part])} of it in {place}"


def _untouched(memory: Memory) -> str:
    untouched = memory.untouched_bytes
    if untouched < max(_NOTABLE_UNTOUCHED_BYTES, sum(memory.resident.parts)):
        return ""
    return f"; another {size(untouched)} is allocated, but untouched or swapped out"


def is_notable(grown_bytes: float, resident_bytes: int) -> bool:
    return grown_bytes >= max(_LEAST_GROWTH_BYTES, _LEAST_GROWTH_SHARE * resident_bytes)


def memory_of(processes: Sequence[Process]) -> Memory | None:
    """The reading of one process, running or not, or that of several running ones together."""
    return processes[0].memory if len(processes) == 1 else total_memory(processes)


def answer(processes: Sequence[Process], since: Since = AFTER_WARM_UP) -> str | None:
    """For one process, or for a program's running ones. None if their parts are not known."""
    if not (memory := memory_of(processes)):
        return None
    total = sum(memory.resident.parts)
    growth = growth_of_all(processes, since)
    if growth and is_notable(growth.total, total):
        gained, place = _why_it_grew(processes, memory, growth, since)
        share = (
            "all" if size(gained) == size(growth.total) or gained > growth.total else size(gained)
        )
        return (
            f"Grew by {size(growth.total)} in {duration(growth.seconds)}, {share} of it in "
            f"{place}{_untouched(memory)}."
        )
    holds = f"{'holds' if processes[0].running else 'held'} {size(total)}"
    if not growth:
        opening = holds.capitalize()[:1] + holds[1:]
    elif is_notable(-growth.total, total):
        opening = f"Shrank by {size(-growth.total)} in {duration(growth.seconds)}, and {holds}"
    else:
        opening = f"Did not grow in {duration(growth.seconds)}, and {holds}"
    return f"{opening}, {_what_it_holds(processes, memory)}{_untouched(memory)}."
