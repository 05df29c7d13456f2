"""What a view of a process's heaps can cover: one domain, or the built-in domains added up.

The built-in domains never count the same byte. An annotated domain may lie inside one of them, so
it is never added. A mapping counts with its resident bytes, because it is often mostly reserved.
"""

from typing import NamedTuple

from collector.analysis.mapped_sites import bytes_in_use
from collector.analysis.trends import Growth
from collector.arrays import np
from collector.model import MALLOC_DOMAIN, PYTHON_DOMAIN, PYTHON_OBJECTS, Heap, Process

# Less than this is left in a sum, since sampling alone can make some blocks seem untouched.
_NOTABLE_UNTOUCHED_BYTES = 64 << 20


class Scope(NamedTuple):
    heaps: tuple[Heap, ...]
    live_bytes: int
    is_estimated: bool
    untouched_bytes: int = 0  # in its blocks but not resident, and so left out of `live_bytes`

    @property
    def name(self) -> str:
        return "+".join(heap.domain for heap in self.heaps)

    def total(self, figure: str) -> int:
        return sum(getattr(heap.figures, figure) for heap in self.heaps)


def built_in_heaps(process: Process) -> list[Heap]:
    """Its mappings are left out while it is not known how much of them is resident."""
    names = [MALLOC_DOMAIN, *[PYTHON_DOMAIN] * (process.python == PYTHON_OBJECTS)]
    heaps = [heap for name in names for heap in process.heaps if heap.domain == name]
    return heaps + [heap for heap in process.heaps if heap.has_mappings and process.memory]


def _without_untouched(scope: Scope, process: Process) -> Scope:
    untouched = min(scope.live_bytes, process.memory.untouched_bytes) if process.memory else 0
    if untouched < _NOTABLE_UNTOUCHED_BYTES:
        return scope
    return scope._replace(live_bytes=scope.live_bytes - untouched, untouched_bytes=untouched)


def scopes_of(process: Process) -> list[Scope]:
    """The one that holds most comes first. A sum comes before its parts."""

    def scope(*heaps: Heap) -> Scope:
        live = sum(bytes_in_use(process, heap) for heap in heaps)
        return Scope(heaps, live, any(process.is_estimated(heap.domain) for heap in heaps))

    def weight(each: Scope) -> tuple[bool, int, int, int]:
        is_only_mappings = all(heap.has_mappings for heap in each.heaps)
        held = each.live_bytes + each.total("unverified_bytes")
        peak = sum(heap.figures.peak_bytes for heap in each.heaps if not heap.has_mappings)
        return not is_only_mappings, held, peak, len(each.heaps)

    used = [heap for heap in built_in_heaps(process) if heap.figures.allocations]
    sums = [scope(*used)] if len(used) > 1 else []
    scopes = sorted([*sums, *map(scope, process.heaps)], key=weight, reverse=True)
    return [_without_untouched(each, process) if each in sums else each for each in scopes]


def growth_in_use(process: Process, growth: Growth) -> Growth:
    """The sites' growth, in which a site's mappings count with the share that is now resident."""
    sites = process.sites
    if not len(rows := np.flatnonzero(sites.is_known("resident_bytes"))):
        return growth
    shares = sites.column("resident_bytes")[rows] / sites.column("live_bytes")[rows].clip(min=1)
    scaled = growth.bytes.copy()
    scaled[rows] = (scaled[rows] * shares.clip(max=1)).round()
    return growth._replace(bytes=scaled)
