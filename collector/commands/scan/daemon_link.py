"""The command's side of the requests that daemon/scans.py describes."""

import contextlib

import numpy as np
from msgspec import msgpack

from collector.base.errors import UserError
from collector.commands.scan.agent import Agent, Recorded
from collector.daemon import control, scans
from collector.model import LostSite, Process, Scan
from collector.namespace import Namespace
from collector.storage import capture
from collector.tracee.ranges import WORD_BYTES, Words

_STARTS_PER_REQUEST = control.LONGEST_BODY // WORD_BYTES


def _recorded(rows: bytes) -> Recorded:
    table = np.frombuffer(rows, np.int64).reshape(-1, scans.BLOCK_ROW_WORDS)
    return Recorded(table[:, 0], table[:, 1], table[:, 2], np.ones(len(table), np.int64))


class DaemonLink:
    """Talks to the daemon that reads this agent. A method returns None if it cannot."""

    def __init__(self, agent: Agent) -> None:
        self._id = agent.id
        self._sockets: list[str] = []
        with contextlib.suppress(UserError):  # the namespace's name comes from the process
            description = Namespace(agent.namespace).daemon() or {}
            self._sockets = [str(description["control"])] if "control" in description else []
        self.has_every_block = False  # in the latest result of `live_blocks`
        self.failure: str | None = None  # why the latest request that failed did so

    def _ask(
        self, action: str, body: bytes = b"", timeout: float = control.REPLY_SECONDS
    ) -> control.Reply | None:
        reply = control.ask(self._sockets, action, self._id, body, timeout)
        if reply and reply.outcome == control.DONE:
            return reply
        self.failure = reply.message if reply else "its daemon does not answer"
        return None

    def live_blocks(self, timeout: float) -> Recorded | None:
        """Call this while the process is stopped."""
        reply = self._ask(control.LIST_BLOCKS, timeout=max(timeout, 0.001))
        self.has_every_block = bool(reply and reply.message == scans.EVERY_BLOCK)
        return _recorded(reply.body) if reply else None

    def look_up(self, starts: Words) -> Recorded | None:
        """A lost block is never freed, so it is still in the ledger long after the stop."""
        rows = []
        for first in range(0, len(starts), _STARTS_PER_REQUEST):
            batch = starts[first : first + _STARTS_PER_REQUEST].tobytes()
            if not (reply := self._ask(control.LOOK_UP_BLOCKS, batch)):
                return None
            rows.append(reply.body)
        return _recorded(b"".join(rows))

    def process(self) -> Process | None:
        reply = self._ask(control.GET_REPORT)
        processes = capture.decode(reply.body, "the daemon's reply").processes if reply else ()
        return processes[0] if processes else None

    def hand_in(self, scan: Scan, sites: list[LostSite]) -> bool:
        largest = sorted(sites, key=lambda site: -site.lost_bytes)[: scans.MOST_LOST_SITES]
        findings = msgpack.encode(scans.Findings(scan, tuple(largest)))
        return bool(self._ask(control.KEEP_SCAN, findings))
