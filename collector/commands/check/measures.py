"""Amounts of memory by stack: what a process left unfreed, and the part that is younger than the
warm-up."""

import functools
from typing import NamedTuple

from collector.commands.check.warmup import DomainStack, Measurements, bytes_by_stack
from collector.model import Process


class Amount(NamedTuple):
    blocks: int | None  # None for a difference between two moments, which has only bytes
    bytes: int
    # Of lost blocks: the part that is lost only because other lost blocks hold its pointers.
    indirect_blocks: int = 0
    indirect_bytes: int = 0

    def plus(self, other: "Amount") -> "Amount":
        return Amount(
            None if self.blocks is None or other.blocks is None else self.blocks + other.blocks,
            self.bytes + other.bytes,
            self.indirect_blocks + other.indirect_blocks,
            self.indirect_bytes + other.indirect_bytes,
        )


NOTHING = Amount(0, 0)
Amounts = dict[DomainStack, Amount]


def total(amounts: Amounts) -> Amount:
    return functools.reduce(Amount.plus, amounts.values(), NOTHING)


def in_domain(amounts: Amounts, domain: str | None) -> Amounts:
    return {key: amount for key, amount in amounts.items() if key[0] == domain}


def by_stack(process: Process, blocks_column: str, bytes_column: str) -> Amounts:
    """Adds up two columns of the sites. Sites that differ only in their ITT task are joined."""
    sites, amounts = process.sites, Amounts()
    columns = map(sites.values, ("domain", "stack", blocks_column, bytes_column))
    for domain, stack, blocks, size in zip(*columns, strict=True):
        if blocks:
            key = sites.domains[domain], stack
            amounts[key] = amounts.get(key, NOTHING).plus(Amount(blocks, size))
    return amounts


def unfreed(process: Process) -> Amounts:
    return by_stack(process, "live_blocks", "live_bytes")


def as_growth(process: Process, held: Amounts) -> Amounts:
    """`held`, with threads' stacks cut down to the part that counts as growth."""
    if process.mapping_domain is None:
        return held
    counted = bytes_by_stack(process)
    return {
        key: amount._replace(bytes=counted[key]) for key, amount in held.items() if counted[key]
    }


def young(held: Amounts, measured: Measurements) -> Amounts:
    """The part of `held` that was allocated after the warm-up."""
    found: Amounts = {}
    for part in measured.young:
        key = part.domain, part.stack
        found[key] = found.get(key, NOTHING).plus(Amount(part.blocks, part.bytes))
    # After lost events the young blocks include unverified ones, which `held` leaves out.
    return {
        key: min(amount, held[key], key=lambda each: each.bytes)
        for key, amount in found.items()
        if key in held
    }
