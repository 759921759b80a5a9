"""Workers that feed keys from a queue to a reconciler."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime

from nodekeeper_common import log
from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.backoff import backoff
from nodekeeper_common.clock import Clock
from nodekeeper_common.errors import (
    ApiError,
    ConflictError,
    MissingPermissionError,
    NodekeeperError,
    UndoneError,
)
from nodekeeper_common.runtime import metrics
from nodekeeper_common.runtime.work_queue import LONGEST_RETRY, WorkQueue

Reconcile = Callable[[str], Awaitable[datetime | None]]
"""Given a key, a reconciler returns None when it is done, returns the time at which to call it
again, or raises.
"""

# Every request has a timeout far below this, so only a bug keeps a worker so long.
_STUCK_SECONDS = 900
# Timers run on the monotonic clock, but deadlines are on the wall clock, which can jump. So no
# timer runs longer than this.
_LONGEST_TIMER_SECONDS = 3600
_SHORTEST_TIMER_SECONDS = 0.005


class Controller:
    def __init__(
        self,
        name: str,
        *,
        keys: Callable[[], Iterable[str]],
        clock: Clock,
        workers: int,
        pause_after_error: float = 0,
    ) -> None:
        """`pause_after_error` is for a reconciler that writes its errors to a status.

        That write queues the key again, so without a pause a lasting error would be retried in a
        tight loop.
        """
        self.name, self._pause_after_error = name, pause_after_error
        self._keys, self._clock, self._workers = keys, clock, workers
        self._queue: WorkQueue | None = None
        self._started: dict[str, float] = {}
        self._failures, self._refusals = log.Problems(), log.Problems()
        self._errors = metrics.RECONCILE_ERRORS.labels(name)
        self._retries = metrics.QUEUE_RETRIES.labels(name, name)
        self._time = metrics.RECONCILE_TIME.labels(name)
        self._results = {
            result: metrics.RECONCILES.labels(name, result)
            for result in ("success", "error", "requeue", "requeue_after")
        }
        metrics.QUEUE_DEPTH.labels(name, name).set_function(lambda: len(self._queue or ()))

    def enqueue(self, key: str, *, backlog: bool = False) -> None:
        """Queue a key. On a standby this does nothing, because a new leader queues every key."""
        if self._queue is not None:
            self._queue.add(key, backlog=backlog)

    def enqueue_all(self) -> None:
        for key in self._keys():
            self.enqueue(key, backlog=True)

    def enqueue_changed(self, old: ApiObject | None, new: ApiObject | None) -> None:
        """A change handler for the kind that this controller reconciles."""
        if item := new or old:
            self.enqueue(item.key)

    def why_unready(self) -> str | None:
        return self._refusals.first()

    def why_stuck(self) -> str | None:
        for key, started in self._started.items():
            if time.monotonic() - started > _STUCK_SECONDS:
                return f"{self.name} is stuck on {key}"
        return None

    async def run(self, reconcile: Reconcile) -> None:
        queue = self._queue = WorkQueue()
        self.enqueue_all()
        # Cancelling a worker is not enough, since an error at the same moment can take its place.
        cancelled = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self._workers):
                    workers.create_task(self._work(queue, reconcile, cancelled.done))
                await cancelled
        finally:
            queue.close()
            self._queue = None
            self._failures, self._refusals = log.Problems(), log.Problems()

    async def _work(
        self, queue: WorkQueue, reconcile: Reconcile, must_stop: Callable[[], bool]
    ) -> None:
        while not must_stop():
            key = await queue.get()
            self._started[key] = time.monotonic()
            try:
                self._results[await self._process(queue, reconcile, key)].inc()
            finally:
                self._time.observe(time.monotonic() - self._started.pop(key))
            # A reconcile with nothing to write never yields, and could delay the renewal of the
            # Lease.
            await asyncio.sleep(0)

    async def _process(self, queue: WorkQueue, reconcile: Reconcile, key: str) -> str:
        try:
            wake = await reconcile(key)
        except Exception as cause:
            self._retries.inc()
            if isinstance(cause, ConflictError):
                queue.retry(key, at_least=cause.retry_after, rate_limited=False)
                log.debug("changed meanwhile; deciding again", controller=self.name, key=key)
                return "requeue"
            asked_for = cause.retry_after if isinstance(cause, ApiError) else 0
            if isinstance(cause, UndoneError):
                # The part of our write that was stored can queue the key again. This pause keeps
                # that from becoming a tight loop.
                asked_for = backoff(queue.failures(key) + 1, first=1, longest=LONGEST_RETRY)
            queue.retry(key, at_least=max(asked_for, self._pause_after_error))
            self._report(key, cause)
            return "error"
        self._failures.resolve(key)
        self._refusals.resolve(key)
        if wake is None:
            queue.done(key)
            return "success"
        seconds = (wake - self._clock()).total_seconds()
        queue.done(key, again_in=min(max(seconds, _SHORTEST_TIMER_SECONDS), _LONGEST_TIMER_SECONDS))
        return "requeue_after"

    def _report(self, key: str, cause: Exception) -> None:
        self._errors.inc()
        if not isinstance(cause, NodekeeperError):
            log.bug("reconcile crashed; retrying", cause, controller=self.name, key=key)
            return
        problems = self._refusals if isinstance(cause, MissingPermissionError) else self._failures
        problems.report(key, "reconcile failed; retrying", cause, controller=self.name, key=key)
