"""Whose each program name is. A process chooses its own, and must not get another user's figures.

A name is its first user's. Another user's process of that name is called NAME@UID, unless it is
the parent or child of one that has the name, as where a server's workers drop root.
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

_QUALIFIED = re.compile(r".*@([0-9]+)", re.DOTALL)
_MOST_CLAIMS = 4096


class Claim(NamedTuple):
    users: tuple[int, ...]  # the first, and its kin
    used_at: float  # by the wall clock, so that it means the same to the next daemon


class ProgramNames:
    """Any thread may use it."""

    def __init__(self, owners: Iterable[tuple[str, int]] = ()) -> None:
        """`owners` are the operator's: a name with each user who may have it."""
        self._owners: dict[str, tuple[int, ...]] = {}
        for name, user in owners:
            self._owners[as_label(name)] = (*self._owners.get(as_label(name), ()), user)
        # By label, since names that differ can become one label.
        self._claims: dict[str, Claim] = {}
        self._lock = threading.Lock()
        self.refused = 0  # for lack of room

    def _may_claim_another(self, user: int) -> bool:
        if is_trusted(user):
            return True
        firsts = [c.users[0] for c in self._claims.values() if not is_trusted(c.users[0])]
        return may_take(MOST_PROGRAMS - len(firsts), firsts.count(user))

    def _users_of(self, label: str) -> tuple[int, ...]:
        if label in self._owners:
            return self._owners[label]
        if qualified := _QUALIFIED.fullmatch(label):
            return (int(qualified[1]),)
        return self._claims[label].users if label in self._claims else ()

    def name_for(self, wanted: str, user: int, is_kin: Callable[[str], bool]) -> str:
        """`is_kin` says whether the process's parent or child has the given name."""
        with self._lock:
            name, users = wanted, self._users_of(as_label(wanted))
            if users and user not in users:
                is_fixed = as_label(wanted) in self._owners or _QUALIFIED.fullmatch(wanted)
                if is_fixed or not is_kin(wanted):
                    name, users = f"{wanted}@{user}", ()
            label = as_label(name)
            if label not in self._claims and label not in self._owners:
                if not self._may_claim_another(user):
                    self.refused += 1
                    return f"{OTHER}@{user}"
                if len(self._claims) >= _MOST_CLAIMS and is_trusted(user):
                    return name
            self._claims[label] = Claim(tuple(dict.fromkeys((*users, user))), time.time())
            return name

    def renew(self, running: Iterable[str]) -> None:
        """A name that has long had no process is free again."""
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

    def name_for(self, wanted: str, user: int, is_kin: Callable[[str], bool]) -> str:
        return wanted
