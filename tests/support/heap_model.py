"""A simple model of the engine's ledger, with which property tests compare the real one.

It is written to be plainly right: it recomputes each figure from all the live blocks, where the
engine updates figures step by step.
"""

import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass

from collector.layout import MALLOC_HEAP, Event
from collector.sites import ANOMALY_KINDS, LIFETIME_BOUNDS, SIZE_BOUNDS, Figures

LIFETIME_BOUNDS_NS = [round(bound * 1e9) for bound in LIFETIME_BOUNDS]


@dataclass
class Block:
    """A live block. `mover` is the lane that is reallocating it, if any."""

    heap: int
    site: int
    size: int
    stamp: int
    verified: bool = True
    mover: int | None = None


class HeapModel:
    """Applies events to a dictionary of live blocks, whose keys are (heap, address).

    Figures are keyed by the heap for a whole heap, and by (heap, site) for one site.
    """

    def __init__(self):
        self.blocks = {}
        self.counts = defaultdict(Counter)
        self.peaks = defaultdict(dict)
        self.latest_allocation = {}
        self.moving_unknown = {}
        self.had_gap = False

    def _count(self, block, what, step=1):
        self.counts[block.heap][what] += step
        self.counts[block.heap, block.site][what] += step

    def _held(self, key, verified):
        return [
            block.size
            for block in self.blocks.values()
            if key in (block.heap, (block.heap, block.site)) and block.verified == verified
        ]

    def _note_peak(self, heap):
        """If the heap is at a new peak, remembers what it and each site hold now."""
        if sum(self._held(heap, True)) > self.peaks[heap].get(heap, 0):
            self.peaks[heap] = {key: sum(self._held(key, True)) for key in self.counts}

    def _free(self, key, stamp, lane):
        block = self.blocks.pop(key)
        self._count(block, "frees")
        self._count(
            block, ("lifetime", bisect.bisect_left(LIFETIME_BOUNDS_NS, stamp - block.stamp))
        )
        if self.latest_allocation.get(lane) == key:
            del self.latest_allocation[lane]
            self._count(block, "temporary")

    def _count_size(self, block, step):
        self._count(block, "bytes", step * block.size)
        self._count(block, ("size", bisect.bisect_left(SIZE_BOUNDS, block.size)), step)

    def _allocate(self, key, block, lane):
        if key in self.blocks and self.blocks[key].mover:
            self._free(key, block.stamp, None)
        elif key in self.blocks and self.blocks[key].verified:
            self._count(block, "duplicate_allocation")
        self.blocks[key] = block
        self.latest_allocation[lane] = key
        self._count(block, "allocations")
        self._count_size(block, 1)

    def _free_unknown(self, heap, address, stamp, lane):
        """A free of an address that is not live in its heap. It may be live in another one."""
        others = [
            key
            for key in self.blocks
            if key[1] == address and key[0] != heap and MALLOC_HEAP not in (key[0], heap)
        ]
        owner = max(others, key=lambda key: self.blocks[key].stamp, default=None)
        if owner and not self.had_gap:
            self.counts[heap]["mismatched_free"] += 1
            self.counts[owner[0], self.blocks[owner].site]["mismatched_free"] += 1
        else:
            self.counts[heap]["untracked_free"] += 1
        if owner:
            self._free(owner, stamp, lane)

    def _move(self, kind, key, stamp, lane):
        """One of a reallocation's events: its beginning, its success or its failure."""
        heap, address = key
        block = self.blocks.get(key)
        if kind == Event.MOVE_BEGIN and block:
            block.mover = lane
            if self.moving_unknown.get(lane) == address:
                del self.moving_unknown[lane]
        elif kind == Event.MOVE_BEGIN:
            self.moving_unknown[lane] = address
        elif block and block.mover == lane:
            block.mover = None
            if kind == Event.MOVE_DONE:
                self._free(key, stamp, lane)
        elif kind == Event.MOVE_DONE and self.moving_unknown.get(lane) == address:
            del self.moving_unknown[lane]
            self._free_unknown(heap, address, stamp, lane)

    def apply(self, lane, *, kind, heap, address, value, site, stamp):
        key = heap, address
        self.counts[heap]  # a heap exists from its first event
        if kind == Event.ALLOCATE:
            self._allocate(key, Block(heap, site, value, stamp), lane)
        elif kind in (Event.FREE, Event.FREE_AGAIN) and key in self.blocks:
            self._free(key, stamp, lane)
        elif kind == Event.FREE:
            self._free_unknown(heap, address, stamp, lane)
        elif kind == Event.RESIZE and key in self.blocks:
            self._count_size(self.blocks[key], -1)
            self.blocks[key].size = value
            self._count_size(self.blocks[key], 1)
        elif kind in (Event.MOVE_BEGIN, Event.MOVE_DONE, Event.MOVE_FAILED):
            self._move(kind, key, stamp, lane)
        self._note_peak(heap)

    def gap(self):
        """Events were lost, so any block that is live now may have been freed unseen."""
        self.had_gap = True
        for block in self.blocks.values():
            block.verified = False

    def figures(self):
        return {key: self._figures(key, counts) for key, counts in self.counts.items()}

    def _figures(self, key, counts):
        live, unverified = self._held(key, True), self._held(key, False)
        return Figures(
            counts["allocations"],
            counts["bytes"],
            counts["frees"],
            len(live),
            sum(live),
            len(unverified),
            sum(unverified),
            self.peaks[key[0] if isinstance(key, tuple) else key].get(key, 0),
            counts["temporary"],
            tuple(counts[kind] for kind in ANOMALY_KINDS),
            tuple(counts["size", bucket] for bucket in range(len(SIZE_BOUNDS) + 1)),
            tuple(counts["lifetime", bucket] for bucket in range(len(LIFETIME_BOUNDS) + 1)),
        )
