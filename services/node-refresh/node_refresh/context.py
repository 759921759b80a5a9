"""What the reconcilers share during one term as leader."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from node_refresh.api.maintenance import MAINTENANCES, Maintenance
from node_refresh.api.refresh import REFRESHES, Refresh
from node_refresh.api.spec import Spec
from node_refresh.blockers import Blocker
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.cluster.caches import Caches
from node_refresh.cluster.monitoring import Monitoring
from node_refresh.cluster.pods import PODS, JobProgress, Pod, on_node
from node_refresh.metrics import Metrics
from node_refresh.pools.pool import Pools
from node_refresh.settings import Settings
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.paging import PAGE_SIZE
from nodekeeper_common.clock import Clock
from nodekeeper_common.concurrency import WORKERS
from nodekeeper_common.nodes.node import NODES, Node
from nodekeeper_common.on_call import pause
from nodekeeper_common.on_call.pause import Pause, pause_among
from nodekeeper_common.runtime.events import Audience, Audit, Events
from nodekeeper_common.runtime.informer import Informer
from nodekeeper_common.runtime.rate_limiter import RetrySpacer
from nodekeeper_common.runtime.watches import Watches


@dataclass
class Context:
    client: Client
    clock: Clock
    events: Events
    settings: Settings
    caches: Caches
    nodes: Informer[Node]
    refreshes: Informer[Refresh]
    maintenances: Informer[Maintenance]
    pods: Informer[Pod]
    pauses: Informer[Pause]
    why_stale: Callable[[], str | None]
    watches: Watches
    step_down: Callable[[], None]
    wake_node: Callable[[str], None]

    def __post_init__(self) -> None:
        self.pools, self.metrics = Pools(self.caches, self.settings), Metrics()
        self.monitoring = Monitoring(self.settings, self.clock)
        self.reader = Reader(self.client, self.clock, self.monitoring)
        self.eviction_slots = asyncio.Semaphore(WORKERS)
        self.eviction_retries = RetrySpacer()
        self.earlier_specs: dict[str, Spec] = {}
        """By UID, the spec of each NodeRefresh before a change that the history has yet to get."""
        self.job_pods: dict[str, dict[str, JobProgress]] = {}
        """By node and by Job UID, the last state of our Jobs' pods that have been deleted."""

    def view(self) -> View:
        now = self.clock()
        return View(
            self.caches,
            self.pools,
            now,
            self.settings,
            self.why_stale(),
            pause_among(self.pauses, now),
        )

    def fresh_reader(self) -> Reader:
        """For the last look before a disruption."""
        return Reader(self.client, self.clock, self.monitoring, fresh=True)

    def job_progress(self, node: str, job_uid: str) -> JobProgress | None:
        pods = (it for it in self.caches.pods_on[node] if job_uid and it.owner_uid == job_uid)
        return next((it.job for it in pods), self.job_pods.get(node, {}).get(job_uid))

    async def read_pause(self) -> None:
        """Call this before a disruption, so that a silent watch can't hide a pause."""
        await self.pauses.refresh(pause.NAME, self.settings.pod_namespace)

    async def read_pods(self, node: str) -> None:
        """Brings the cache up to date with every pod that is on the node now."""
        # Before etcd 3.4.31 and 3.5.13, the API server reads every pod for such a list.
        if len(self.pods) > PAGE_SIZE and await self.pods.catches_up(self.settings.pod_namespace):
            return
        for pod in await self.client.list(PODS, fields=on_node(node), complete=True):
            self.pods.absorb(pod)

    def announce(
        self,
        it: Maintenance,
        reason: str,
        message: str,
        *,
        warning: bool = False,
        once: bool = False,
        audience: Audience | None = None,
    ) -> None:
        """Emits an Event on the Node, and one on whatever asked for the work."""
        asker = self.caches.owner_of(it) or it
        self.announce_for(
            asker,
            it.node_name,
            reason,
            message,
            it.audit,
            warning=warning,
            once=once,
            audience=audience,
        )

    def announce_for(
        self,
        asker: Refresh | Maintenance,
        name: str,
        reason: str,
        message: str,
        audit: Audit,
        *,
        warning: bool = False,
        once: bool = False,
        audience: Audience | None = None,
    ) -> None:
        if node := self.nodes.get(name):
            by = asker.name if isinstance(asker, Refresh) else asker.mark_name
            text = f"{by}: {message}"
            self.events.emit(
                NODES,
                node,
                reason,
                text,
                warning=warning,
                once=once,
                audience=audience,
                audit=audit,
            )
            audience = Audience.EVENT  # The history has it already.
        kind = REFRESHES if isinstance(asker, Refresh) else MAINTENANCES
        self.events.emit(
            kind,
            asker,
            reason,
            f"{name}: {message}",
            warning=warning,
            once=once,
            node=name,
            audience=audience,
            audit=audit,
        )

    def tell_pod(self, blocker: Blocker, by: str) -> None:
        """The Event is in the pod's own namespace, and is repeated at most every 30 minutes."""
        if pod := blocker.pod:
            message = (
                f"it blocks the maintenance of node {pod.node} by {by}: {blocker.message}. "
                f"What you can do: {blocker.way_out}"
            )
            self.events.emit(
                PODS,
                pod,
                "BlocksMaintenance",
                message,
                warning=True,
                once=True,
                audience=Audience.EVENT,
            )
