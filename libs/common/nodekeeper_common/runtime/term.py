"""One term as leader. The tasks, handlers and metrics that are added to it end with it."""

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
        """Run a controller for this term. It starts by reconciling all of its keys."""
        self.keep_running(controller.run(reconcile))

    def keep_running(self, work: Coroutine[None, None, None]) -> None:
        """Run a task for this term. If the task ends first, the process exits."""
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
