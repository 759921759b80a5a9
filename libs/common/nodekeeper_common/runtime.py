"""Hosts a service: it supervises the caches, the controllers and the HTTP server."""

import asyncio
import gc
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from nodekeeper_common import log, metrics, web
from nodekeeper_common.client import Client
from nodekeeper_common.clock import Clock, utc_now
from nodekeeper_common.concurrency import WORKERS
from nodekeeper_common.controller import Controller, Reconcile
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.events import Events
from nodekeeper_common.informer import Informer
from nodekeeper_common.leader_election import LeaderElection, Work
from nodekeeper_common.records import Record
from nodekeeper_common.resources import Resource
from nodekeeper_common.settings import CommonSettings

R = TypeVar("R", bound=Record)


class Runtime:
    """A service's `build` declares its parts here; `run` then starts them."""

    def __init__(
        self,
        name: str,
        client: Client,
        settings: CommonSettings,
        flags: Namespace,
        clock: Clock = utc_now,
    ) -> None:
        self.client, self.flags, self.clock = client, flags, clock
        self.events = Events(client, name, settings.pod_name, clock)
        self.app = web.probe_app(unhealthy=self.why_unhealthy, unready=self.why_unready)
        self.leading = False
        self._lease_name = settings.lease_name or name
        self._election = (
            LeaderElection(client, settings.pod_namespace, self._lease_name, settings.pod_name)
            if settings.leader_elect
            else None
        )
        self._tasks: list[tuple[str, Work]] = [("events", self.events.run)]
        self._leader_tasks: list[Work] = []
        self._synced: list[asyncio.Event] = []
        self._readiness: list[web.Check] = []
        self._health: list[web.Check] = []

    def watch(
        self,
        resource: Resource[R | None],
        *,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
    ) -> Informer[R]:
        """A cache that every replica keeps. No controller starts before it has synced."""
        informer = Informer(
            self.client,
            resource,
            namespace=namespace,
            labels=labels,
            fields=fields,
            clock=self.clock,
        )
        informer.on_change(self.events.forget_deleted)
        self.spawn(f"watch on {resource.plural}", informer.run)
        self.ready_unless(lambda: informer.problem)
        self._synced.append(informer.synced)
        return informer

    def control(
        self,
        name: str,
        reconcile: Reconcile,
        *,
        keys: Callable[[], Iterable[str]],
        workers: int = WORKERS,
    ) -> Controller:
        """A controller that runs on the leader, and starts each term by looking at all `keys`."""
        controller = Controller(name, reconcile, keys=keys, clock=self.clock, workers=workers)
        self.while_leading(controller.run)
        self.ready_unless(controller.why_unready)
        self._health.append(controller.why_wedged)
        return controller

    def spawn(self, name: str, work: Work) -> None:
        """A task for every replica. If it ever ends, so does the process."""
        self._tasks.append((name, work))

    def while_leading(self, work: Work) -> None:
        """A task that starts with each term as leader, and is cancelled at its end."""
        self._leader_tasks.append(work)

    def ready_unless(self, check: web.Check) -> None:
        self._readiness.append(check)

    def step_down(self) -> None:
        """Hand over to a standby. Without leader election there is none, and nothing happens."""
        if self._election:
            self._election.step_down()

    def why_unready(self) -> str | None:
        return (
            _first_problem(self._readiness) or (self._election and self._election.problem) or None
        )

    def why_unhealthy(self) -> str | None:
        return _first_problem(self._health)

    async def run(self, address: web.Address, stop: asyncio.Event) -> None:
        """Run until `stop` is set. Raises if a task ends before that."""
        self.spawn("HTTP server", partial(web.serve, self.app, address.listen()))
        tasks = [asyncio.create_task(work(), name=name) for name, work in self._tasks]
        leadership = asyncio.create_task(self._campaign(), name="controllers")
        stopping = asyncio.create_task(stop.wait())
        everything = [*tasks, leadership, stopping]
        ended, _ = await asyncio.wait(everything, return_when=asyncio.FIRST_COMPLETED)

        # Workers stop and the Lease is released first, so that a standby takes over at once.
        leadership.cancel()
        await asyncio.wait([leadership])
        await self.events.flush(seconds=2)
        for task in everything:
            task.cancel()
        await asyncio.wait(everything)
        for task in ended - {stopping}:
            cause = None if task.cancelled() else task.exception()
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if isinstance(cause, NodekeeperError):
                raise cause
            if cause:
                log.bug("a task crashed", cause, task=task.get_name())
            raise NodekeeperError(f"stopping, because a task ended: {task.get_name()}")

    async def _campaign(self) -> None:
        if self._leader_tasks:
            metrics.LEADER.labels(self._lease_name).set_function(lambda: self.leading)
        # A replica that can't see the cluster must not keep the Lease from one that can.
        for synced in self._synced:
            await synced.wait()
        log.info("caches synced")
        gc.freeze()  # Spares each later collection a walk over the imports and the first list.
        if not self._leader_tasks:
            await asyncio.Event().wait()
        await (self._election.run(self._lead) if self._election else self._lead())

    async def _lead(self) -> None:
        self.leading = True
        try:
            async with asyncio.TaskGroup() as group:
                for work in self._leader_tasks:
                    group.create_task(_endless(work))
        finally:
            self.leading = False


async def _endless(work: Work) -> None:
    await work()
    raise NodekeeperError("stopping, because a task ended on the leader")


def _first_problem(checks: list[web.Check]) -> str | None:
    return next(filter(None, (check() for check in checks)), None)
