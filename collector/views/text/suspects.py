"""Puts a leak suspect's evidence into fields and sentences, so that every view says the same."""

from collector.analysis.trends import Suspect
from collector.base.text import size
from collector.model import Evidence
from collector.views.text.lines import duration

_EXPLANATIONS: dict[Evidence, str] = {
    "survivors": "Blocks from every part of that time are still live, and more keep coming.",
    "steps": "It grows in regular bursts, whose blocks stay.",
    "rising_level": "It frees blocks too, but what it holds rises along a straight line.",
    "backlog": "It frees its oldest blocks, but each waits longer than the one before.",
    "doubling": "It is a buffer that keeps doubling.",
}
_NOTABLE_IDLE_SECONDS = 30
_MOSTLY_RESIDENT = 0.8


def _explanation(suspect: Suspect) -> str:
    if suspect.was_freed_at_end:
        return "It kept growing, and was emptied only as the process ended."
    return _EXPLANATIONS[suspect.evidence]


def fields(rank: int, suspect: Suspect) -> dict[str, object]:
    """A site's `suspect` in the JSON report."""
    to_limit = suspect.seconds_to_limit
    return {
        "rank": rank,
        "grown_bytes": suspect.grown_bytes,
        "seconds": round(suspect.seconds, 3),
        "bytes_per_hour": suspect.bytes_per_hour,
        "evidence": suspect.evidence,
        "explanation": _explanation(suspect),
        "idle_seconds": round(suspect.idle_seconds, 3),
        "lost_bytes": suspect.lost_bytes,
        "seconds_to_limit": None if to_limit is None else round(to_limit),
    }


def sentences(suspect: Suspect) -> list[str]:
    """Why the site is a suspect, what a scan found there, and when memory will run out."""
    said = [_explanation(suspect)]
    if suspect.resident_share < _MOSTLY_RESIDENT:
        resident = size(round(suspect.score))
        said.append(f"That is address space, of which about {resident} is resident.")
    if is_idle := suspect.idle_seconds >= _NOTABLE_IDLE_SECONDS:
        said.append(f"That time ended {duration(suspect.idle_seconds)} ago.")
    if suspect.lost_bytes:
        lost = "~" * suspect.is_estimated + size(suspect.lost_bytes)
        said.append(f"A scan found {lost} of its blocks lost.")
    elif suspect.lost_bytes is not None and not suspect.was_freed_at_end:
        said.append("A scan found none of its blocks lost, so look for what keeps them.")
    if suspect.seconds_to_limit is not None:
        left = duration(suspect.seconds_to_limit)
        condition = "If that growth resumes," if is_idle else "At this rate"
        said.append(f"{condition} the process reaches its cgroup's memory limit in {left}.")
    return said
