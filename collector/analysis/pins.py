"""Adds up, over a program's workers, the free heap that each site's old blocks pin."""

from collections import Counter
from typing import NamedTuple

from collector.analysis.whole_program import WholeProgram
from collector.arrays import np


class PinningSite(NamedTuple):
    row: int  # among the program's summed sites
    pinned_bytes: int
    blocks: int


def pins_of(whole: WholeProgram) -> list[PinningSite]:
    """Those that pin most come first."""
    pinned: Counter[int] = Counter()
    blocks: Counter[int] = Counter()
    for worker, summed_rows in zip(whole.workers, whole.rows, strict=True):
        pins = worker.memory.pins if worker.memory and worker.sites else ()
        rows, has_row = worker.sites.rows_of(np.array([pin.slot for pin in pins], np.uint64))
        for pin, row, has in zip(pins, rows.tolist(), has_row.tolist(), strict=True):
            if has:
                pinned[int(summed_rows[row])] += pin.pinned_bytes
                blocks[int(summed_rows[row])] += pin.blocks
    return [PinningSite(row, size, blocks[row]) for row, size in pinned.most_common()]
