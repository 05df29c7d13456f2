"""Sentences about the processes that had events but got no segment."""

from collections.abc import Iterator, Sequence

from collector.base.text import counted
from collector.layout import Unobserved

_CAUSES = {
    Unobserved.NO_ROOM: (
        "/dev/shm was about half full, and the rest is left to other programs. Enlarge it, or "
        "remove what fills it"
    ),
    Unobserved.CONFINED: (
        "a chroot, a resource limit or a seccomp filter kept the agent from making a file in "
        "/dev/shm"
    ),
    Unobserved.REMOVED: "no daemon was running, and only the latest exits are kept for one",
}


def unobserved_note(cause: Unobserved, count: int) -> str:
    return f"{counted(count, 'process was', 'processes were')} not observed: {_CAUSES[cause]}"


def unobserved_notes(counts: Sequence[int]) -> Iterator[str]:
    """A sentence for each cause that applies. `counts` is in the order of `layout.Unobserved`."""
    for cause, count in zip(Unobserved, counts, strict=False):
        if count:
            yield unobserved_note(cause, count)
