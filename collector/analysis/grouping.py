"""Adds up the sites of one or more processes that share a key, such as a stack or a function."""

from collections.abc import Sequence
from typing import NamedTuple

from collector.analysis.call_tree import CallTree
from collector.arrays import Array, np
from collector.model import Process

_RUN = 32  # `largest` first looks only at the maximum of each run of this many values


class Members(NamedTuple):
    """Some of one process's sites, each with the key of its group."""

    process: Process
    tree: CallTree
    rows: Array
    keys: Array

    def column(self, name: str) -> Array:
        return self.process.sites.column(name)[self.rows]


def largest(values: Array, most: int) -> Array:
    """The indexes of the largest values, from the largest. Equal values keep their order."""
    candidates = np.arange(len(values))
    if 0 < most < len(values) // _RUN:
        # Each of the `most` runs with the highest maxima has a value of at least `bound`, and only
        # those runs have higher ones. np.partition would be slow, since most values are equal.
        bound = np.sort(np.maximum.reduceat(values, np.arange(0, len(values), _RUN)))[-most]
        above, equal = np.flatnonzero(values > bound), np.flatnonzero(values == bound)
        candidates = np.concatenate([above, equal[:most]])
    # Inverting the bits reverses the order, of unsigned numbers too.
    return candidates[np.argsort(~values[candidates], kind="stable")][:most]


class Groups:
    """The groups are numbered from 0. A site's position is its index among all the members."""

    def __init__(self, members: Sequence[Members]) -> None:
        self.members = members
        self._starts = np.cumsum([0, *(len(each.rows) for each in members)])
        keys = np.concatenate([np.zeros(0, np.uint64), *(each.keys for each in members)])
        self._by_group = np.argsort(keys, kind="stable")
        in_order = keys[self._by_group]
        is_first = np.ones(len(keys), bool)
        is_first[1:] = in_order[1:] != in_order[:-1]
        firsts = np.flatnonzero(is_first)
        self._bounds = np.append(firsts, len(keys))
        self.first_positions = self._by_group[firsts]

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def column(self, name: str) -> Array:
        """One of the sites' columns, by position."""
        return np.concatenate([np.zeros(0, np.uint64), *(m.column(name) for m in self.members)])

    def by_member(self, values: Sequence[object]) -> Array:
        """Repeats each member's value for each of its sites."""
        return np.repeat(np.array(values), np.diff(self._starts))

    def sums(self, values: Array) -> Array:
        """Adds up values that are given by position, for each group."""
        in_order: Array = values[self._by_group]
        has_one_site_each = len(self) == len(values)
        return in_order if has_one_site_each else np.add.reduceat(in_order, self._bounds[:-1])

    def by_position(self) -> Array:
        """Each site's group."""
        groups = np.empty(len(self._by_group), np.intp)
        groups[self._by_group] = np.repeat(np.arange(len(self)), np.diff(self._bounds))
        return groups

    def positions_in(self, group: int) -> Array:
        return self._by_group[self._bounds[group] : self._bounds[group + 1]]

    def site_at(self, position: int) -> tuple[Members, int]:
        """The member that has the site, and the site's row in that process's table."""
        index = int(np.searchsorted(self._starts, position, side="right")) - 1
        members = self.members[index]
        return members, int(members.rows[position - self._starts[index]])

    def split(self, values: Array) -> list[Array]:
        """Cuts values that are given by position into one piece for each member."""
        return np.split(values, self._starts[1:-1])[: len(self.members)]
