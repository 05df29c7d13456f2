"""The warnings that go with a report: why its figures are incomplete, estimated or cut short.

The text report, the dashboard and the exported profiles all take their wording from here.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from collector import layout
from collector.analysis.resident import parts_of, untracked_bytes
from collector.base.text import counted, fit, size
from collector.model import (
    PYTHON_UNKNOWN_ALLOCATOR,
    PYTHON_UNKNOWN_BUILD,
    OmittedSites,
    Process,
)
from collector.views.runtime_hints import runtime_hints

_AFTER_A_GAP = "Unfreed bytes, peaks and sites may be too low; older blocks are only unverified."
# The explanation of each of a process's `incomplete_reasons`.
_INCOMPLETE = {
    "events_lost": f"{{lost:,}} events were lost for lack of a daemon or of room. {_AFTER_A_GAP}",
    "daemon_restarted": f"Some events went with an earlier daemon. {_AFTER_A_GAP}",
    "segment_damaged": f"The shared memory was damaged. {_AFTER_A_GAP}",
    "block_limit": (
        "There were more live blocks than the daemon holds (see --max-memory). Unfreed bytes are "
        "too low."
    ),
    "paused": "Collection was paused. Allocations made meanwhile are in no figure.",
    "thread_ignored": "A thread asked to be ignored. Its allocations are in no figure.",
    "detached": f"The process detached, and its calls went unseen. {_AFTER_A_GAP}",
    "seccomp": (
        "The process entered a seccomp mode that forbids reading the clock, so recording stopped. "
        + _AFTER_A_GAP
    ),
    "sample_limit": "There was no room for some samples. Unfreed bytes are too low.",
    "shim_bypassed": (
        "Some code frees without the shim (RTLD_DEEPBIND, an arena that is reset, or a pointer to "
        "free that was copied before `attach`). "
        "Blocks shown as unfreed in malloc may have been freed."
    ),
}
# What it means for the figures that a limit was reached, by the limit's name in `overflows`.
_OVERFLOWS = {
    "name_length": "long names were cut",
    "stack_depth": "deep stacks lost their outer frames",
    "shared_memory": (
        "the process had no more room in shared memory (half of /dev/shm is left free, and most "
        "of RLIMIT_AS)"
    ),
    "seccomp": (
        "the program's seccomp filter forbade a system call of the agent, so stacks may be cut "
        "short or lack their modules"
    ),
    "threads": "a thread found no room for a lane",
    "lanes": "there were too many threads",
    "sites": "there were too many sites, so later stacks are cut short or under 'other'",
    "frames": "the call tree filled up, so later stacks are cut short or under 'other'",
    "generated_code": "there was too much generated code, so the latest has no names",
    "ranges": "there was no room to follow every mapping, so the domain mmap lacks some",
    "stalled_ranges": (
        "a thread was interrupted for good while it recorded a mapping, so the domain mmap is "
        "unverified"
    ),
    "samples": "samples were not kept",
    "thread_names": "threads were not listed",
    "spans": "spans with too many names, or without memory, are under 'other' or missing",
    "histogram_bins": "values of histograms were not kept",
    "python_lines": "there were too many lines of Python, so later ones are named 'other'",
    "daemon_accesses": "the daemon had no memory to count accesses",
    "daemon_blocks": "the daemon had no memory for more blocks",
    "daemon_sites": "the daemon had no memory for more sites, which are under 'other'",
}
# A variable with a bad value is also reported in `overflows`, but gets a sentence of its own.
_BAD_VARIABLES = {
    "sample_bytes_variable": (
        "ITT_COLLECTOR_SAMPLE_BYTES must be a size such as 4096, 512K or 1.5M, and at most "
        f"{size(layout.MAX_SAMPLE_BYTES)}. Its value was not, so another interval was used."
    ),
    "max_wait_variable": (
        "ITT_COLLECTOR_MAX_WAIT_MS must be a whole number of milliseconds. Its value was not, so "
        f"{layout.DEFAULT_MAX_WAIT_MS} was used."
    ),
}
_PYTHON_GAPS = {
    PYTHON_UNKNOWN_BUILD: (
        "This build of Python is unknown, so stacks have only native frames, and small objects "
        "may be in no domain. The known builds are CPython 3.10 to 3.14, apart from debug and "
        "free-threaded ones."
    ),
    PYTHON_UNKNOWN_ALLOCATOR: (
        "Python's small objects are in no domain, because its allocator is not plain pymalloc. "
        "PYTHONMALLOC or another profiler can cause that."
    ),
}
_OUTSIDE = "code, stacks, mappings, free heap"


def _incompleteness(processes: list[Process]) -> Iterator[str]:
    lost = sum(process.lost_events for process in processes)
    for reason in sorted({reason for p in processes for reason in p.incomplete_reasons}):
        text = _INCOMPLETE[reason].format(lost=lost) if reason in _INCOMPLETE else fit(reason, 60)
        yield f"INCOMPLETE: {text}"


def omitted_sites(processes: Sequence[Process]) -> Iterator[str]:
    """Says what `--top` has left out, if anything."""
    if each := [process.omitted_sites for process in processes if process.omitted_sites]:
        total = OmittedSites._make(map(sum, zip(*each, strict=True)))
        yield (
            f"--top left out {counted(total.sites, 'smaller site')}, with {size(total.live_bytes)} "
            f"unfreed and {counted(total.allocations, 'allocation')}. The totals include them."
        )


def _sampling(processes: list[Process]) -> Iterator[str]:
    if not (interval := max(process.sample_bytes for process in processes)):
        return
    text = (
        f"Sampled, once in {size(interval)} on average: figures marked ~ are estimates, and a site "
        "that holds less than that may not show."
    )
    if any(process.has_partial_history for process in processes):
        text += (
            " No daemon saw some samples. That leaves the shares of the peak unknown and the "
            "counts of temporaries too low, but not what is unfreed."
        )
    yield text


def _attachment(processes: list[Process]) -> Iterator[str]:
    if times := [process.attached_at for process in processes if process.attached_at]:
        moment = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(min(times)))
        yield (
            f"Attached at {moment}. Older blocks have no stack, and only `itt-collector scan` "
            "counts them."
        )


def python_gaps(processes: list[Process]) -> Iterator[str]:
    """Says what could not be recorded of a Python interpreter, if anything."""
    found = {process.python for process in processes}
    return (text for gap, text in _PYTHON_GAPS.items() if gap in found)


def _limits(processes: list[Process]) -> Iterator[str]:
    overflows = sum((Counter(process.overflows) for process in processes), Counter())
    yield from (text for name, text in _BAD_VARIABLES.items() if overflows.pop(name, 0))
    effects = [
        _OVERFLOWS.get(limit, f"the table of {fit(limit, 20)} filled up, and the rest is 'other'")
        + f" ({counted(count, 'time')})"
        for limit, count in sorted(overflows.items())
    ]
    if effects:
        yield f"Limits were met: {'; '.join(effects)}."


def _pauses(processes: list[Process]) -> Iterator[str]:
    if any(process.running and process.collection == "paused" for process in processes):
        yield "Collection is paused; `itt-collector resume PID` starts it again."
    elif any(process.was_paused and process.complete for process in processes):
        yield "Collection was paused, and nothing was allocated meanwhile."
    if any(process.was_paused and process.spans for process in processes):
        yield "Spans that began during a pause are in no figure."


def _ending(processes: list[Process]) -> Iterator[str]:
    if len(processes) == 1 and processes[0].exited is False:
        yield "It ended without exit(): by a signal, _exit or exec."


def caveats(processes: list[Process]) -> Iterator[str]:
    """Each warning that applies to any of these processes, the most serious first."""
    kinds = (_incompleteness, _attachment, python_gaps, _sampling, omitted_sites, _limits)
    for kind in (*kinds, runtime_hints, _pauses, _ending):
        yield from kind(processes)


def memory_outside(processes: list[Process]) -> str | None:
    """A sentence on the resident memory that lies in no tracked block, if that is known.

    A process can leak there even though it has no unfreed block.
    """
    if parts := parts_of(processes):
        untracked = size(untracked_bytes(processes, parts))
        return f"Untracked: {untracked} is resident outside the heap's blocks ({_OUTSIDE})."
    if len(processes) == 1 and (resident := processes[0].last_resident_bytes):
        return f"Last seen with {size(resident)} resident, untracked memory included ({_OUTSIDE})."
    return None
