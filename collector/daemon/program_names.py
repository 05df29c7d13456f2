"""Decides which user may have each program name.

A process chooses its own name, and figures are added up by name. Without a rule, any user could
add to another's figures. So a name belongs to the first user who has it, or to those whom the
operator names with --owner. Another user's process of that name is called NAME@UID, unless it is
the parent or child of one that has the name, as when a server's workers drop root, or had the name
itself before an exec, as when `setpriv` starts a server.
"""

import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from collector.metrics.programs import FORGOTTEN_AFTER_SECONDS, MOST_PROGRAMS
from collector.metrics.series import as_label
from collector.model import OTHER
from collector.storage.fair_shares import is_trusted, may_take

_WITH_UID = re.compile(r".*@([0-9]+)", re.DOTALL)
_MOST_CLAIMS = 4096


class Claim(NamedTuple):
    """Who has a name, and when it was last in use."""

    users: tuple[int, ...]  # the first user, then those of related processes
    used_at: float  # by the wall clock, so that it means the same to the next daemon


class ProgramNames:
    """Any thread may use it."""

    def __init__(self, owners: Iterable[tuple[str, int]] = ()) -> None:
        """`owners` come from --owner: a program or an executable, and a user who may have it."""
        # Both dictionaries are keyed by metric label, since different names can give one label.
        self._owners: dict[str, tuple[int, ...]] = {}
        for name, user in owners:
            self._owners[as_label(name)] = (*self._owners.get(as_label(name), ()), user)
        self._claims: dict[str, Claim] = {}
        self._lock = threading.Lock()
        self.refused = 0  # how often a user got no new name, for having too many

    def _may_claim_another(self, user: int) -> bool:
        if is_trusted(user):
            return True
        firsts = [c.users[0] for c in self._claims.values() if not is_trusted(c.users[0])]
        return may_take(MOST_PROGRAMS - len(firsts), firsts.count(user))

    def _may_have(
        self, name: str, executable: str | None, user: int, is_related_to: Callable[[str], bool]
    ) -> bool:
        label = as_label(name)
        if label in self._owners:
            return user in self._owners[label]
        if with_uid := _WITH_UID.fullmatch(label):
            return user == int(with_uid[1])
        if executable and user not in self._owners.get(as_label(executable), (user,)):
            return False
        return label not in self._claims or user in self._claims[label].users or is_related_to(name)

    def names_for(
        self,
        program: str,
        executable: str | None,
        user: int,
        is_related_to: Callable[[str], bool],
        *,
        claims: bool = True,
    ) -> tuple[str, str | None]:
        """The names of a new process's program and executable. Both get @UID, or neither.

        `is_related_to` says whether the process is so related to one that has the given name.
        Without `claims`, a name that is free stays free.
        """
        with self._lock:
            if not self._may_have(program, executable, user, is_related_to):
                program, executable = f"{program}@{user}", executable and f"{executable}@{user}"
            label = as_label(program)
            if label not in self._claims and label not in self._owners:
                if not self._may_claim_another(user):
                    self.refused += 1
                    return f"{OTHER}@{user}", None
                if not claims or (len(self._claims) >= _MOST_CLAIMS and is_trusted(user)):
                    return program, executable
            users = self._claims[label].users if label in self._claims else ()
            self._claims[label] = Claim(tuple(dict.fromkeys((*users, user))), time.time())
            return program, executable

    def renew(self, running: Iterable[str]) -> None:
        """Marks these names as in use, and frees those that have long had no process."""
        now, in_use = time.time(), set(map(as_label, running))
        with self._lock:
            self._claims = {
                label: claim._replace(used_at=now) if label in in_use else claim
                for label, claim in self._claims.items()
                if label in in_use or now - claim.used_at < FORGOTTEN_AFTER_SECONDS
            }

    def saved(self) -> dict[str, Claim]:
        with self._lock:
            return dict(self._claims)

    def restore(self, claims: Mapping[str, Claim]) -> None:
        with self._lock:
            self._claims = {label: claim for label, claim in claims.items() if claim.users}


class UnqualifiedNames(ProgramNames):
    """For `run` and `check`, whose processes all stem from one command, whatever their users."""

    def names_for(
        self,
        program: str,
        executable: str | None,
        user: int,
        is_related_to: Callable[[str], bool],
        *,
        claims: bool = True,
    ) -> tuple[str, str | None]:
        return program, executable
