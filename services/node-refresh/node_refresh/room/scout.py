"""Reads as much of the cluster as a verdict on room needs, and keeps counts in place of pods.

Where there is room, that is the pods of a few nodes, however large the cluster.
"""

import re
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from node_refresh.resources.pods import on_node
from node_refresh.resources.volumes import CLAIMED_VOLUMES
from node_refresh.room.decoding import NAMESPACE_LABELS, TENANTS, VOLUME_REACH
from node_refresh.room.fit import Site, why_barred, why_pinned
from node_refresh.room.neighbours import Census, Neighbours
from node_refresh.room.simulation import Refusals, Simulation
from node_refresh.room.tenants import Needs, Peers, Tenant, Terms
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.labels import WORD_PATTERN
from nodekeeper_common.concurrency import for_each, read_each
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

_FIRST_LOOK = 24
# Past this many nodes, one list of all pods costs less than one for each.
_MANY = 200


@dataclass
class Room:
    """What a drain would do to a node's pods. Each is given with the reason, in words."""

    no_place: list[tuple[Tenant, str]] = field(default_factory=list)
    stranded: set[str] = field(default_factory=set)
    """The workloads that would be left with no ready pod and no place."""
    pinned: list[tuple[Tenant, str]] = field(default_factory=list)
    unknown: list[tuple[Tenant, str]] = field(default_factory=list)


@dataclass
class _Search:
    """For the nodes on which one pod would fit, were it the only one to move."""

    rest: Iterator[Node]
    found: list[str] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)


