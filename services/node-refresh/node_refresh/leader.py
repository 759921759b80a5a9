"""What the reconcilers share during one term as leader."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from node_refresh.actions import ACTIONS
from node_refresh.checks.probes import Probes
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.metrics import Metrics
from node_refresh.resources import notices
from node_refresh.resources.maintenance import MAINTENANCES, PREFIX, Maintenance, maker_named
from node_refresh.resources.own_pod import OwnPod
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import Progress, claimant_of, cordon, progress_of
from node_refresh.resources.refresh import Claim, DueNodes, Refresh, Status, write_status
from node_refresh.resources.request import Request
from node_refresh.resources.runs import Runs
from node_refresh.room.recent import RecentRooms
from node_refresh.settings import Settings
from nodekeeper_common.api.client import Client
from nodekeeper_common.clock import Clock
from nodekeeper_common.concurrency import WORKERS
from nodekeeper_common.errors import ConflictError, NotFoundError, UndoneError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.nodes.writes import NodeChange, write_node
from nodekeeper_common.on_call import pause
from nodekeeper_common.on_call.pause import Pause, pause_among
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.ration import Pace
from nodekeeper_common.runtime.watches import Watches

_ATTEMPTS = 5


@dataclass
class Leader:
    client: Client
    clock: Clock
    events: Events
    settings: Settings
    nodes: Informer[Node]
    refreshes: Informer[Refresh]
    maintenances: Informer[Maintenance]
    pauses: Informer[Pause]
    runs: Informer[Runs]
    step_down: Callable[[], None]
    wake_refresh: Callable[[str], None]
    wake_node: Callable[[str], None]
    pools: Pools
    watches: Watches
    metrics: Metrics = field(default_factory=Metrics)
    notes: dict[str, str] = field(default_factory=dict)
    """What each node in its turn is waiting for, on its way to the status."""
    unconfirmed: set[str] = field(default_factory=set)
    """The nodes whose cordon or release is on its way. The cache may show only half of it,
    so the other reconciler leaves them alone until it is woken."""

    def __post_init__(self) -> None:
        self.own_pod = OwnPod(self.client, self.settings)
        self.probes = Probes(self.settings, self.clock)
        self.rooms = RecentRooms()
        self.eviction_slots = asyncio.Semaphore(WORKERS)
        self.eviction_retries = Pace()
        self.storing = asyncio.Lock()
        self.claiming = asyncio.Lock()
        self._amending = asyncio.Lock()

    def view(self, *, deciding: str | None = None) -> View:
        now, stale = self.clock(), self.nodes.problem or self.pauses.problem
        paused, own_node = pause_among(self.pauses, now), self.own_pod.node
        return View(self.pools, now, self.settings, own_node, deciding, stale=stale, pause=paused)

    def reader(self) -> Reader:
        return Reader(self.client, self.own_pod, self.settings, probes=self.probes)

    def show_needs(self, refresh: str, due: tuple[DueNodes, ...] | None) -> None:
        self.metrics.show_needs(refresh, due or (), len(self.pools.failures(refresh)), self.clock)

    def cache_of(self, by: str) -> Informer[Any]:
        return self.maintenances if by.startswith(PREFIX) else self.refreshes

    async def read_pause(self) -> None:
        """Before what disrupts, so that a watch that has gone silent can't hide a pause."""
        await self.pauses.refresh(pause.NAME, self.settings.pod_namespace)

    async def read_maintenances(self) -> None:
        with suppress(NotFoundError):  # Their CRD is not installed.
            for each in await self.client.list(MAINTENANCES):
                self.maintenances.absorb(each)

    async def write_maintenance(self, it: Maintenance, status: Status) -> Maintenance:
        """`it` may have a status that is not stored yet."""
        stored = self.maintenances.get(it.name)
        if not stored or stored.resource_version != it.resource_version:
            raise ConflictError(f"{maker_named(it.by)} has changed")
        return await write_status(self.maintenances, stored, status)

    def wake_nodes_of(self, refresh: str) -> None:
        for node in self.pools.marked(refresh):
            self.wake_node(node.name)

    def announce(
        self, refresh: str, node: Node, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """An Event on the Node, and one on its NodeRefresh or NodeMaintenance."""
        self.events.emit(NODES, node, reason, f"{refresh}: {message}", warning=warning)
        if about := self.pools.maker(refresh):
            message, kind = f"{node.name}: {message}", self.cache_of(refresh).resource
            self.events.emit(kind, about, reason, message, warning=warning, echo=True)

    async def cordon(self, request: Request, progress: Progress) -> None:
        """Begin a turn. Raises UndoneError, with the node as it was, if admission won't have it."""
        posted = notices.post(
            request.node,
            autoscalers=not ACTIONS[request.action.type].removes_node,
            load_balancers=request.drain.leave_load_balancers_seconds > 0,
        )
        try:
            await self.write_whole(
                request.node, notices.together(posted, cordon(request.by, progress))
            )
        finally:
            self.wake_node(request.node.name)

    async def write_whole(self, node: Node, change: NodeChange) -> None:
        """A cordon and its mark come and go together, or what is left of the write is put back.

        Without its mark a cordon would be nobody's, and a release would pass for done.
        """
        self.unconfirmed.add(node.name)
        try:
            await write_node(self.nodes, node, change)
        except UndoneError:
            stored = self.nodes.get(node.name)
            if stored and _essence(stored) != _essence(change.applied_to(node)):
                await self._put_back(node, change)
                raise
        finally:
            self.unconfirmed.discard(node.name)

    async def _put_back(self, before: Node, change: NodeChange) -> None:
        back = NodeChange(
            cordoned=before.cordoned if change.cordoned else None,
            labels={key: before.labels.get(key) for key in change.labels},
            annotations={key: before.annotations.get(key) for key in change.annotations},
        )
        for _ in range(_ATTEMPTS):
            node = self.nodes.get(before.name)
            if not node or node.uid != before.uid or back.applied_to(node) == node:
                return
            with suppress(ConflictError):
                await write_node(self.nodes, node, back)

    async def catch_up_with(self, name: str, claim_id: str) -> None:
        """The cache of NodeRefreshes may be behind that of Nodes, and lack a mark's claim."""
        if not ((refresh := self.pools.maker(name)) and refresh.claim(claim_id)):
            await self.cache_of(name).refresh(name.removeprefix(PREFIX))

    async def amend_claim(self, name: str, claim_id: str, amend: Callable[[Claim], Claim]) -> None:
        async with self._amending:  # Or parallel drains would only conflict with each other.
            refresh = self.pools.maker(name)
            if not refresh or not (claim := refresh.claim(claim_id)):
                raise ConflictError(f"{maker_named(name)} has given the node up")
            await write_status(
                self.cache_of(name), refresh, refresh.status.with_claim(amend(claim))
            )

    async def hand_over(self, refresh: str, node: Node) -> bool:
        """Step down for the sake of our own node, if a standby is there to carry on."""
        if not (standby := await self.own_pod.standby()):
            return False
        message = f"handing over to {standby.name}, since this node runs the controller"
        self.announce(refresh, node, "HandingOver", message)
        self.step_down()
        return True


def _essence(node: Node) -> object:
    return node.cordoned, claimant_of(node), progress_of(node)
