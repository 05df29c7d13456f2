"""Works on many stacks of a process at once. `stacks.py` reads one stack at a time.

A stack is the index of its innermost frame in the process's call tree, and 0 is the empty stack.
"""

import itertools
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator

from collector.analysis.stacks import Stacks
from collector.arrays import Array, np
from collector.engine import hash_stacks, spell_stacks
from collector.layout import MAX_STACK_DEPTH
from collector.model import Process

_TEXT_AT_ONCE = 1 << 20
_STACKS_AT_ONCE = 8192


class Numbering(dict[Hashable, int]):
    """Gives each new key the next number, from 1."""

    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self) + 1
        return len(self)


class CallTree:
    def __init__(self, process: Process) -> None:
        self.stacks = Stacks(process)
        self._frames, self._location_count = process.frames, len(process.locations)
        frames = process.frames if len(process.frames) >= 8 else bytes(8)
        records = np.frombuffer(frames, np.uint32, len(frames) // 8 * 2).reshape(-1, 2)
        self._callers, self._locations = records[:, 0], records[:, 1]

    def checked(self, stacks: Array) -> Array:
        """The same stacks, with 0 for each that a damaged tree does not have."""
        stacks = np.where(stacks < len(self._callers), stacks, 0).astype(np.uint32)
        stacks[self._locations[stacks] >= self._location_count] = 0
        return stacks

    def locations_of(self, stacks: Array) -> Array:
        """The location of each stack's innermost frame. It means nothing for the empty stack."""
        return self._locations[stacks]

    def _callers_of(self, stacks: Array) -> Array:
        callers = self._callers[stacks]
        return self.checked(callers * (callers < stacks))

    def innermost(self, stacks: Array, is_wanted: Callable[[int], bool]) -> Array:
        """Each stack's innermost frame whose location is wanted, or 0 if it has none."""
        found = self.checked(stacks)
        is_asked, answers = np.zeros((2, self._location_count), bool)
        searching = np.flatnonzero(found)
        for _ in range(MAX_STACK_DEPTH):
            if not len(searching):
                break
            locations = self._locations[found[searching]]
            new = np.flatnonzero(np.bincount(locations[~is_asked[locations]]))
            is_asked[new], answers[new] = True, list(map(is_wanted, new.tolist()))
            searching = searching[~answers[locations]]
            found[searching] = self._callers_of(found[searching])
            searching = searching[found[searching] > 0]
        found[searching] = 0
        return found

    def from_the_program(self, stacks: Array) -> Array:
        """The stacks without the entry points, such as `operator new`, at their inner ends."""
        inner = self.innermost(stacks, lambda location: not self.stacks.is_entry_point(location))
        return np.where(inner > 0, inner, self.checked(stacks))

    def frames_in(self, stacks: Array) -> Array:
        """For each frame of the tree, whether one of the stacks goes through it."""
        is_used = np.zeros(len(self._callers), bool)
        claims = np.zeros(len(self._callers), np.uint32)
        frames = self.checked(stacks)
        for _ in range(MAX_STACK_DEPTH):
            frames = frames[(frames > 0) & ~is_used[frames]]
            if not len(frames):
                break
            # Of several stacks that meet in a frame, only one goes on.
            claims[frames] = numbers = np.arange(len(frames), dtype=np.uint32)
            frames = frames[claims[frames] == numbers]
            is_used[frames] = True
            frames = self._callers_of(frames)
        return is_used

    def locations_in(self, stacks: Array) -> list[int]:
        """The locations that the stacks go through, in rising order."""
        is_used = np.zeros(self._location_count, bool)
        is_used[self._locations[self.frames_in(stacks)]] = True
        used: list[int] = np.flatnonzero(is_used).tolist()
        return used

    def pruned(self, stacks: Array, locations: list[int]) -> tuple[bytes, Array]:
        """A tree that has only these stacks, and each old frame's index in it.

        `locations` are those that remain, in rising order. The new tree refers to them by position.
        """
        is_kept = self.frames_in(stacks)
        new_indexes = (np.cumsum(is_kept) * is_kept).astype(np.uint32)
        kept = np.flatnonzero(is_kept)
        positions = np.searchsorted(locations, self._locations[kept]).astype(np.uint32)
        records = np.column_stack([new_indexes[self._callers_of(kept)], positions])
        return bytes(8) + records.tobytes(), new_indexes

    def _spellings(self, stacks: Array, spell: Callable[[int], bytes]) -> tuple[bytes, ...]:
        pieces = [b""] * self._location_count
        for location in self.locations_in(stacks):
            pieces[location] = spell(location)
        starts = array("Q", itertools.accumulate(map(len, pieces), initial=0))
        return self._frames, b"".join(pieces), starts.tobytes()

    def identities(
        self, stacks: Array, words: Callable[[int], Iterable[int]], *, skips_repeats: bool = False
    ) -> Array:
        """A 64-bit hash of each stack, by which stacks are matched, also between processes.

        `words` gives a location's positive numbers, outermost first. Stacks get the same hash if
        their numbers are the same, and 0 if they have none. Among a million stacks, two different
        ones share a hash with a chance of 3 in 100 million.
        """
        spellings = self._spellings(stacks, lambda location: array("Q", words(location)).tobytes())
        hashes = np.frombuffer(hash_stacks(spellings, skips_repeats), np.uint64)
        return hashes[self.checked(stacks)]

    def spelt(
        self, stacks: Array, spell: Callable[[int], bytes], *, outermost_first: bool = False
    ) -> Iterator[list[bytes]]:
        """Each stack as the bytes that `spell` gives for its locations, in batches of 1 MB."""
        stacks = self.checked(stacks)
        spellings, done = self._spellings(stacks, spell), 0
        while done < len(stacks):
            batch = stacks[done : done + _STACKS_AT_ONCE].tobytes()
            texts = spell_stacks(spellings, batch, outermost_first, _TEXT_AT_ONCE)
            done += len(texts)
            yield texts
