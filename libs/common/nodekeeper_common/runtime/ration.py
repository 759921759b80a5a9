"""The rate limit on retries, for callers that don't use a work queue."""

import asyncio

from nodekeeper_common.runtime.rate_limiter import RETRIES_PER_SECOND


class Pace:
    """Spaces out retries that have their own timers, at the same rate as a work queue."""

    def __init__(self) -> None:
        self._booked_until = 0.0

    def book(self) -> float:
        """Reserve the next free slot, and return the number of seconds until it."""
        now = asyncio.get_running_loop().time()
        self._booked_until = max(self._booked_until, now) + 1 / RETRIES_PER_SECOND
        return self._booked_until - now
