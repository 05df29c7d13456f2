"""What the client of a request may see.

A daemon on loopback without a token asks the kernel which user each client is. Root, the daemon's
own user and the readers see every process. Anyone else sees only their own.
"""

import os
import socket
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from collector.base.peers import peer_user
from collector.model import Process, Report, without_addresses
from collector.settings.readers import Reader

# The user of the distributions' Prometheus packages, which therefore needs no setting.
_PROMETHEUS = Reader("prometheus")


class Viewer(NamedTuple):
    """A client and its rights. The defaults grant nothing."""

    user: int | None = None  # None if the kernel was not asked, or could not tell
    sees_every_process: bool = False
    may_scrape: bool = False
    has_token: bool = False

    def may_see(self, process: Process) -> bool:
        return self.sees_every_process or (self.user is not None and self.user == process.user_id)


UNRESTRICTED = Viewer(sees_every_process=True, may_scrape=True)


def local_viewer(connection: socket.socket, readers: Iterable[Reader]) -> Viewer:
    """Identifies a client on this machine. It can block, so call it off the event loop."""
    if (user := peer_user(connection)) is None:
        return Viewer()
    if user in (0, os.geteuid()) or any(reader.includes(user) for reader in readers):
        return UNRESTRICTED._replace(user=user)
    return Viewer(user, may_scrape=_PROMETHEUS.includes(user))


@dataclass
class Visit:
    """One request: who asks, and how many processes were left out of the reply."""

    viewer: Viewer
    hidden_processes: int = 0


# The middleware sets it. Threads that `asyncio.to_thread` starts for the request inherit it.
current_visit: ContextVar[Visit] = ContextVar("current_visit")


def may_see(process: Process) -> bool:
    """Whether the client of the current request may see this process."""
    return current_visit.get().viewer.may_see(process)


def as_allowed(report: Report) -> Report:
    """The part of a report that the client of the current request may see.

    Every report must pass through here before anything is selected from it or rendered.
    """
    visit = current_visit.get()
    shown = tuple(filter(visit.viewer.may_see, report.processes))
    visit.hidden_processes = len(report.processes) - len(shown)
    report = report._replace(processes=shown, hidden_processes=visit.hidden_processes)
    return report if visit.viewer.has_token else without_addresses(report)
