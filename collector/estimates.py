"""A sampled process's figures, from the three places that each know a part.

tallies    exact totals of each heap, counted by the agent
segment    the live samples, each site's totals and each heap's peak: whole without any event
ledger     histograms, temporaries and the sites' shares of the peak: only from events that arrived
"""

from collector.engine import NOTHING_FOLDED, FoldedSite, SampledSite
from collector.model import ANOMALY_KINDS, Figures
from collector.tables import HeapTally

_NOT_COUNTED = (0,) * len(ANOMALY_KINDS)


def _with_live(history: Figures, blocks: int, size: int) -> Figures:
    return history._replace(
        live_blocks=blocks % 2**64,
        live_bytes=size % 2**64,
        unverified_blocks=0,
        unverified_bytes=0,
        anomalies=_NOT_COUNTED,
    )


def heap_figures(
    heap: int, tally: HeapTally, history: Figures, sampled: list[SampledSite]
) -> Figures:
    own = [site for site in sampled if site.heap == heap]
    live = _with_live(history, sum(s.live_blocks for s in own), sum(s.live_bytes for s in own))
    return live._replace(
        allocations=tally.allocations,
        allocated_bytes=tally.allocated_bytes,
        frees=tally.frees,
        peak_bytes=max(tally.sampled_peak_bytes, live.live_bytes),
    )


def sites(folded: list[FoldedSite], sampled: list[SampledSite]) -> list[FoldedSite]:
    histories = {(site.id, site.heap): site.figures for site in folded}

    def joined(site: SampledSite) -> Figures:
        history = histories.get((site.id, site.heap), NOTHING_FOLDED.figures)
        return _with_live(history, site.live_blocks, site.live_bytes)._replace(
            allocations=site.allocations,
            allocated_bytes=site.allocated_bytes,
            frees=max(0, site.allocations - site.live_blocks),
        )

    return [FoldedSite(site.id, site.heap, joined(site)) for site in sampled]
