"""Works out which of a node's pods the scheduler could place elsewhere.

Where there is room, it looks at only a few nodes, however large the cluster is.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from node_refresh.cluster.caches import Caches
from node_refresh.cluster.pods import Pod, Workload
from node_refresh.cluster.scheduling import Labels, Needs, Terms
from node_refresh.cluster.scheduling_decoder import USES_DRA, amount
from node_refresh.simulation.fit import NodeInfo, why_barred, why_pinned
from node_refresh.simulation.inter_pod import InterPodRules, PodCounts
from node_refresh.simulation.placement import Placement, Refusals
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

_FIRST_LOOK = 24

Volumes = Mapping[tuple[str, str], Terms | None]
"""For a claim's namespace and name, the nodes that reach its volume. None if it has no volume."""


@dataclass
class Room:
    """What a drain would do to a node's pods. Each pod comes with the reason, in words."""

    no_place: list[tuple[Pod, str]] = field(default_factory=list)
    stranded: set[Workload | None] = field(default_factory=set)
    """The workloads that would be left with no ready pod and no place."""
    pinned: list[tuple[Pod, str]] = field(default_factory=list)
    unknown: list[tuple[Pod, str]] = field(default_factory=list)


@dataclass
class _Search:
    """A search for the nodes on which one pod would fit, if it were the only one to move."""

    rest: Iterator[Node]
    found: list[str] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)


