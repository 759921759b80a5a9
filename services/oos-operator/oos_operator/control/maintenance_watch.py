"""Knows each node's open NodeMaintenances, and when one of them last closed."""

from collections.abc import Callable
from datetime import datetime

from nodekeeper_common.api.client import Client
from nodekeeper_common.clock import Clock
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.informer import Informer
from oos_operator.resources.maintenances import Maintenance, list_open_maintenances


class MaintenanceWatch:
    def __init__(
        self,
        client: Client,
        cache: Informer[Maintenance],
        nodes: Informer[Node],
        clock: Clock,
        wake: Callable[[str], None],
    ) -> None:
        self.cache = cache
        self._client, self._nodes, self._clock, self._wake = client, nodes, clock, wake
        self._by_node = cache.index(lambda maintenance: [maintenance.node])
        self._closed_at: dict[str, datetime] = {}
        cache.on_change(self._maintenance_changed)
        nodes.on_change(self._node_changed)

    def open_for(self, name: str) -> tuple[Maintenance, ...]:
        return tuple(self._by_node[name])

    def closed_at(self, name: str) -> datetime | None:
        """We may see a NodeMaintenance go before node-refresh has dated the release on the Node."""
        return self._closed_at.get(name)

    async def refresh(self) -> None:
        """Learn of any NodeMaintenance that the watch has not delivered yet."""
        for maintenance in await list_open_maintenances(self._client):
            self.cache.absorb(maintenance)

    def _maintenance_changed(self, old: Maintenance | None, new: Maintenance | None) -> None:
        if old and not new and self._nodes.get(old.node):
            self._closed_at[old.node] = self._clock()
        if maintenance := new or old:
            self._wake(maintenance.node)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            self._closed_at.pop(old.name, None)
