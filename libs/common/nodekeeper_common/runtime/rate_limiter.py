"""The overall rate limit on retries, so that many failing keys don't flood the API server."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

RETRIES_PER_SECOND = 10
_BURST = 50


class RateLimiter:
    """A token bucket that lets keys through in the order in which they were added."""

    def __init__(self, let_through: Callable[[str], None]) -> None:
        self._let_through, self._loop = let_through, asyncio.get_running_loop()
        self._waiting = OrderedDict[str, None]()
        self._tokens, self._counted_at = float(_BURST), self._loop.time()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, key: str) -> None:
        self._waiting[key] = None
        self._serve()

    def discard(self, key: str) -> None:
        self._waiting.pop(key, None)

    def refund(self) -> None:
        """Give back the token of a successful retry, so that recovery from an outage is quick."""
        self._tokens += 1
        self._serve()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _serve(self) -> None:
        now = self._loop.time()
        self._tokens = min(self._tokens + (now - self._counted_at) * RETRIES_PER_SECOND, _BURST)
        self._counted_at = now
        while self._waiting and self._tokens >= 1:
            self._tokens -= 1
            self._let_through(self._waiting.popitem(last=False)[0])
        self.close()
        if self._waiting:
            pause = max((1 - self._tokens) / RETRIES_PER_SECOND, 0.001)
            self._timer = self._loop.call_later(pause, self._serve)


class RetrySpacer:
    """Spaces out retries that have their own timers, at the same rate as a work queue."""

    def __init__(self) -> None:
        self._booked_until = 0.0

    def book(self) -> float:
        """Reserve the next free slot, and return the number of seconds until it."""
        now = asyncio.get_running_loop().time()
        self._booked_until = max(self._booked_until, now) + 1 / RETRIES_PER_SECOND
        return self._booked_until - now