class Simulator:
    """It remembers its sums, so use one for a single round of checks."""

    def __init__(
        self,
        caches: Caches,
        why_closed: Callable[[Node], str | None],
        draining: Mapping[str, Sequence[Pod]],
    ) -> None:
        """`why_closed` says why a node takes no pods. `draining` has the pods that are leaving."""
        self._caches, self._why_closed, self._draining = caches, why_closed, draining
        self._nodes = list(caches.nodes)
        self._counts = PodCounts(caches.nodes)
        self._infos: dict[str, NodeInfo] = {}
        self._searches: dict[Needs, _Search] = {}
        for pod in caches.pods_with_anti_affinity:
            if pod.node and not pod.finished:
                self._counts.note_repelling(pod)

    def ahead_of(self, node: Node) -> list[Pod]:
        """The pods that want room already: those not yet scheduled, and those of other drains."""
        ahead = [pod for pod in self._caches.pods_on[""] if pod.running and not pod.unschedulable]
        for name, leaving in self._draining.items():
            ahead += (pod for pod in leaving if pod.workload and name != node.name)
        return ahead

    def needs_namespaces(self, pods: Sequence[Pod]) -> bool:
        terms = [term for pod in pods for term in pod.constraints.terms]
        terms += self._counts.repelling.get(None, ())
        return any(scope.selector for term in terms for scope in term.peers.scopes)

    def room_for(
        self,
        node: Node,
        leaving: Sequence[Pod],
        volumes: Volumes,
        namespaces: Mapping[str, Labels],
        dra: Collection[str] = (),
    ) -> Room:
        """`dra` has the extended resources that DRA backs."""
        self._counts.namespaces = namespaces
        room, pods = Room(), []
        dra = [name for name in dra if self._is_left_to_dra(name, node)]
        moving = (_bound(it, volumes) for it in leaving if it.workload and it.running)
        for pod in (_without_devices(it, dra) for it in moving):
            if why := why_pinned(pod.constraints.needs.rules, node, self._nodes):
                room.pinned.append((pod, why))
            elif pod.constraints.unknown:
                room.unknown.append((pod, pod.constraints.unknown))
            else:
                pods.append(pod)
        if not pods:
            return room
        ahead = [_bound(pod, volumes) for pod in self.ahead_of(node)]
        ahead += (pod for pod, _ in room.unknown)
        vacated = {
            name: [it for it in self._caches.pods_on[name] if it.running and it.uid not in uids]
            for name, going in {**self._draining, node.name: leaving}.items()
            for uids in [{pod.uid for pod in going}]
        }
        refused = self._place(node, pods, ahead, vacated)
        room.no_place = [
            (pod, self._lacking(pod, node, refused[pod.uid])) for pod in pods if pod.uid in refused
        ]
        placed = {pod.workload for pod in pods if pod.uid not in refused}
        for pod, _ in room.no_place:
            if pod.workload not in placed and not self._is_ready_outside(pod, vacated):
                room.stranded.add(pod.workload)
        return room

    def _is_left_to_dra(self, resource: str, drained: Node) -> bool:
        """The scheduler asks DRA only on a node where no device plugin offers the resource."""
        others = (it for it in self._nodes if it.name != drained.name and not self._why_closed(it))
        return any(not amount(dict(it.allocatable).get(resource, "0")) for it in others)

    def _place(
        self,
        node: Node,
        pods: Sequence[Pod],
        ahead: Sequence[Pod],
        vacated: Mapping[str, Sequence[Pod]],
    ) -> dict[str, Refusals]:
        """Tries a few nodes, and more for the pods that find no place, until there are no more."""
        everyone = (*ahead, *pods)
        self._count_peers(everyone)
        usable = (it.name for it in self._nodes if not self._why_closed(it))
        names = dict.fromkeys(islice(usable, _FIRST_LOOK))
        while True:
            nodes = filter(None, map(self._caches.nodes.get, names))
            infos = [self._info(it) for it in nodes if it.name != node.name]
            placement = Placement(
                pods, ahead, infos, InterPodRules(everyone, self._counts, vacated)
            )
            if not (left := placement.some_without_place()):
                return {}
            if not (more := self._more_for(left, names)):
                refused = placement.without_place()
                if not (more := self._more_for([it for it in pods if it.uid in refused], names)):
                    return refused
            names |= more

    def _more_for(self, pods: Sequence[Pod], tried: Collection[str]) -> dict[str, None]:
        """Nodes that could take one of these. Empty only if there are no more in the cluster."""
        kinds, most = dict.fromkeys(pod.constraints.needs for pod in pods), 2 * len(tried) + 1
        return {name: None for it in kinds for name in self._search(it, most) if name not in tried}

    def _search(self, needs: Needs, most: int) -> list[str]:
        search = self._searches.setdefault(needs, _Search(iter(self._nodes)))
        while len(search.found) < most and (node := next(search.rest, None)):
            if why := self._why_not_alone(needs, node):
                search.refused[why] += 1
            else:
                search.found.append(node.name)
        return search.found[:most]

    def _why_not_alone(self, needs: Needs, node: Node) -> str | None:
        never = self._why_closed(node) or why_barred(needs.rules, node)
        return never or self._info(node).lack(needs)

    def _lacking(self, pod: Pod, node: Node, refusals: Refusals) -> str:
        """As the scheduler puts it: each reason, and on how many nodes."""
        needs = pod.constraints.needs
        search = self._searches[needs]
        reasons = search.refused + Counter(refusals[it] for it in search.found if it in refusals)
        reasons -= Counter([self._why_not_alone(needs, node) or ""])
        counted = (f"{why} ({n} node{'s' * (n > 1)})" for why, n in reasons.most_common())
        return listing(counted, limit=4) or "there is no other node"

    def _is_ready_outside(self, pod: Pod, vacated: Collection[str]) -> bool:
        siblings = self._caches.pods_of[pod.workload] if pod.workload else ()
        nodes = (self._caches.nodes.get(it.node) for it in siblings if it.serving)
        return any(node and node.ready and node.name not in vacated for node in nodes)

    def _info(self, node: Node) -> NodeInfo:
        if node.name not in self._infos:
            info = self._infos[node.name] = NodeInfo.empty(node)
            for pod in self._caches.pods_on[node.name]:
                if not pod.finished:
                    info.take(pod)
        return self._infos[node.name]

    def _count_peers(self, pods: Sequence[Pod]) -> None:
        counts = self._counts
        wanted = {term.peers for pod in pods for term in pod.constraints.terms}
        for peers in wanted - counts.peers.keys():
            namespace = peers.namespace
            counts.peers[peers] = Counter(
                pod.node
                for pod in self._caches.pods
                if (namespace is None or pod.namespace == namespace)
                and pod.running
                and peers.include(pod.namespace, pod.labels, counts.namespaces)
            )


def _without_devices(pod: Pod, dra: Collection[str]) -> Pod:
    """We can't say where DRA has a device free, but the pod still takes room for all else."""
    needs = pod.constraints.needs
    requests = tuple(it for it in needs.requests if it[0] not in dra)
    if requests == needs.requests:
        return pod
    unknown, needs = pod.constraints.unknown or USES_DRA, replace(needs, requests=requests)
    return replace(pod, constraints=replace(pod.constraints, needs=needs, unknown=unknown))


def _bound(pod: Pod, volumes: Volumes) -> Pod:
    """The pod with its volumes' node affinity among its constraints."""
    if not pod.volume_claims:
        return pod
    constraints = pod.constraints
    found = {name: volumes.get((pod.namespace, name)) for name in pod.volume_claims}
    if lost := listing(name for name, terms in found.items() if terms is None):
        constraints = replace(constraints, unknown=f"its claim {lost} has no volume")
    else:
        rules = replace(constraints.needs.rules, volumes=tuple(filter(None, found.values())))
        constraints = replace(constraints, needs=replace(constraints.needs, rules=rules))
    return replace(pod, constraints=constraints)
