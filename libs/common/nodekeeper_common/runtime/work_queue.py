"""A queue of keys to reconcile. It holds each key once, and gives it to one worker at a time."""

import asyncio
from collections import OrderedDict
from functools import partial

from nodekeeper_common.backoff import backoff
from nodekeeper_common.runtime.rate_limiter import RateLimiter

LONGEST_RETRY = 30


class WorkQueue:
    def __init__(self) -> None:
        self._live = OrderedDict[str, None]()
        self._backlog = OrderedDict[str, None]()
        self._waiting = asyncio.Semaphore(0)
        self._active: dict[str, bool] = {}  # True if it was added again in the meantime.
        self._timers: dict[str, asyncio.TimerHandle] = {}
        # The earliest time of each key's retry, even if its object changes sooner.
        self._not_before: dict[str, float] = {}
        self._failures: dict[str, int] = {}
        self._rate_limited: set[str] = set()
        self._limiter = RateLimiter(partial(self._put, backlog=True))

    def __len__(self) -> int:
        return len(self._live) + len(self._backlog)

    def add(self, key: str, *, backlog: bool = False) -> None:
        """Queue a key. Keys with `backlog` go last, so that a full resync delays no new change."""
        if key in self._not_before:
            if not backlog:  # A full resync says nothing new about this key.
                self._timers[key].cancel()
                loop = asyncio.get_running_loop()
                self._timers[key] = loop.call_at(self._not_before[key], self._wake, key)
        elif backlog and key in self._rate_limited and key not in self._active:
            self._limiter.add(key)
        else:
            self._put(key, backlog=backlog)

    def _put(self, key: str, *, backlog: bool) -> None:
        if key in self._active:
            self._active[key] = True
        elif key in self._backlog:
            if not backlog:
                self._live[key] = self._backlog.pop(key)
        elif key not in self._live:
            (self._backlog if backlog else self._live)[key] = None
            self._waiting.release()

    async def get(self) -> str:
        await self._waiting.acquire()
        key, _ = (self._live or self._backlog).popitem(last=False)
        self._active[key] = False
        self._limiter.discard(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: str, *, again_in: float | None = None) -> None:
        self._failures.pop(key, None)
        if key in self._rate_limited:
            self._rate_limited.remove(key)
            self._limiter.refund()
        self._release(key, again_in)

    def failures(self, key: str) -> int:
        return self._failures.get(key, 0)

    def retry(self, key: str, *, at_least: float = 0, rate_limited: bool = True) -> None:
        """Retry with a backoff for each key.

        All keys that are `rate_limited` also share one limit.
        """
        failures = self._failures[key] = self.failures(key) + 1
        (self._rate_limited.add if rate_limited else self._rate_limited.discard)(key)
        if at_least:
            self._not_before[key] = asyncio.get_running_loop().time() + at_least
            self._active[key] = False
        self._release(key, max(at_least, backoff(failures, first=0.02, longest=LONGEST_RETRY)))

    def close(self) -> None:
        self._limiter.close()
        for timer in self._timers.values():
            timer.cancel()

    def _release(self, key: str, again_in: float | None) -> None:
        if self._active.pop(key):
            self.add(key)
        elif again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self._wake, key)

    def _wake(self, key: str) -> None:
        self._not_before.pop(key, None)
        self.add(key, backlog=key in self._rate_limited)
