"""What the two reconcilers share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from node_refresh.fleet import Fleet
from node_refresh.refresh import REFRESHES, Claim, Refresh, write_status
from node_refresh.settings import Settings
from node_refresh.standby import OwnPod
from node_refresh.watches import Watches
from nodekeeper_common.client import Client
from nodekeeper_common.clock import Clock
from nodekeeper_common.concurrency import WORKERS
from nodekeeper_common.errors import ConflictError
from nodekeeper_common.events import Events
from nodekeeper_common.informer import Informer
from nodekeeper_common.nodes import NODES, Node


@dataclass
class Context:
    client: Client
    clock: Clock
    events: Events
    settings: Settings
    nodes: Informer[Node]
    refreshes: Informer[Refresh]
    step_down: Callable[[], None]
    wake_refresh: Callable[[str], None] = lambda _: None
    wake_node: Callable[[str], None] = lambda _: None
    notes: dict[str, str] = field(default_factory=dict)
    """What each held node is waiting for, on its way to the status."""

    def __post_init__(self) -> None:
        self.fleet = Fleet(self.nodes, self.refreshes)
        self.watches = Watches(self.client)
        self.own_pod = OwnPod(self.client, self.settings)
        self.eviction_slots = asyncio.Semaphore(WORKERS)
        self._amending = asyncio.Lock()

    def wake_nodes_of(self, refresh: str) -> None:
        for node in self.fleet.marked(refresh):
            self.wake_node(node.name)

    def announce(
        self, refresh: str, node: Node, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """An Event on the Node, and one on its NodeRefresh."""
        self.events.record(NODES, node, reason, f"{refresh}: {message}", warning=warning)
        if about := self.refreshes.get(refresh):
            self.events.record(REFRESHES, about, reason, f"{node.name}: {message}", warning=warning)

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
