"""Rules that keep one user from taking everything, in a daemon that serves several."""

import os

_LEFT_FOR_OTHERS = 4


def is_trusted(user: int | None) -> bool:
    """Root and the daemon's own user get no limit, since they could simply stop the daemon."""
    return user in (0, os.geteuid())


def may_take(free: int, held: int) -> bool:
    """Whether a user who holds `held` of something scarce may take one of the `free` ones.

    The user must leave a quarter as many as it holds, so there is always room for a newcomer.
    """
    return (free - 1) * _LEFT_FOR_OTHERS >= held
