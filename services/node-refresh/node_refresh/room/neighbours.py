"""The rules between pods: affinity, anti-affinity in both directions, and hard topology spread."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from node_refresh.room.fit import untolerated, why_not_selected
from node_refresh.room.tenants import Labels, Peers, Spread, Tenant, Term
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint

_CORDON = (Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule"),)


@dataclass
class Census:
    """What has been read of other pods, as counts by node."""

    nodes: Mapping[str, Node]
    peers: dict[Peers, Counter[str]] = field(default_factory=dict)
    repelling: dict[str | None, dict[Term, Counter[str]]] = field(default_factory=dict)
    """Where the pods with each term of anti-affinity are, by the one namespace that it is about."""
    namespaces: dict[str, Labels] = field(default_factory=dict)
    _domains: dict[Hashable, tuple[set[str], Counter[str]]] = field(default_factory=dict)

    def note_repelling(self, pod: Tenant) -> None:
        for term in () if pod.deleted else pod.anti_affinity:
            terms = self.repelling.setdefault(term.peers.namespace, {})
            terms.setdefault(term, Counter())[pod.node] += 1

    def domains(self, pod: Tenant, spread: Spread) -> tuple[set[str], Counter[str]]:
        """The nodes that count for a spread, and how many of them each domain has."""
        rules, keys = pod.needs.rules, frozenset(each.term.key for each in pod.spreads)
        asked = (
            spread.term.key,
            keys,
            spread.honours_affinity and (rules.selector, rules.affinity),
            spread.honours_taints and rules.tolerations,
        )
        if asked not in self._domains:
            nodes = [
                node
                for node in self.nodes.values()
                if keys <= node.labels.keys()
                and not (spread.honours_affinity and why_not_selected(rules, node))
                and not (spread.honours_taints and untolerated(rules, node.taints))
            ]
            sizes = Counter(node.labels[spread.term.key] for node in nodes)
            self._domains[asked] = {node.name for node in nodes}, sizes
        return self._domains[asked]


@dataclass(eq=False)
class _Tally:
    """How many of certain pods each domain has."""

    key: str
    counts: Callable[[Tenant], bool]
    admits: Callable[[str], bool] = lambda _: True
    domains: int = 0
    before: dict[str, int] = field(default_factory=dict)
    now: dict[str, int] = field(default_factory=dict)

    def add(self, node: Node, pods: int = 1) -> None:
        if (domain := node.labels.get(self.key)) is not None and self.admits(node.name):
            self.now[domain] = self.now.get(domain, 0) + pods

    def at(self, node: Node) -> int | None:
        """None if the node is in no domain."""
        domain = node.labels.get(self.key)
        return None if domain is None else self.now.get(domain, 0)

    def least(self, min_domains: int) -> int:
        if self.domains < min_domains or len(self.now) < self.domains:
            return 0
        return min(self.now.values())


@dataclass
class _Rules:
    wants: list[_Tally]
    avoids: list[_Tally]
    repelled: list[_Tally]
    spreads: list[tuple[Spread, _Tally]]
    joins: list[_Tally] = field(default_factory=list)


class Neighbours:
    """Keeps count while `pods` are placed. `vacated` has the pods that stay on drained nodes."""

    def __init__(
        self, pods: Sequence[Tenant], census: Census, vacated: Mapping[str, Sequence[Tenant]]
    ) -> None:
        self._census, self._vacated = census, vacated
        self._tallies: dict[Hashable, _Tally] = {}
        repelling = defaultdict[str | None, set[Term]](set)
        for term in (term for pod in pods for term in pod.anti_affinity):
            repelling[term.peers.namespace].add(term)
        self._rules = {pod.uid: self._rules_of(pod, repelling) for pod in pods}
        for pod in pods:
            self._rules[pod.uid].joins = [it for it in self._tallies.values() if it.counts(pod)]

    def reset(self) -> None:
        for tally in self._tallies.values():
            tally.now = dict(tally.before)

    def place(self, pod: Tenant, node: Node) -> None:
        for tally in self._rules[pod.uid].joins:
            tally.add(node)

    def objection(self, pod: Tenant, node: Node) -> str | None:
        rules = self._rules[pod.uid]
        for tally in rules.avoids:
            if tally.at(node):
                return f"its anti-affinity by {tally.key}"
        for tally in rules.repelled:
            if tally.at(node):
                return f"another pod's anti-affinity by {tally.key}"
        for tally in rules.wants:
            # The first of a group that wants its own company may go anywhere.
            first = tally in rules.joins and not any(each.now for each in rules.wants)
            if (here := tally.at(node)) is None or not (here or first):
                return f"its pod affinity by {tally.key}"
        for spread, tally in rules.spreads:
            here, itself = tally.at(node), tally in rules.joins
            if here is None or here + itself - tally.least(spread.min_domains) > spread.max_skew:
                return f"its topology spread by {tally.key}"
        return None

    def _rules_of(self, pod: Tenant, moving: Mapping[str | None, Iterable[Term]]) -> _Rules:
        census = self._census
        repelled = {
            term: None
            for namespace in (pod.namespace, None)
            for term in (*census.repelling.get(namespace, ()), *moving.get(namespace, ()))
            if term.peers.include(pod, census.namespaces)
        }
        return _Rules(
            wants=list(map(self._peers, pod.affinity)),
            avoids=list(map(self._peers, pod.anti_affinity)),
            repelled=list(map(self._holders, repelled)),
            spreads=[(spread, self._spread(pod, spread)) for spread in pod.spreads],
        )

    def _among(self, peers: Peers) -> Callable[[Tenant], bool]:
        return lambda pod: peers.include(pod, self._census.namespaces)

    def _peers(self, term: Term) -> _Tally:
        tally = _Tally(term.key, self._among(term.peers))
        return self._filled(term, tally, self._census.peers[term.peers])

    def _holders(self, term: Term) -> _Tally:
        tally = _Tally(term.key, lambda pod: term in pod.anti_affinity)
        found = self._census.repelling.get(term.peers.namespace, {}).get(term, Counter())
        return self._filled(("holders", term), tally, found)

    def _spread(self, pod: Tenant, spread: Spread) -> _Tally:
        key, census = spread.term.key, self._census
        nodes, sizes = census.domains(pod, spread)
        # A drained node stays a domain, and an empty one, unless its cordon is honoured.
        honoured = spread.honours_taints and untolerated(pod.needs.rules, _CORDON)
        out = {name for name in self._vacated if honoured and name in nodes}
        lost = Counter(census.nodes[name].labels[key] for name in out)
        tally = _Tally(
            key,
            self._among(spread.term.peers),
            admits=lambda name: name in nodes and name not in out,
            domains=len(sizes) - sum(sizes[domain] == count for domain, count in lost.items()),
        )
        return self._filled((spread, id(nodes)), tally, census.peers[spread.term.peers])

    def _filled(self, key: Hashable, tally: _Tally, by_node: Mapping[str, int]) -> _Tally:
        if key not in self._tallies:
            staying = {name: sum(map(tally.counts, pods)) for name, pods in self._vacated.items()}
            for name, pods in {**by_node, **staying}.items():
                if pods and (node := self._census.nodes.get(name)):
                    tally.add(node, pods)
            tally.before, self._tallies[key] = dict(tally.now), tally
        return self._tallies[key]
