"""Keys that need a look: each at most once, and never with two workers at a time."""

import asyncio
from collections import OrderedDict
from functools import partial

from nodekeeper_common.backoff import backoff
from nodekeeper_common.runtime.ration import Ration

LONGEST_RETRY = 30


class WorkQueue:
    def __init__(self) -> None:
        self._live = OrderedDict[str, None]()
        self._backlog = OrderedDict[str, None]()
        self._waiting = asyncio.Semaphore(0)
        self._active: dict[str, bool] = {}  # True if it was added again in the meantime.
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._not_before: dict[str, float] = {}  # A pause that no change may shorten.
        self._failures: dict[str, int] = {}
        self._rationed: set[str] = set()
        self._ration = Ration(partial(self._put, backlog=True))

    def __len__(self) -> int:
        return len(self._live) + len(self._backlog)

    def add(self, key: str, *, backlog: bool = False) -> None:
        """Live keys go ahead of the backlog, so a restart doesn't delay what happens now."""
        if key in self._not_before:
            if not backlog:  # A sweep of all keys is no news about this one.
                self._timers[key].cancel()
                loop = asyncio.get_running_loop()
                self._timers[key] = loop.call_at(self._not_before[key], self._wake, key)
        elif backlog and key in self._rationed and key not in self._active:
            self._ration.add(key)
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
        self._ration.discard(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: str, *, again_in: float | None = None) -> None:
        self._failures.pop(key, None)
        if key in self._rationed:
            self._rationed.remove(key)
            self._ration.refund()
        self._release(key, again_in)

    def failures(self, key: str) -> int:
        return self._failures.get(key, 0)

    def retry(self, key: str, *, at_least: float = 0, rationed: bool = True) -> None:
        """Each key backs off by itself, and all that are `rationed` share one rate limit."""
        failures = self._failures[key] = self.failures(key) + 1
        (self._rationed.add if rationed else self._rationed.discard)(key)
        if at_least:
            self._not_before[key] = asyncio.get_running_loop().time() + at_least
            self._active[key] = False
        self._release(key, max(at_least, backoff(failures, first=0.02, longest=LONGEST_RETRY)))

    def close(self) -> None:
        self._ration.close()
        for timer in self._timers.values():
            timer.cancel()

    def _release(self, key: str, again_in: float | None) -> None:
        if self._active.pop(key):
            self.add(key)
        elif again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self._wake, key)

    def _wake(self, key: str) -> None:
        self._not_before.pop(key, None)
        self.add(key, backlog=key in self._rationed)
