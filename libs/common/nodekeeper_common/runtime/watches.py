"""Watches that last as long as a wait does, in place of caching every pod and workload."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.metrics import WATCH_CONTACT
from nodekeeper_common.runtime.term import Term

R = TypeVar("R", bound=ApiObject)


@dataclass(frozen=True)
class _Watch:
    subject: tuple[str, str | None, str]
    informer: Informer[Any]
    task: asyncio.Task[None]


class Watches:
    """At most one for each waiter, which is woken by any change to what it watches."""

    def __init__(self, client: Client, term: Term) -> None:
        self._client, self._term = client, term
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
        if watch and watch.subject == subject:
            return watch.informer
        self.close(waiter)
        informer = Informer(self._client, resource, namespace=namespace, fields=fields)
        informer.on_change(lambda *_: wake())
        task = self._term.start(_run(informer, wake))
        watch = self._open[waiter] = _Watch(subject, informer, task)
        task.add_done_callback(lambda _: self._ended(waiter, watch))
        return informer

    def close(self, waiter: object) -> None:
        if watch := self._open.pop(waiter, None):
            watch.task.cancel()

    def _ended(self, waiter: object, watch: _Watch) -> None:
        if self._open.get(waiter) is watch:  # The term has ended.
            del self._open[waiter]
        plural = watch.subject[0]
        if all(other.subject[0] != plural for other in self._open.values()):
            with suppress(KeyError):  # Left behind, it would look like a watch gone stale.
                WATCH_CONTACT.remove(plural)


async def _run(informer: Informer[Any], wake: Callable[[], None]) -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(informer.run())
        await informer.synced.wait()
        wake()  # What was awaited may have gone before the first list, which then shows no change.
