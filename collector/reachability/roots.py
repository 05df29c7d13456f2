"""Chooses the roots: the memory and the registers from which a program can reach its blocks.

Runtimes keep pointers in mappings of their own, so every page that the process has written is a
root unless it is known not to be one. When in doubt, a block is reachable.
"""

import re

import numpy as np

from collector.reachability import thread_stacks
from collector.reachability.marker import Roots
from collector.reachability.thread_stacks import ThreadStack
from collector.tracee.image import Image
from collector.tracee.maps import Mapping, extent
from collector.tracee.ranges import Ranges

# The end of a segment's name, in any namespace. See namespace.py.
_SEGMENT = re.compile(r"\.[0-9]+-[0-9a-f]+\.(seg|new)$")


def is_segment(mapping: Mapping) -> bool:
    """Whether it is part of an agent's segment, which holds the address of every block."""
    return mapping.is_shared and bool(_SEGMENT.search(mapping.file_name))


def choose(image: Image, not_roots: Ranges, stacks: list[ThreadStack] | None = None) -> Roots:
    """`not_roots` is the memory of the allocator and of the agent, which points to lost blocks.

    `stacks` spares the search for the threads' stacks, if the caller has already made it.
    """
    stacks = thread_stacks.find(image) if stacks is None else stacks
    dead_stack = Ranges.of((stack.start, stack.live_from) for stack in stacks)
    segments = extent(filter(is_segment, image.mappings))
    words = [image.kernel_words, *(thread.registers for thread in image.threads)]
    return Roots(image.memory.pages - (not_roots | dead_stack | segments), np.concatenate(words))
