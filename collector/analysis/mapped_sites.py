"""Puts the resident bytes of the program's mappings into a process's table of sites."""

from array import array

from collector.arrays import np
from collector.model import Heap, Process


def resident_by_slot(process: Process) -> dict[int, int]:
    mapped = process.memory.mapped_sites if process.memory else ()
    return {site.slot: site.resident_bytes for site in mapped}


def bytes_in_use(process: Process, heap: Heap) -> int:
    """A heap's live bytes. Of mappings only the resident ones count, where those are known."""
    if heap.has_mappings and process.memory and heap.figures.live_blocks:
        return sum(site.resident_bytes for site in process.memory.mapped_sites)
    return heap.figures.live_bytes


def with_resident_sites(process: Process) -> Process:
    """A site whose mappings are all newer than the latest reading stays unknown."""
    sites, domain = process.sites, process.mapping_domain
    if not sites or not process.memory or domain is None:
        return process
    by_slot, rows = resident_by_slot(process), sites.in_domain(domain)
    slots = sites.stored("slot")[rows].tolist()
    sizes, is_known = np.zeros(len(sites), np.uint64), np.zeros(len(sites), bool)
    holds = (sites.column("live_blocks") + sites.column("unverified_blocks"))[rows] > 0
    sizes[rows] = np.array(array("Q", [by_slot.get(slot, 0) for slot in slots])) * holds
    is_known[rows] = np.array([slot in by_slot for slot in slots], bool) | ~holds
    return process._replace(sites=sites.with_columns({"resident_bytes": sizes}, is_known))
