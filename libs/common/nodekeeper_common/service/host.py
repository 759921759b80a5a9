"""Hosts a service: it supervises the caches, the controllers and the HTTP server."""

import asyncio
import gc
import socket
import time
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache, partial
from typing import TypeVar

from nodekeeper_common import log
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import ApiObject
from nodekeeper_common.api.resources import Resource
from nodekeeper_common.clock import CLOCK, MovableClock
from nodekeeper_common.concurrency import WORKERS
from nodekeeper_common.errors import NodekeeperError
from nodekeeper_common.on_call.chat import open_chat
from nodekeeper_common.on_call.history import History
from nodekeeper_common.on_call.journal import Journal
from nodekeeper_common.runtime import metrics
from nodekeeper_common.runtime.controller import Controller
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.leader_election import LeaderElection, Work
from nodekeeper_common.runtime.term import Term
from nodekeeper_common.service import web
from nodekeeper_common.service.address import Address
from nodekeeper_common.service.settings import CommonSettings, NodeSettings

T = TypeVar("T")
R = TypeVar("R", bound=ApiObject)
Check = Callable[[], str | None]
"""Returns what is wrong, or None."""

_CLOCK_CHECK_SECONDS = 2


class Host:
    """A service's `build` declares its parts here; `run` then starts them."""

    def __init__(
        self,
        name: str,
        client: Client,
        settings: CommonSettings,
        flags: Namespace,
        clock: MovableClock = CLOCK,
    ) -> None:
        self.client, self.flags, self.clock = client, flags, clock
        self.events = Events(client, name, settings.pod_name, clock)
        self.probes = {"/healthz": self.why_unhealthy, "/readyz": self.why_unready}
        self.leading = False
        self._lease_name = settings.lease_name or name
        self._election = (
            LeaderElection(client, settings.pod_namespace, self._lease_name, settings.pod_name)
            if settings.leader_elect
            else None
        )
        self._tasks: list[tuple[str, Work]] = [("events", self.events.run)]
        self._beginnings: list[Callable[[Term], None]] = []
        self._endings: list[Callable[[], None]] = []
        self._controllers: list[Controller] = []
        self._synced: list[asyncio.Event] = []
        self._readiness: list[Check] = []
        self.journal = self._keep_journal(name, settings)

    def _keep_journal(self, name: str, settings: CommonSettings) -> Journal | None:
        if not isinstance(settings, NodeSettings) or settings.dry_run:
            return None
        journal = Journal(History(self.client, settings.pod_namespace, name), self.clock)
        if settings.notify_url:
            chat = open_chat(settings.notify_url, settings.notify_format)
            journal.post_to(chat, everything=settings.notify_on == "all")
        self.events.on_emit(journal.record)
        self.spawn("journal", journal.run)
        return journal

    def watch(
        self,
        resource: Resource[R | None],
        *,
        namespace: str | None = None,
        labels: str | None = None,
        fields: str | None = None,
        optional: bool = False,
    ) -> Informer[R]:
        """Add a cache that every replica keeps. No controller starts before it has synced."""
        informer = Informer(
            self.client,
            resource,
            namespace=namespace,
            labels=labels,
            fields=fields,
            clock=self.clock,
            optional=optional,
        )
        informer.on_change(self.events.forget_deleted)
        informer.on_undone(partial(self.events.undone, resource))
        self.spawn(f"watch on {resource.plural}", informer.run)
        self.ready_unless(lambda: informer.problem)
        self._synced.append(informer.synced)
        return informer

    def controller(
        self,
        name: str,
        *,
        keys: Callable[[], Iterable[str]],
        workers: int = WORKERS,
        pause_after_error: float = 0,
    ) -> Controller:
        """Add a controller. It ignores keys until a term as leader runs it."""
        controller = Controller(
            name, keys=keys, clock=self.clock, workers=workers, pause_after_error=pause_after_error
        )
        self.ready_unless(controller.why_unready)
        self._controllers.append(controller)
        return controller

    def spawn(self, name: str, work: Work) -> None:
        """Add a task that every replica runs. If it ever ends, the process exits."""
        self._tasks.append((name, work))

    def on_lead(self, begin: Callable[[Term], None]) -> None:
        """Call `begin` at the start of each term as leader, so that it builds new reconcilers."""
        self._beginnings.append(begin)

    def per_term(self, make: Callable[[], T]) -> Callable[[], T]:
        """Return a getter for state that is discarded at the end of each term as leader.

        Code that outlives a term, such as metrics, reads the state through it. On a standby the
        state is empty.
        """
        current = cache(make)
        self._endings.append(current.cache_clear)
        return current

    def ready_unless(self, check: Check) -> None:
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
        return _first_problem([each.why_stuck for each in self._controllers])

    async def run(self, address: Address, stop: asyncio.Event) -> None:
        """Run until `stop` is set. Raises if a task ends before that."""
        self.spawn("HTTP server", partial(self._serve, address.listen()))
        self.spawn("clock check", self._notice_clock_steps)
        soon = asyncio.get_running_loop().call_soon_threadsafe
        self.clock.on_move(partial(soon, self._reset_timers))
        tasks = [asyncio.create_task(work(), name=name) for name, work in self._tasks]
        leadership = asyncio.create_task(self._campaign(), name="controllers")
        stopping = asyncio.create_task(stop.wait())
        everything = [*tasks, leadership, stopping]
        ended, _ = await asyncio.wait(everything, return_when=asyncio.FIRST_COMPLETED)

        # Workers stop and the Lease is released first, so that a standby takes over at once.
        leadership.cancel()
        await asyncio.wait([leadership])
        await self.events.flush(seconds=2)
        if self.journal:
            await self.journal.flush(seconds=2)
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

    async def _serve(self, listener: socket.socket) -> None:
        with listener:
            await web.serve(web.probe_app(self.probes), listener)

    async def _notice_clock_steps(self) -> None:
        """Reset the timers when the wall clock jumps, because they run on the monotonic clock."""
        offset = time.time() - time.monotonic()
        while True:
            await asyncio.sleep(_CLOCK_CHECK_SECONDS)
            before, offset = offset, time.time() - time.monotonic()
            if abs(offset - before) > _CLOCK_CHECK_SECONDS:
                log.warning("this machine's clock was stepped", seconds=round(offset - before))
                self._reset_timers()

    def _reset_timers(self) -> None:
        for controller in self._controllers:
            controller.enqueue_all()

    async def _campaign(self) -> None:
        if self._beginnings:
            metrics.LEADER.labels(self._lease_name).set_function(lambda: self.leading)
        # A replica that can't see the cluster must not keep the Lease from one that can.
        for synced in self._synced:
            await synced.wait()
        log.info("caches synced")
        gc.freeze()  # Later garbage collections can skip the imported modules and the first lists.
        if not self._beginnings:
            await asyncio.Event().wait()
        await (self._election.run(self._lead) if self._election else self._lead())

    async def _lead(self) -> None:
        self.leading = True
        try:
            with ExitStack() as endings:
                for end in self._endings:
                    endings.callback(end)
                async with asyncio.TaskGroup() as tasks:
                    for begin in self._beginnings:
                        begin(Term(tasks, endings))
        finally:
            self.leading = False


def _first_problem(checks: list[Check]) -> str | None:
    return next(filter(None, (check() for check in checks)), None)
