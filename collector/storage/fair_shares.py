"""How a daemon that serves several users keeps one of them from taking everything."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
_LEFT_FOR_OTHERS = 4


def is_trusted(user: int | None) -> bool:
    """These could simply stop the daemon. What an earlier release kept has no user."""
    return user in (None, 0, os.geteuid())


def may_take(free: int, held: int) -> bool:
    """One more of something scarce. A user must leave a quarter of what it holds to the others."""
    return (free - 1) * _LEFT_FOR_OTHERS >= held


def of_heaviest_user(
    items: Iterable[Item], user_of: Callable[[Item], int | None], weight_of: Callable[[Item], int]
) -> list[Item]:
    """The items among which room is to be made, in their order."""
    listed = list(items)
    weights: Counter[int | None] = Counter()
    for item in listed:
        weights[user_of(item)] += weight_of(item)
    heaviest = max(weights, key=weights.__getitem__)
    return [item for item in listed if user_of(item) == heaviest]
