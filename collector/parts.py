"""The parts of a process's resident memory, as plain data.

A capture stores these records as it does those of model.py, so add a field only at the end.
"""

from typing import Annotated, NamedTuple

import msgspec

# No figure of resident memory is larger, so that sums of them fit in 64 bits.
LARGEST_SIZE = 1 << 56
Size = Annotated[int, msgspec.Meta(ge=0, le=LARGEST_SIZE)]


class Parts(NamedTuple):
    """Resident bytes, by what they are used for."""

    files: Size = 0  # code and data, with the pages of them that the process has changed
    shared: Size = 0  # shared memory
    stacks: Size = 0
    heap_used: Size = 0
    heap_free: Size = 0  # held by the allocator, and used by no block
    mappings: Size = 0  # anonymous ones, which the program has made itself
    agent: Size = 0
    other: Size = 0

    def fitted_to(self, total: int) -> "Parts":
        """The parts of a later total. A rise goes to `other`.

        A fall first comes from that, then from the heap and the mappings, and last from any part.
        """
        sizes = self._replace(other=0)._asdict()
        for names in (("heap_used", "heap_free", "mappings"), self._fields):
            if (excess := sum(sizes.values()) - total) > 0:
                held = sum(map(sizes.__getitem__, names))
                sizes |= {
                    name: sizes[name] * max(0, held - excess) // (held or 1) for name in names
                }
        return Parts(**sizes | {"other": total - sum(sizes.values())})


class Resident(NamedTuple):
    """A process's resident memory at one moment."""

    parts: Parts
    shared_parts: Parts  # how much of each part other processes have mapped too
    proportional_bytes: Size | None = None  # with each page divided among those that map it

    def fitted_to(self, total: int) -> "Resident":
        if not (change := total - sum(self.parts)):
            return self
        parts, proportional = self.parts.fitted_to(total), self.proportional_bytes
        return Resident(
            parts,
            Parts._make(map(min, self.shared_parts, parts)),
            proportional and min(total, max(0, proportional + change)),
        )


class MappedSite(NamedTuple):
    """What is resident of one site's mappings, or of the stacks of the threads that it started."""

    slot: Size
    resident_bytes: Size
    running_threads: Size = 0
    # The threads that have ended, and that nobody has joined or detached.
    unjoined_threads: Size = 0
    unjoined_resident_bytes: Size = 0
    unjoined_bytes: Size = 0  # the size of their stacks


class Pin(NamedTuple):
    """A site whose old blocks lie scattered in free heap, and keep it from being given back."""

    slot: Size
    pinned_bytes: Size
    blocks: Size


class Memory(NamedTuple):
    """One reading of what a process's resident memory consists of."""

    resident: Resident
    allocator: str | None = None
    arenas: Size = 0  # how many heaps glibc has made for threads
    heap_error_bytes: Size = 0  # the standard error of the used heap and of the free heap
    unsplit_bytes: Size = 0  # of the used heap, which may be free: its blocks were not seen
    empty_page_bytes: Size | None = None  # of the free heap: those in pages without any block
    untouched_bytes: Size = 0  # in live blocks, and not resident
    unread_bytes: Size = 0  # of `other`: what the process has gained since the reading
    mapped_sites: tuple[MappedSite, ...] = ()
    pins: tuple[Pin, ...] = ()  # those that pin most come first

    def fitted_to(self, total: int) -> "Memory":
        gain = max(0, total - sum(self.resident.parts))
        return self._replace(resident=self.resident.fitted_to(total), unread_bytes=gain)


class ProgramTotal(NamedTuple):
    """The resident memory of all the running processes of a program, at one moment."""

    parts: Parts
    processes: Size
