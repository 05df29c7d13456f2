"""A sampled process's figures, from the three places that each know a part.

tallies    exact totals of each heap, counted by the agent
segment    the live samples, each site's totals and each heap's peak: whole without any event
ledger     histograms, temporaries and the sites' shares of the peak: only from events that arrived
"""

from typing import Any

from collector.engine import EMPTY_HEAP, LedgerSite, SampledSite
from collector.model import ANOMALY_KINDS, Figures
from collector.reading.tables import HeapTally

_NOT_COUNTED = (0,) * len(ANOMALY_KINDS)


def _with_held(history: Figures, sites: list[SampledSite]) -> Figures:
    held = ("live_blocks", "live_bytes", "unverified_blocks", "unverified_bytes")
    sums: dict[str, Any] = {name: sum(getattr(s, name) for s in sites) % 2**64 for name in held}
    return history._replace(anomalies=_NOT_COUNTED, **sums)


def heap_figures(
    heap: int, tally: HeapTally, history: Figures, sampled: list[SampledSite]
) -> Figures:
    live = _with_held(history, [site for site in sampled if site.heap == heap])
    return live._replace(
        allocations=tally.allocations,
        allocated_bytes=tally.allocated_bytes,
        frees=tally.frees,
        peak_bytes=max(tally.sampled_peak_bytes, live.live_bytes),
    )


def sites(ledger: list[LedgerSite], sampled: list[SampledSite]) -> list[LedgerSite]:
    histories = {(site.id, site.heap): site for site in ledger}

    def joined(site: SampledSite) -> LedgerSite:
        history = histories.get((site.id, site.heap)) or LedgerSite(
            site.id, site.heap, EMPTY_HEAP.figures
        )
        figures = _with_held(history.figures, [site])._replace(
            allocations=site.allocations,
            allocated_bytes=site.allocated_bytes,
            frees=max(0, site.allocations - site.live_blocks - site.unverified_blocks),
        )
        return history._replace(figures=figures)

    return list(map(joined, sampled))
