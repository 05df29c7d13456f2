"""Decides whether one site looks like a leak. docs/suspects.md has the rule and its accuracy.

The thresholds in this package were tuned with tests/support/simulator.py. Measure again after
changing one.
"""

from collections.abc import Iterator

from collector.analysis.suspects.backlogs import of_arrivals, of_level, of_waits
from collector.analysis.suspects.site_history import Rise, SiteHistory
from collector.analysis.suspects.steps import by_doubling, in_steps
from collector.analysis.suspects.survivors import of_survivors


def _verdicts(site: SiteHistory) -> Iterator[Rise | None]:
    stretches = [(clock, start) for clock in site.timeline.clocks for start in clock.stretch_starts]
    yield from (of_survivors(site, *stretch) for stretch in stretches)
    yield of_waits(site)
    yield of_arrivals(site)
    yield from (of_level(site, *stretch) for stretch in stretches)
    yield in_steps(site)
    yield by_doubling(site)


def evidence_against(site: SiteHistory) -> Rise | None:
    """The first evidence that the site leaks, or None."""
    return next(filter(None, _verdicts(site)), None)
