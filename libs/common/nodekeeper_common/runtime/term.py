"""One term as leader. What is built for it ends with it, so nothing is forgotten by hand."""

import asyncio
from collections.abc import Coroutine
from contextlib import ExitStack
from typing import TypeVar

from prometheus_client import REGISTRY
from prometheus_client.registry import Collector

from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.runtime.controller import Controller, Reconcile
from nodekeeper_common.runtime.store import Handler, Store

R = TypeVar("R", bound=ApiObject)


class Term:
    def __init__(self, tasks: asyncio.TaskGroup, endings: ExitStack) -> None:
        self._tasks, self._endings = tasks, endings

    def run(self, controller: Controller, reconcile: Reconcile) -> None:
        """The controller starts by looking at all of its keys."""
        self.keep_running(controller.run(reconcile))

    def keep_running(self, work: Coroutine[None, None, None]) -> None:
        """If it ends before the term does, so does the process."""
        self.start(_endless(self.start(work)))

    def start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        return self._tasks.create_task(work)

    def follow(self, store: Store[R], handler: Handler[R]) -> None:
        store.on_change(handler)
        self._endings.callback(store.remove_handler, handler)

    def export(self, metrics: Collector) -> None:
        REGISTRY.register(metrics)
        self._endings.callback(REGISTRY.unregister, metrics)


async def _endless(task: asyncio.Task[None]) -> None:
    await task
    raise NodekeeperError("stopping, because a task ended on the leader")
