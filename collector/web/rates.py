"""Limits how many requests each client may make in a second."""

import time
from collections import OrderedDict
from collections.abc import Hashable

REQUESTS_PER_SECOND = 100
BURST = 200
_MOST_CLIENTS = 4096


class RateLimiter:
    """Keeps a token bucket for each client.

    To bound its memory, it forgets the client that has been silent longest.
    """

    def __init__(self) -> None:
        # For each client: how many requests it has left, and when that was last worked out.
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def admits(self, client: Hashable) -> bool:
        """Counts one request, and returns False if the client is over its limit."""
        now = time.monotonic()
        left, counted_at = self._buckets.pop(client, (BURST, now))
        left = min(BURST, left + (now - counted_at) * REQUESTS_PER_SECOND)
        self._buckets[client] = left - (left >= 1), now
        if len(self._buckets) > _MOST_CLIENTS:
            self._buckets.popitem(last=False)
        return left >= 1
