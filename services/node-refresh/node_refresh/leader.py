"""What the two reconcilers share during one term as leader."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.metrics import Metrics
from node_refresh.resources.own_pod import OwnPod
from node_refresh.resources.pools import Pools
from node_refresh.resources.refresh import REFRESHES, Claim, Refresh, write_status
from node_refresh.settings import Settings
from nodekeeper_common.api.client import Client
from nodekeeper_common.clock import Clock
from nodekeeper_common.concurrency import WORKERS
from nodekeeper_common.errors import ConflictError
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.watches import Watches


@dataclass
class Leader:
    client: Client
    clock: Clock
    events: Events
    settings: Settings
    nodes: Informer[Node]
    refreshes: Informer[Refresh]
    step_down: Callable[[], None]
    wake_refresh: Callable[[str], None]
    wake_node: Callable[[str], None]
    pools: Pools
    watches: Watches
    metrics: Metrics = field(default_factory=Metrics)
    notes: dict[str, str] = field(default_factory=dict)
    """What each node in its turn is waiting for, on its way to the status."""

    def __post_init__(self) -> None:
        self.own_pod = OwnPod(self.client, self.settings)
        self.eviction_slots = asyncio.Semaphore(WORKERS)
        self._amending = asyncio.Lock()

    def view(self, *, deciding: str | None = None) -> View:
        return View(self.pools, self.clock(), self.settings, self.own_pod.node, deciding)

    def reader(self) -> Reader:
        return Reader(self.client, self.own_pod, self.settings)

    def wake_nodes_of(self, refresh: str) -> None:
        for node in self.pools.marked(refresh):
            self.wake_node(node.name)

    def announce(
        self, refresh: str, node: Node, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """An Event on the Node, and one on its NodeRefresh."""
        self.events.emit(NODES, node, reason, f"{refresh}: {message}", warning=warning)
        if about := self.refreshes.get(refresh):
            self.events.emit(REFRESHES, about, reason, f"{node.name}: {message}", warning=warning)

    async def catch_up_with(self, name: str, claim_id: str) -> None:
        """The cache of NodeRefreshes may be behind that of Nodes, and lack a mark's claim."""
        if not ((refresh := self.refreshes.get(name)) and refresh.claim(claim_id)):
            await self.refreshes.refresh(name)

    async def amend_claim(self, name: str, claim_id: str, amend: Callable[[Claim], Claim]) -> None:
        async with self._amending:  # Or parallel drains would only conflict with each other.
            refresh = self.refreshes.get(name)
            if not refresh or not (claim := refresh.claim(claim_id)):
                raise ConflictError(f"NodeRefresh {name} has given the node up")
            await write_status(self.refreshes, refresh, refresh.status.with_claim(amend(claim)))

    async def hand_over(self, refresh: str, node: Node) -> bool:
        """Step down for the sake of our own node, if a standby is there to carry on."""
        if not (standby := await self.own_pod.standby()):
            return False
        message = f"handing over to {standby.name}, since this node runs the controller"
        self.announce(refresh, node, "HandingOver", message)
        self.step_down()
        return True
