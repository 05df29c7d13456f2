"""A process's sites as columns: 100,000 take milliseconds, where objects take a second."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from collector.model import Process

_FIGURES = (
    "live_blocks",
    "live_bytes",
    "unverified_bytes",
    "peak_bytes",
    "allocations",
    "allocated_bytes",
)


class SiteTable(NamedTuple):
    slots: Sequence[int] = ()
    domains: Sequence[str] = ()
    stacks: Sequence[int] = ()
    tasks: Sequence[str | None] = ()
    live_blocks: Sequence[int] = ()
    live_bytes: Sequence[int] = ()
    unverified_bytes: Sequence[int] = ()
    peak_bytes: Sequence[int] = ()
    allocations: Sequence[int] = ()
    allocated_bytes: Sequence[int] = ()
    mean_birth_ms: Sequence[int | None] = ()
    first_birth_ms: Sequence[int | None] = ()

    @classmethod
    def of(cls, process: Process) -> "SiteTable":
        """Its rows are in the order of the process's sites."""
        sites = process.sites
        columns = (
            *([getattr(s, field) for s in sites] for field in ("slot", "domain", "stack", "task")),
            *([getattr(s.figures, figure) for s in sites] for figure in _FIGURES),
            *([getattr(s, field) for s in sites] for field in ("mean_birth_ms", "first_birth_ms")),
        )
        return cls._make(columns)

    def without_certainty(self) -> "SiteTable":
        held, nothing = (
            map(operator.add, self.live_bytes, self.unverified_bytes),
            [0] * len(self.slots),
        )
        return self._replace(live_blocks=nothing, live_bytes=nothing, unverified_bytes=list(held))
