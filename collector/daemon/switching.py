"""Decides which process a request on the control socket means and who may ask, and pauses it."""

from collector.base.errors import reason
from collector.daemon import control
from collector.layout import MAX_NAME
from collector.reading.target import Target
from collector.ring import SegmentError

_ROOT = 0


def _meant(targets: tuple[Target, ...], process: str) -> list[Target]:
    """The targets that a PID or a process id names.

    A process in a container has two PIDs. The one that the daemon sees comes first. The one inside
    the container counts only if the daemon cannot see the process at all.
    """
    return [t for t in targets if process in (t.id, str(t.visible_pid))] or [
        t for t in targets if t.visible_pid is None and process == str(t.segment.header.pid)
    ]


def entitled_target(
    targets: tuple[Target, ...], request: control.Request, user: int | None
) -> Target | control.Reply:
    """The process that the request is about, or the refusal."""
    meant = _meant(targets, request.process)
    if not meant:
        return control.reply(control.UNKNOWN, "no running process that reports has that PID or id")
    allowed = [target for target in meant if user in (_ROOT, target.segment.owner)]
    if not allowed:
        return control.reply(control.REFUSED, "only its owner and root may")
    if len(allowed) > 1:
        ids = ", ".join(target.id for target in allowed[:8])
        return control.reply(control.REFUSED, f"several processes have that PID; name one of {ids}")
    return allowed[0]


def switch(target: Target, request: control.Request) -> control.Reply:
    try:
        target.set_paused(request.action == "pause")
    except SegmentError as error:
        return control.reply(control.REFUSED, str(error))
    except OSError as error:
        return control.reply(control.REFUSED, reason(error))
    return control.reply(control.DONE, f"{target.program[:MAX_NAME]} ({target.id})")
