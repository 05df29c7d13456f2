"""Puts what a scan has found into a process's table of sites."""

from collections.abc import Sequence

from collector.arrays import np
from collector.model import LostSite, Process

SCANNED_DOMAIN = "malloc"


def with_lost_sites(process: Process, lost: Sequence[LostSite]) -> Process:
    """The other sites of malloc get 0, unless all their live blocks are newer than the scan."""
    sites = process.sites
    if not sites or not process.scan:
        return process
    table = np.array(lost, np.uint64).reshape(-1, len(LostSite._fields))
    rows, has_row = sites.rows_of(table[:, 0])
    figures = np.zeros((len(sites), len(LostSite._fields) - 1), np.uint64)
    figures[rows[has_row]] = table[has_row, 1:]

    is_known = np.zeros(len(sites), bool)
    is_known[sites.in_domain(SCANNED_DOMAIN)] = True
    scanned_ms = 1000 * (process.scan.taken_at - process.started_at)
    is_known &= sites.column("first_birth_ms") <= scanned_ms
    is_known[rows[has_row]] = True
    columns = dict(zip(LostSite._fields[1:], figures.T, strict=True))
    return process._replace(sites=sites.with_columns(columns, is_known))
