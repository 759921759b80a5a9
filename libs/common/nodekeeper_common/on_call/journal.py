"""Takes what a controller's Events say to the history and to `NOTIFY_URL`, behind the real work."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict

from prometheus_client import Counter

from nodekeeper_common import log
from nodekeeper_common.backoff import backoff
from nodekeeper_common.clock import Clock
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.on_call.chat import Chat
from nodekeeper_common.on_call.history import LONGEST_MESSAGE, Entry, History
from nodekeeper_common.runtime.events import Audience, Audit, Emitted

# Room for two entries about each of 5,000 nodes at once.
_CAPACITY = 10_000
_GATHER_SECONDS = 2
_DROPPED = Counter(
    "nodekeeper_entries_dropped_total", "Entries lost since too many were waiting.", ["to"]
)


class Outbox:
    """Delivers entries in batches, and keeps trying. Adding one never waits and never fails."""

    def __init__(
        self, name: str, deliver: Callable[[Sequence[Entry]], Awaitable[int]], longest_rest: float
    ) -> None:
        """`deliver` returns how many it has dealt with. Batches grow apart while more come."""
        self._name, self._deliver, self._longest_rest = name, deliver, longest_rest
        self._waiting: list[Entry] = []
        self._filled, self._delivering = asyncio.Event(), asyncio.Lock()
        self._problems, self._dropped = log.Problems(), _DROPPED.labels(name)

    def add(self, entry: Entry) -> None:
        if len(self._waiting) < _CAPACITY:
            self._waiting.append(entry)
            self._filled.set()
        else:
            self._dropped.inc()

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            batches = 0
            while self._waiting:
                await self.flush()
                batches += 1
                rest = backoff(batches, first=_GATHER_SECONDS, longest=self._longest_rest)
                await asyncio.sleep(rest)
            self._filled.clear()

    async def flush(self) -> None:
        async with self._delivering:
            due = len(self._waiting)
            try:
                while due:
                    done = await self._deliver(self._waiting[:due])
                    del self._waiting[:done]
                    due -= done
            except NodekeeperError as cause:
                self._problems.report(None, "cannot deliver; retrying", cause, to=self._name)
            except Exception as cause:  # If this task ended, so would the controller.
                log.bug("delivery crashed; dropping the batch", cause, to=self._name)
                del self._waiting[:due]
                self._dropped.inc(due)
            else:
                self._problems.resolve(None)


class Journal:
    def __init__(self, history: History, clock: Clock) -> None:
        self.history, self._clock = history, clock
        self._to_history = Outbox("history", history.append, longest_rest=10)
        self._to_chat: Outbox | None = None
        self._posts_all = False

    def post_to(self, chat: Chat, *, everything: bool) -> None:
        self._to_chat, self._posts_all = Outbox("messages", chat.post, longest_rest=60), everything

    def record(self, event: Emitted) -> None:
        entry = Entry(
            self._clock(),
            self.history.controller,
            event.node,
            event.reason,
            event.message[:LONGEST_MESSAGE],
            **asdict(event.audit or Audit()),
        )
        self._to_history.add(entry)
        if self._to_chat and (self._posts_all or event.audience is Audience.CHAT):
            self._to_chat.add(entry)

    async def run(self) -> None:
        await asyncio.gather(*(outbox.run() for outbox in self._outboxes()))

    async def flush(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*(outbox.flush() for outbox in self._outboxes()))

    def _outboxes(self) -> list[Outbox]:
        return list(filter(None, (self._to_history, self._to_chat)))
