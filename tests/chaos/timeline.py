"""Every change that the API server shows, across kinds, in the order in which it was stored.

Two watches can deliver their events in any order. But all kinds share one etcd, so sorting by
resourceVersion gives the cluster exactly as it was at each write.
"""

import asyncio
import math
import time
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

from node_refresh.api.maintenance import MAINTENANCES
from node_refresh.api.refresh import REFRESHES
from node_refresh.cluster.volumes import ATTACHMENTS
from nodekeeper_common.errors import ApiError, ExpiredError
from nodekeeper_common.nodes.node import NODES
from nodekeeper_sandbox.kubelets import PODS
from nodekeeper_sandbox.waiting import eventually

KINDS = {
    "nodes": NODES,
    "pods": PODS,
    "records": MAINTENANCES,
    "refreshes": REFRESHES,
    "attachments": ATTACHMENTS,
}


@dataclass
class Write:
    version: int
    kind: str
    key: str
    new: object
    heard: float = field(default_factory=time.monotonic)


@dataclass
class Cluster:
    """The objects of each kind by their key, just after one write."""

    nodes: dict = field(default_factory=dict)
    pods: dict = field(default_factory=dict)
    records: dict = field(default_factory=dict)
    refreshes: dict = field(default_factory=dict)
    attachments: dict = field(default_factory=dict)
    unsure: set = field(default_factory=set)
    """The kinds whose watch had to list again, and so may have missed writes around this one."""

    @property
    def exact(self):
        """In the kinds that every check needs."""
        return not self.unsure & {"nodes", "pods", "records"}

    def pods_on(self, node):
        """Those that run, or could still start."""
        pods = (it for it in self.pods.values() if it.node == node)
        return [it for it in pods if it.phase not in {"Succeeded", "Failed"}]

    def records_on(self, *nodes):
        return [it for it in self.records.values() if it.node_name in nodes]


class Timeline:
    def __init__(self, client):
        self._client = client
        self._writes, self._gaps = [], []
        self._lost = dict.fromkeys(KINDS, 0)
        """For each kind whose watch is down, the last version that it saw."""

    @asynccontextmanager
    async def recording(self):
        """etcd must not be restored meanwhile, because versions would then repeat."""
        following = asyncio.gather(*map(self._follow, KINDS))
        try:
            await eventually(lambda: not self._lost, "the first lists")
            yield self
        finally:
            if following.done():
                following.result()
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)

    def replay(self, *, lag=0):
        """Yields the cluster, the kind, and the old and new object, for each write.

        While writes go on, `lag` leaves out the last seconds, which a slower watch may still lack.
        """
        cluster, heard = Cluster(), time.monotonic() - lag
        gaps = [*self._gaps, *((kind, since, math.inf) for kind, since in self._lost.items())]
        last = max((it.version for it in self._writes if it.heard <= heard), default=0)
        for write in sorted(self._writes, key=lambda it: it.version):
            if write.version > last:
                return
            objects = getattr(cluster, write.kind)
            old = objects.pop(write.key, None)
            cluster.unsure = {kind for kind, since, until in gaps if since < write.version <= until}
            if old and write.new and old.uid != write.new.uid:
                yield cluster, write.kind, old, None
                old = None
            if write.new:
                objects[write.key] = write.new
            if old or write.new:
                yield cluster, write.kind, old, write.new

    async def _follow(self, kind):
        resource, position, listed = KINDS[kind], 0, False
        while True:
            try:
                if not listed:
                    position, listed = await self._list(kind, position), True
                events = self._client.watch(
                    resource.path(), {"resourceVersion": position}, silence=3600
                )
                async with aclosing(events):
                    async for event in events:
                        self._lost.pop(kind, None)
                        if event:
                            it = resource.decode(event.object)
                            position = int(it.resource_version)
                            new = None if event.type == "DELETED" else it
                            self._writes.append(Write(position, kind, it.key, new))
            except ApiError as cause:
                listed &= not isinstance(cause, ExpiredError)
            self._lost[kind] = position
            await asyncio.sleep(0.2)

    async def _list(self, kind, since):
        resource, version = KINDS[kind], 0
        found = dict.fromkeys(it.key for it in self._writes if it.kind == kind)
        async for page in self._client.pages(resource.path(), {}):
            version = int(page.metadata.resource_version)
            found |= {it.key: it for it in map(resource.decode, page.items or ())}
        self._writes += [Write(version, kind, key, it) for key, it in found.items()]
        self._gaps.append((kind, since, version))
        return version
