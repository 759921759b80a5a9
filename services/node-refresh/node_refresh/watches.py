"""Watches that last as long as a wait does, in place of caching every pod and workload."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from nodekeeper_common.client import Client
from nodekeeper_common.informer import Informer
from nodekeeper_common.metrics import WATCH_CONTACT
from nodekeeper_common.records import Record
from nodekeeper_common.resources import Resource

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class _Watch:
    subject: tuple[str, str | None, str]
    informer: Informer[Any]
    task: asyncio.Task[None]


class Watches:
    """At most one for each waiter, which is woken by any change to what it watches."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._open: dict[object, _Watch] = {}

    def keep(
        self,
        waiter: object,
        wake: Callable[[], None],
        resource: Resource[R | None],
        *,
        namespace: str | None = None,
        fields: str,
    ) -> Informer[R]:
        subject, watch = (resource.plural, namespace, fields), self._open.get(waiter)
        if watch and watch.subject == subject and not watch.task.done():
            return watch.informer
        self.close(waiter)
        informer = Informer(self._client, resource, namespace=namespace, fields=fields)
        informer.on_change(lambda *_: wake())
        self._open[waiter] = _Watch(subject, informer, asyncio.create_task(_run(informer, wake)))
        return informer

    def close(self, waiter: object) -> None:
        if not (watch := self._open.pop(waiter, None)):
            return
        watch.task.cancel()
        plural = watch.subject[0]
        if all(other.subject[0] != plural for other in self._open.values()):
            with suppress(KeyError):  # Left behind, it would look like a watch gone stale.
                WATCH_CONTACT.remove(plural)

    def close_all(self) -> None:
        for waiter in list(self._open):
            self.close(waiter)


async def _run(informer: Informer[Any], wake: Callable[[], None]) -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(informer.run())
        await informer.synced.wait()
        wake()  # What was awaited may have gone before the first list, which then shows no change.
