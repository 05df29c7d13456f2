"""The daemon's side of `scan PID`: it tells the command about blocks, and keeps the result.

The command reads the process's heap with its own user's rights. The daemon never does, and gets
only addresses and counts. These are the requests on the control socket:

    LIST_BLOCKS     gives every live block of malloc, as rows of start, size and site
    LOOK_UP_BLOCKS  takes the starts of blocks, and gives the same rows for those that are live
    GET_REPORT      gives a capture of the process, with its symbols (server.py answers this)
    KEEP_SCAN       takes a `Findings`, which later reports and metrics show
"""

import time
from typing import NamedTuple

from msgspec import DecodeError, msgpack

from collector.arrays import np
from collector.daemon import control
from collector.engine import SiteDetail
from collector.model import MOST_LOST_SIZES, REACHABILITY, UNREFERENCED, LostSite, Scan
from collector.reading.target import Target

BLOCK_ROW_WORDS = 3
# The message of a reply to LIST_BLOCKS if the ledger has missed no allocation and no free.
EVERY_BLOCK = "complete"
MOST_LOST_SITES = 10_000  # the largest ones are kept
_LONGEST_SCAN = 256 << 10
_LARGEST_FIGURE, _LONGEST_PAUSE_SECONDS, _CLOCK_SKEW_SECONDS = 2**62, 86400, 60


class Findings(NamedTuple):
    scan: Scan
    sites: tuple[LostSite, ...]


def _is_plausible(findings: Findings) -> bool:
    """A process's owner may send anything, and other users' views must not suffer from it."""
    scan = findings.scan
    figures = [scan.lost_blocks, scan.lost_bytes, scan.indirectly_lost_bytes]
    figures += [figure for site in findings.sites for figure in site]
    return (
        scan.method in (REACHABILITY, UNREFERENCED)
        and 0 <= scan.taken_at <= time.time() + _CLOCK_SKEW_SECONDS
        and 0 <= scan.paused_seconds <= _LONGEST_PAUSE_SECONDS
        and max(figures) < _LARGEST_FIGURE
        and len(scan.sizes) <= MOST_LOST_SIZES
        and len(findings.sites) <= MOST_LOST_SITES
        and len(msgpack.encode(scan)) <= _LONGEST_SCAN
    )


def _keep(target: Target, body: bytes) -> control.Reply:
    try:
        findings = msgpack.decode(body, type=Findings)
    except (DecodeError, UnicodeError):
        findings = None
    if not findings or not _is_plausible(findings):
        return control.reply(control.REFUSED, "the scan is malformed")
    target.scan, target.lost_sites = findings
    return control.reply(control.DONE, "")


def _rows(target: Target, wanted: bytes | None) -> control.Reply:
    from collector.reachability import ledger_blocks  # it loads NumPy

    process, engine = target.snapshot(SiteDetail.NONE), target.segment.engine
    if wanted is not None:
        starts = np.frombuffer(wanted, np.int64, len(wanted) // np.int64().nbytes)
    elif set(process.incomplete_reasons) - {"paused", "thread_ignored"}:
        return control.reply(control.REFUSED, "some of its frees may have been missed")
    else:
        count = sum(heap.figures.live_blocks for heap in process.heaps if heap.domain == "malloc")
        starts = ledger_blocks.live_blocks(engine, count).starts
    sizes, slots, _ = ledger_blocks.look_up(engine, starts)
    rows = np.column_stack((starts, sizes, slots))[sizes >= 0]
    return control.reply(control.DONE, EVERY_BLOCK * process.complete, rows.tobytes())


def answer(target: Target, action: str, body: bytes) -> control.Reply:
    """Answers a request from `scan`, on the snapshot thread.

    The caller must have checked that the user who asks is entitled to this process.
    """
    if action == control.KEEP_SCAN:
        return _keep(target, body)
    from collector.tracee.errors import TraceError

    try:
        return _rows(target, body if action == control.LOOK_UP_BLOCKS else None)
    except TraceError as error:
        return control.reply(control.REFUSED, str(error))
