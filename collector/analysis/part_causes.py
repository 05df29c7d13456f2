"""Finds the site that is behind one part of a process's resident memory, or behind its growth."""

from typing import NamedTuple

from collector.analysis.trends import Trends
from collector.arrays import Array, np
from collector.base.times import Since
from collector.model import MALLOC_DOMAIN, PYTHON_DOMAIN, Process
from collector.parts import MappedSite, Memory
from collector.sites import Site

# A site is named if it explains this share of the bytes, and is the sole cause from the second on.
_LEAST_SHARE, _SOLE_SHARE = 1 / 3, 0.8


class Cause(NamedTuple):
    site: Site
    is_sole: bool
    threads: MappedSite | None = None  # set if the site has started threads


def _has_threads(mapped: MappedSite) -> bool:
    return bool(mapped.running_threads or mapped.unjoined_threads)


def _by_row(process: Process, sizes_by_slot: dict[int, int]) -> Array:
    rows, has_row = process.sites.rows_of(np.array(list(sizes_by_slot), np.uint64))
    sizes = np.zeros(len(process.sites), np.int64)
    sizes[rows[has_row]] = np.array(list(sizes_by_slot.values()), np.int64)[has_row]
    return sizes


def _holdings(process: Process, memory: Memory, part: str) -> Array:
    """What each site has of the part now."""
    if part == "heap_free":
        return _by_row(process, {pin.slot: pin.pinned_bytes for pin in memory.pins})
    if part == "heap_used":
        sites = process.sites
        used = {heap.domain for heap in process.heaps if heap.figures.allocations}
        # Without the shim, only the domains that the program annotates can explain its heap.
        domains = used & {MALLOC_DOMAIN, PYTHON_DOMAIN} or used - {process.mapping_domain}
        rows = np.concatenate([np.zeros(0, np.intp), *map(sites.in_domain, domains)])
        sizes = np.zeros(len(sites), np.int64)
        sizes[rows] = sites.column("live_bytes")[rows]
        return sizes
    mapped = (each for each in memory.mapped_sites if _has_threads(each) == (part == "stacks"))
    return _by_row(process, {each.slot: each.resident_bytes for each in mapped})


def _freed_at_end(process: Process, *, is_mapped: bool) -> Array:
    """What the suspects had gained that were emptied only after the last reading."""
    findings = (found for found in process.findings or () if found.was_freed_at_end)
    gains = _by_row(process, {found.slot: found.grown_bytes for found in findings})
    is_in_mappings = np.zeros(len(gains), bool)
    if process.mapping_domain:
        is_in_mappings[process.sites.in_domain(process.mapping_domain)] = True
    return np.where(is_in_mappings == is_mapped, gains, 0)


def cause_of(process: Process, part: str, size: int, since: Since | None) -> Cause | None:
    """The site behind `size` bytes of a part: those gained `since` then, or else all of it."""
    memory = process.memory
    if not memory or not process.sites or part in ("files", "shared", "agent", "other"):
        return None
    shares = held = _holdings(process, memory, part)
    if since is not None and part != "heap_free":
        shares = np.minimum(held, Trends(process, since).growth().bytes)
        # A block also grows as its pages are touched, of which there is no history. What the other
        # sites are too small to explain must then be this one's.
        if part != "heap_used" or (memory.untouched_bytes and not memory.unsplit_bytes):
            touched = np.minimum(held, size - (held.sum() - held))
            # Every mapping has a site, so for them that holds even if history tells less.
            if part == "mappings" or shares.max() < size / 2:
                shares = np.maximum(shares, touched)
    # Untouched blocks are in no part, so the site that holds most may not be the cause.
    if part == "heap_used" and memory.untouched_bytes > max(size, shares.max()) / 2:
        is_in_doubt = held > memory.untouched_bytes / 2
        shares = np.where(is_in_doubt & (shares > 2 * size), 0, shares)
    if part in ("heap_used", "mappings"):
        shares = np.maximum(shares, _freed_at_end(process, is_mapped=part == "mappings"))
    row = int(shares.argmax())
    if shares[row] < max(1, _LEAST_SHARE * size):
        return None
    site = process.sites[row]
    threads = next((m for m in memory.mapped_sites if m.slot == site.slot), None)
    return Cause(site, shares[row] >= _SOLE_SHARE * size, threads if part == "stacks" else None)
