"""The shared parts of each service's `cleanup` command."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from nodekeeper_common import log
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.backoff import backoff
from nodekeeper_common.clock import utc_now
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.errors import ApiError, NodekeeperError, NotFoundError
from nodekeeper_common.runtime.finalizers import F, remove_finalizer
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.store import Store

Write = Callable[[], Awaitable[object]]

_ATTEMPTS = 8
_RETRIED = {0, 409, 429, 500, 502, 503, 504}
_TIMEOUT_SECONDS = 180


@dataclass
class Cleanup:
    """Logs each change.

    If one object fails, the others are still cleaned up, and the command fails at the end.
    """

    client: Client
    dry_run: bool = False
    """In a dry run, changes are only logged."""
    failures: list[str] = field(default_factory=list)

    async def change(self, verb: str, write: Write, **fields: object) -> None:
        """Make one change and log it. `verb` must end in an e, since the log adds a d to it."""
        if self.dry_run:
            log.info(f"would {verb}", **fields)
        else:
            await write()
            log.info(f"{verb}d", **fields)

    async def remove_finalizers(self, resource: Resource[F], ours: str, field: str) -> Store[F]:
        """Remove our finalizer from all objects, and return them.

        `field` is the log's key for one.
        """
        cache = Informer[F](self.client, resource)
        with suppress(NotFoundError):  # The CRD is gone, and its objects with it.
            await cache.load()

        async def clean(key: str) -> None:
            if (item := cache.get(key)) and ours in item.finalizers:
                write = partial(remove_finalizer, cache, item, ours)
                await self.change("remove", write, what="finalizer", **{field: key})

        await self.each(cache.keys(), clean)
        return cache

    def left(self, what: str, **fields: object) -> None:
        log.info("left on purpose", what=what, **fields)

    async def each(self, keys: Iterable[str], clean: Callable[[str], Awaitable[None]]) -> None:
        """Call `clean` for every key, and retry it after a conflict or a transient error."""
        await for_each(list(keys), lambda key: self._clean(key, clean))

    async def _clean(self, key: str, clean: Callable[[str], Awaitable[None]]) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return await clean(key)
            except ApiError as cause:
                if cause.status == 404:
                    return None
                if cause.status not in _RETRIED or attempt == _ATTEMPTS:
                    log.error("cannot clean up", key=key, error=str(cause))
                    self.failures.append(key)
                    return None
                await asyncio.sleep(max(cause.retry_after, backoff(attempt, first=0.05, longest=4)))
        return None


class _Status(Wire):
    phase: str = ""


class _Pod(Wire):
    metadata: Metadata
    status: _Status = _Status()


def _name_if_running(pod: _Pod) -> str | None:
    # A pod past its deletion deadline has been killed, or is on a dead node that will never report
    # it.
    overdue = (deadline := pod.metadata.deletion_timestamp) and deadline < utc_now()
    return None if overdue or pod.status.phase in {"Succeeded", "Failed"} else pod.metadata.name


async def wait_until_stopped(client: Client, namespace: str, selector: str) -> None:
    """Wait for these pods to end, because a running controller would add its finalizers again."""
    pods = resources.PODS.decoded(_Pod, _name_if_running)
    for second in range(_TIMEOUT_SECONDS):
        running = await client.list(pods, namespace=namespace, labels=selector)
        if not running:
            return
        if second % 10 == 0:
            log.info("waiting for the controller to stop", pods=", ".join(running))
        await asyncio.sleep(1)
    raise NodekeeperError(f"nothing was cleaned up: pods with {selector} are still running")
