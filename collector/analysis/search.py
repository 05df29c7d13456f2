"""Finds the sites that match what a user typed into a search box.

The dashboard's script (profile.js) searches the same texts, so that a saved file has the sites
that were on the screen.
"""

from collections.abc import Sequence

from collector.analysis.call_tree import CallTree
from collector.analysis.stacks import Frame, short_function
from collector.arrays import Array, np
from collector.sites import Sites


def _texts(frame: Frame) -> str:
    # The short name is the one that is shown. That of a template's method, such as Cache::fill,
    # is no part of its full name, Cache<int>::fill(int).
    place = f"{frame.file or ''}:{frame.line or ''}"
    return "\n".join([short_function(frame.title), frame.title, place, frame.module or ""])


def name_matches(sites: Sites, column: str, names: Sequence[str | None], search: str) -> Array:
    """For each site, whether its domain or its task has the text in its name."""
    has_text = np.array([search.lower() in (name or "").lower() for name in names], bool)
    return has_text[sites.stored(column)]


def site_matches(sites: Sites, tree: CallTree, search: str) -> Array:
    """For each site, whether its task or any of its frames has the text, in either letter case."""

    def has_text(location_id: int) -> bool:
        return any(search.lower() in _texts(f).lower() for f in tree.stacks.frames_at(location_id))

    in_stack = tree.innermost(tree.from_the_program(sites.stored("stack")), has_text) > 0
    is_found: Array = in_stack | name_matches(sites, "task", sites.tasks, search)
    return is_found