class Scout:
    """For one round of checks: nothing is read twice, but the pods of the node that is judged."""

    def __init__(
        self,
        client: Client,
        nodes: Iterable[Node],
        closed: Mapping[str, str],
        draining: Mapping[str, Collection[str]],
    ) -> None:
        """`closed` says why nodes take no pods. `draining` has the UIDs that are leaving others."""
        self._client, self._closed, self._draining = client, closed, draining
        self._nodes = {node.name: node for node in sorted(nodes, key=lambda it: it.name in closed)}
        self._census = Census(self._nodes)
        self._sites: dict[str, Site] = {}
        self._kept: dict[str, list[Tenant]] = {}
        self._searches: dict[Needs, _Search] = {}
        self._volumes: dict[tuple[str, str], Terms | None] = {}
        self._ready_on: dict[str, dict[str, set[str]]] = {}
        self._under_way: dict[str, list[Tenant]] | None = None

    async def read_ahead(self, nodes: Iterable[str]) -> None:
        """For a forecast, which judges many nodes."""
        await self._read_all_sites(keep=set(nodes))

    async def room_for(self, node: Node, leaving: Collection[str]) -> Room:
        """Places the pods with these UIDs, after those of the drains under way."""
        room, here = Room(), self._kept.get(node.name) or await self._pods_on(node.name)
        moving = [pod for pod in here if pod.uid in leaving and pod.workload and not pod.deleted]
        pods = []
        for pod in await self._with_volumes(sorted(moving, key=lambda pod: pod.key)):
            if why := why_pinned(pod.needs.rules, node, self._nodes.values()):
                room.pinned.append((pod, why))
            elif pod.unknown:
                room.unknown.append((pod, pod.unknown))
            else:
                pods.append(pod)
        if not pods:
            return room
        ahead, vacated = await self._others(but=node.name)
        vacated[node.name] = [pod for pod in here if pod.uid not in leaving and not pod.deleted]
        refused = await self._place(node, pods, [*ahead, *(it for it, _ in room.unknown)], vacated)
        room.no_place = [
            (pod, self._lacking(pod, node, refused[pod.uid])) for pod in pods if pod.uid in refused
        ]
        placed = {pod.workload for pod in pods if pod.uid not in refused}
        for pod, _ in room.no_place:
            if pod.workload not in placed and not await self._is_ready_outside(pod, vacated):
                room.stranded.add(pod.workload)
        return room

    async def _others(self, *, but: str) -> tuple[list[Tenant], dict[str, list[Tenant]]]:
        """The pods that want room already, and those that stay on the nodes being drained."""
        if self._under_way is None:
            # In the order in which a pod moves, so that it is counted twice rather than never.
            self._under_way = await read_each(self._draining, self._pods_on)
            self._under_way[""] = await self._pods_on("")
        ahead = [pod for pod in self._under_way[""] if not (pod.stuck or pod.deleted)]
        vacated = {}
        for name, leaving in self._draining.items():
            if name != but:
                pods = self._under_way[name]
                ahead += (pod for pod in pods if pod.uid in leaving and pod.workload)
                vacated[name] = [pod for pod in pods if pod.uid not in leaving and not pod.deleted]
        return await self._with_volumes(ahead), vacated

    async def _place(
        self,
        node: Node,
        pods: Sequence[Tenant],
        ahead: Sequence[Tenant],
        vacated: Mapping[str, Sequence[Tenant]],
    ) -> dict[str, Refusals]:
        """Tries a few nodes, and more for the pods that find no place, until there are no more."""
        everyone, names = (*ahead, *pods), dict.fromkeys(islice(self._nodes, _FIRST_LOOK))
        await self._read_sites([*names, node.name])
        while True:
            await self._count_peers(everyone)
            sites = [self._sites[it] for it in names if it != node.name and it not in self._closed]
            simulation = Simulation(pods, ahead, sites, Neighbours(everyone, self._census, vacated))
            if not (left := simulation.some_without_place()):
                return {}
            if not (more := await self._more_for(left, names)):
                refused = simulation.without_place()
                if not (more := await self._more_for([p for p in pods if p.uid in refused], names)):
                    return refused
            names |= more

    async def _more_for(self, pods: Sequence[Tenant], tried: Collection[str]) -> dict[str, None]:
        """Nodes that could take one of these. Empty only if there are no more in the cluster."""
        most = 2 * len(tried) + 1
        found = [await self._search(needs, most) for needs in dict.fromkeys(p.needs for p in pods)]
        return {name: None for each in found for name in each if name not in tried}

    async def _search(self, needs: Needs, most: int) -> list[str]:
        search = self._searches.setdefault(needs, _Search(iter(self._nodes.values())))
        step = most
        while len(search.found) < most and (batch := list(islice(search.rest, step))):
            await self._read_sites(it.name for it in batch if not self._why_never(needs, it))
            for node in batch:
                if why := self._why_not_alone(needs, node):
                    search.refused[why] += 1
                else:
                    search.found.append(node.name)
            step *= 2
        return search.found[:most]

    def _why_never(self, needs: Needs, node: Node) -> str | None:
        return self._closed.get(node.name) or why_barred(needs.rules, node)

    def _why_not_alone(self, needs: Needs, node: Node) -> str | None:
        return self._why_never(needs, node) or self._sites[node.name].lack(needs)

    def _lacking(self, pod: Tenant, node: Node, refusals: Refusals) -> str:
        """As the scheduler puts it: each reason, and on how many nodes."""
        search = self._searches[pod.needs]
        reasons = search.refused + Counter(refusals[it] for it in search.found if it != node.name)
        reasons -= Counter([self._why_not_alone(pod.needs, self._nodes[node.name]) or ""])
        counted = (f"{why} ({n} node{'s' * (n > 1)})" for why, n in reasons.most_common())
        return listing(counted, limit=4) or "there is no other node"

    async def _is_ready_outside(self, pod: Tenant, vacated: Collection[str]) -> bool:
        if pod.namespace not in self._ready_on:
            found = defaultdict[str, set[str]](set)
            async for each in self._stream(pod.namespace):
                # One node is judged at a time, so of two at least one is another.
                if each.ready and not each.deleted and len(found[each.workload]) < 2:
                    node = self._nodes.get(each.node)
                    if node and node.ready and node.name not in self._draining:
                        found[each.workload].add(node.name)
            self._ready_on[pod.namespace] = found
        return any(name not in vacated for name in self._ready_on[pod.namespace][pod.workload])

    async def _read_sites(self, names: Iterable[str]) -> None:
        async def read(name: str) -> None:
            site = Site.empty(self._nodes[name])
            for pod in await self._pods_on(name):
                site.take(pod)
                self._census.note_repelling(pod)
            self._sites[name] = site

        if len(unread := [name for name in names if name not in self._sites]) > _MANY:
            await self._read_all_sites()
        else:
            await for_each(unread, read)

    async def _read_all_sites(self, keep: Collection[str] = ()) -> None:
        sites = {
            name: Site.empty(it) for name, it in self._nodes.items() if name not in self._sites
        }
        async for pod in self._stream():
            if site := sites.get(pod.node):
                site.take(pod)
                self._census.note_repelling(pod)
            if pod.node in keep:
                self._kept.setdefault(pod.node, []).append(pod)
        self._sites |= sites

    async def _count_peers(self, pods: Sequence[Tenant]) -> None:
        census = self._census
        wanted = {term.peers for pod in pods for term in pod.terms}
        about = (*wanted, *(term.peers for term in census.repelling.get(None, ())))
        if not census.namespaces and any(scope.selector for it in about for scope in it.scopes):
            census.namespaces |= await self._client.list(NAMESPACE_LABELS)
        for peers in wanted - census.peers.keys():
            found = census.peers[peers] = Counter()
            async for pod in self._stream(peers.namespace, _narrowing(peers)):
                found[pod.node] += not pod.deleted and peers.include(pod, census.namespaces)

    async def _with_volumes(self, pods: Sequence[Tenant]) -> list[Tenant]:
        async def reach(claim: tuple[str, str]) -> Terms | None:
            name = await self._client.find(CLAIMED_VOLUMES, claim[1], namespace=claim[0])
            return await self._client.find(VOLUME_REACH, name) if name else None

        def bound(pod: Tenant) -> Tenant:
            found = {name: self._volumes[pod.namespace, name] for name in pod.volume_claims}
            if lost := listing(name for name, terms in found.items() if terms is None):
                return replace(pod, unknown=f"its claim {lost} has no volume")
            rules = replace(pod.needs.rules, volumes=tuple(filter(None, found.values())))
            return replace(pod, needs=replace(pod.needs, rules=rules))

        claims = ((pod.namespace, name) for pod in pods for name in pod.volume_claims)
        self._volumes |= await read_each((it for it in claims if it not in self._volumes), reach)
        return [bound(pod) if pod.volume_claims else pod for pod in pods]

    async def _pods_on(self, node: str) -> list[Tenant]:
        return await self._client.list(TENANTS, fields=on_node(node), cached=True, complete=True)

    async def _stream(
        self, namespace: str | None = None, labels: str = ""
    ) -> AsyncIterator[Tenant]:
        # The API server's cache answers in one piece, which only a narrow question can afford.
        query = {"labelSelector": labels, "resourceVersion": "0"} if labels else {}
        async for page in self._client.pages(TENANTS.path(namespace), query):
            for pod in filter(None, map(TENANTS.decode, page.items or ())):
                yield pod


def _narrowing(peers: Peers) -> str:
    """The part of a selector that spares most of the reading. Old pods can hold invalid values."""
    return ",".join(
        f"{each.key} in ({','.join(each.values)})"
        for each in peers.selector
        if each.operator == "In" and all(re.fullmatch(WORD_PATTERN, it) for it in each.values)
    )
