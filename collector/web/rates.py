"""How often each client may ask."""

import time
from collections import OrderedDict
from collections.abc import Hashable

REQUESTS_PER_SECOND = 100
BURST = 200
_MOST_CLIENTS = 4096


class Rates:
    """A token bucket for each client. The one that was silent longest is forgotten first."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def admits(self, client: Hashable) -> bool:
        now = time.monotonic()
        left, counted_at = self._buckets.pop(client, (BURST, now))
        left = min(BURST, left + (now - counted_at) * REQUESTS_PER_SECOND)
        self._buckets[client] = left - (left >= 1), now
        if len(self._buckets) > _MOST_CLIENTS:
            self._buckets.popitem(last=False)
        return left >= 1
