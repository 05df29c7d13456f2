"""The marker against a plain model, and the walk of glibc's heap on damaged copies of heaps."""

import random

import numpy as np
import pytest

from collector.reachability import glibc, marker, roots
from collector.reachability.marker import Blocks, Graph, Roots
from collector.tracee import threads
from collector.tracee.image import image_in_place
from collector.tracee.memory import CopiedPages, Memory
from collector.tracee.ranges import Ranges, as_words

BASE, WORDS_PER_BLOCK = 1 << 40, 4


def reached(edges, starts):
    seen, pending = set(starts), list(starts)
    while pending:
        new = set(edges[pending.pop()]) - seen
        seen |= new
        pending += new
    return seen


def test_kinds_and_leaders_agree_with_a_model(scaled):
    chance = random.Random(1)
    for _ in range(scaled(200, 100_000)):
        count = chance.randint(1, 25)
        # The gaps make the index use several clusters.
        starts = BASE + np.cumsum(chance.choices([32, 64, 8192, 5 << 20], k=count))
        edges = [chance.choices(range(count), k=chance.choice([0, 1, 1, 2])) for _ in starts]
        words = np.zeros((count, WORDS_PER_BLOCK), np.int64)
        for block, targets in enumerate(edges):
            words[block, : len(targets)] = starts[targets] + chance.randrange(24)
            words[block, 3] = chance.choice(starts)  # just past the block's end, so no pointer
        copied = CopiedPages(Ranges(starts, starts + 8 * WORDS_PER_BLOCK), words.ravel())
        rooted, extra = (chance.choices(range(count), k=chance.randrange(2)) for _ in range(2))
        graph = Graph(
            Blocks(starts, np.full(count, 24)),
            Memory((copied.pages, copied.read_into)),
            Roots(Ranges.of(), as_words(starts[rooted])),
        )
        kinds, leaders = graph.classify(extra)

        reachable, excused = reached(edges, rooted), reached(edges, rooted + extra)
        assert set(np.flatnonzero(kinds == marker.REACHABLE)) == reachable
        assert set(np.flatnonzero(kinds == marker.SUPPRESSED)) == excused - reachable
        direct = set(np.flatnonzero(kinds == marker.DIRECTLY_LOST))
        for block in set(range(count)) - excused:
            assert leaders[block] in direct
            assert block in reached(edges, [leaders[block]])
        for block in direct:
            assert reached(edges, [block]) & direct == {block}


@pytest.mark.parametrize(
    "scenario", ["ended_threads", "own_break", "blocked_break", "mapped_chunks"]
)
def test_a_damaged_heap_breaks_nothing(heaps, start_bare, scaled, scenario):
    with threads.stop(start_bare(heaps, scenario).process.pid, 60) as stopped:
        image = image_in_place(stopped)
        pages, owned = image.memory.pages, glibc.walk(image).owned
        pieces = list(image.memory.pieces(pages))
    sound = np.concatenate([words for _, words in pieces])
    addresses = np.concatenate([at + 8 * np.arange(len(words)) for at, words in pieces])
    # The allocator's own words: headers, the arenas' fields and the words next to `mp_`'s pointer.
    is_own = Ranges(owned.starts - 32, owned.ends).contains(addresses) & (sound != 0)
    places = np.flatnonzero(is_own & (np.abs(sound - addresses) > 32)).tolist()

    chance, failures = random.Random(1), 0
    for _ in range(scaled(60, 20_000)):
        words = sound.copy()
        for place in chance.choices(places, k=chance.randint(1, 3)):
            flipped = int(words[place]) ^ 1 << chance.randrange(63)
            other, anything = sound[chance.choice(places)], chance.getrandbits(64) - 2**63
            words[place] = chance.choice([0, -1, 17, flipped, flipped, other, anything])
        damaged = image._replace(memory=Memory((pages, CopiedPages(pages, words).read_into)))
        heap = glibc.walk(damaged)
        failures += not heap or heap.unparsed_bytes > 0
        if heap:
            # This also checks that the blocks are in order, and do not overlap.
            Graph(heap.blocks, damaged.memory, roots.choose(damaged, heap.owned)).classify()
    assert failures > 5
