"""The reads of one round of checks. None is made twice."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from node_refresh.checks.probes import Probes
from node_refresh.checks.view import View
from node_refresh.resources.own_pod import OwnPod
from node_refresh.resources.pods import (
    DISRUPTION_BUDGETS,
    PODS,
    DisruptionBudget,
    Pod,
    awaited,
    leaving,
    on_node,
)
from node_refresh.resources.spec import DrainRules
from node_refresh.resources.volumes import BOUND_VOLUMES, BoundVolume
from node_refresh.room.scout import Room, Scout
from node_refresh.settings import Settings
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.permissions import Account, Permission, refused_verbs
from nodekeeper_common.concurrency import read_each
from nodekeeper_common.nodes.node import Node


class Reader:
    def __init__(
        self,
        client: Client,
        own_pod: OwnPod,
        settings: Settings,
        account: Account | None = None,
        probes: Probes | None = None,
    ) -> None:
        """`account` is the controller's, when someone else asks."""
        self.client, self.own_pod, self.settings, self.account = client, own_pod, settings, account
        self.probes = probes
        self._pods: dict[str, list[Pod]] = {}
        self._budgets: dict[str, list[DisruptionBudget]] = {}
        self._rooms: dict[str, Room] = {}
        self._scout: Scout | None = None
        self._volumes: list[BoundVolume] | None = None

    async def pods_on(self, node: str) -> list[Pod]:
        if node not in self._pods:
            # Pods can arrive until the cordon anyway, so the drain looks for blockers again.
            self._pods[node] = await self.client.list(PODS, fields=on_node(node), cached=True)
        return self._pods[node]

    async def read_ahead(self, nodes: Collection[str], view: View) -> None:
        """For many nodes, one list of all pods costs less than one for each."""
        by_node = defaultdict[str, list[Pod]](list)
        for pod in await self.client.list(PODS):
            by_node[pod.node].append(pod)
        self._pods |= {node: by_node[node] for node in nodes}
        await (await self._scouting(view)).read_ahead(nodes)

    async def room_for(self, node: Node, view: View, rules: DrainRules) -> Room:
        """Which of the node's pods would have no place elsewhere, were it drained now."""
        if node.name not in self._rooms:
            finishing = {pod.uid for pod in awaited(await self.pods_on(node.name), rules)}
            if not (uids := await self._leaving(node.name) - finishing):
                return Room()
            self._rooms[node.name] = await (await self._scouting(view)).room_for(node, uids)
        return self._rooms[node.name]

    def known_room(self, node: str) -> Room | None:
        return self._rooms.get(node)

    def forget(self, node: str) -> None:
        """So that a round over many nodes does not come to hold all their pods."""
        self._pods.pop(node, None)
        self._rooms.pop(node, None)

    async def _leaving(self, node: str) -> set[str]:
        return {pod.uid for pod in leaving(await self.pods_on(node), self.settings)}

    async def _scouting(self, view: View) -> Scout:
        if not self._scout:
            draining = await read_each(view.in_turn, self._leaving)
            nodes, key = view.pools.nodes, self.settings.taint_key
            closed = {node.name: why for node in nodes if (why := node.why_unavailable(key))}
            closed |= dict.fromkeys(view.sick, "sick")
            closed |= dict.fromkeys(draining, "being refreshed")
            self._scout = Scout(self.client, nodes, closed, draining)
        return self._scout

    async def budgets_for(self, pods: Iterable[Pod]) -> list[DisruptionBudget]:
        """All those of their namespaces."""
        namespaces = sorted({pod.namespace for pod in pods})
        self._budgets |= await read_each(
            (each for each in namespaces if each not in self._budgets),
            lambda each: self.client.list(DISRUPTION_BUDGETS, namespace=each),
        )
        return [budget for each in namespaces for budget in self._budgets[each]]

    async def bound_volumes(self) -> list[BoundVolume]:
        """Those that only some nodes can reach."""
        if self._volumes is None:
            self._volumes = await self.client.list(BOUND_VOLUMES, complete=True)
        return self._volumes

    async def may(self, permission: Permission) -> bool:
        return not await refused_verbs(self.client, permission, self.account)
