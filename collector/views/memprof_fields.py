"""Gives a site's figures the names of the fields of LLVM's MemProf (its MemInfoBlock)."""

import functools
import hashlib

from collector.memprof import Meta
from collector.model import Process
from collector.sites import Site

_NAMES = [field.name for field in Meta]
# Each table maps a MemProf field to the attribute of a site's profile that holds it.
_MEASURED = {
    "MinSize": "least_size",
    "MaxSize": "greatest_size",
    "AllocTimestamp": "allocated_at",
    "DeallocTimestamp": "freed_at",
    "TotalLifetime": "total_lifetime",
    "MinLifetime": "least_lifetime",
    "MaxLifetime": "greatest_lifetime",
    "AllocCpuId": "allocating_cpu",
    "DeallocCpuId": "freeing_cpu",
    "NumMigratedCpu": "migrations",
}
# These compare each block with the one that its site freed just before. Sampling skips most
# blocks, so they are known only in exact mode.
_OF_NEIGHBOURS = {
    "NumLifetimeOverlaps": "overlaps",
    "NumSameAllocCpu": "same_allocating_cpu",
    "NumSameDeallocCpu": "same_freeing_cpu",
}
_OF_ACCESSES = {
    "TotalAccessCount": "total_accesses",
    "MinAccessCount": "least_accesses",
    "MaxAccessCount": "greatest_accesses",
}


@functools.lru_cache(maxsize=1024)
def data_type_id(domain: str) -> int:
    """The DataTypeId of a domain, which is 0 for malloc.

    For any other it is the hash that LLVM uses for names: the first 8 bytes of the MD5,
    little-endian.
    """
    digest = hashlib.md5(domain.encode(errors="replace"), usedforsecurity=False).digest()
    return 0 if domain == "malloc" else int.from_bytes(digest[:8], "little")


def memprof_fields(site: Site, process: Process) -> dict[str, int | None]:
    """All 19 fields, in LLVM's order. A field that was not measured is None."""
    fields: dict[str, int | None] = dict.fromkeys(_NAMES)
    fields["AllocCount"] = site.figures.allocations
    fields["TotalSize"] = site.figures.allocated_bytes
    fields["DataTypeId"] = data_type_id(site.domain)
    if site.profile and not process.has_partial_history:
        if site.figures.unverified_blocks:
            # The profile leaves out unverified blocks, so the count and the size must too.
            fields |= {"AllocCount": site.profile.blocks, "TotalSize": site.profile.total_size}
        known = _MEASURED if process.sample_bytes else _MEASURED | _OF_NEIGHBOURS
        for name, source in (known | _OF_ACCESSES if site.accesses_are_counted else known).items():
            fields[name] = getattr(site.profile, source)
    return fields
