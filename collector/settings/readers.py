"""The values of `serve --reader`: users and groups who may read every user's processes."""

import argparse
import contextlib
import grp
import os
import pwd
import re
from typing import NamedTuple

from collector.base.errors import suggestion

# Ends a name that need not exist, so that deleting an account does not stop the service.
MAY_BE_ABSENT = "?"


def _id_of(name: str, *, is_group: bool) -> int | None:
    if re.fullmatch(r"[0-9]{1,10}", name):
        return int(name)
    with contextlib.suppress(KeyError, ValueError):
        return grp.getgrnam(name).gr_gid if is_group else pwd.getpwnam(name).pw_uid
    return None


def user_id(name: str) -> int:
    """The id of a user who is given by name or by number."""
    if (found := _id_of(name, is_group=False)) is None:
        hint = suggestion(name, (entry.pw_name for entry in pwd.getpwall()))
        raise argparse.ArgumentTypeError(f"there is no user {name!r}{hint}")
    return found


class Reader(NamedTuple):
    name: str  # or an id, in digits
    is_group: bool = False

    @classmethod
    def parse(cls, text: str) -> "Reader":
        """Takes USER or @GROUP."""
        text = text.strip()
        reader = cls(text.removeprefix("@").removesuffix(MAY_BE_ABSENT), text.startswith("@"))
        if not reader.name:
            raise argparse.ArgumentTypeError(f"{text!r} is neither USER nor @GROUP")
        if text.endswith(MAY_BE_ABSENT):
            return reader
        if not reader.is_group:
            user_id(reader.name)
        elif _id_of(reader.name, is_group=True) is None:
            hint = suggestion(text, (f"@{entry.gr_name}" for entry in grp.getgrall()))
            raise argparse.ArgumentTypeError(f"there is no group {reader.name!r}{hint}")
        return reader

    def includes(self, user: int) -> bool:
        """Asks the user database each time, so that a change there needs no restart.

        It can block, since that database may be on the network.
        """
        wanted = _id_of(self.name, is_group=self.is_group)
        if not self.is_group:
            return user == wanted
        with contextlib.suppress(KeyError, OSError):
            entry = pwd.getpwuid(user)
            return wanted in os.getgrouplist(entry.pw_name, entry.pw_gid)
        return False
