"""The rules between pods: affinity, anti-affinity in both directions, and hard topology spread."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from node_refresh.cluster.pods import Pod
from node_refresh.cluster.scheduling import Labels, Peers, Spread, Term
from node_refresh.simulation.fit import CORDON_TAINT, untolerated, why_not_selected
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.runtime.store import Store

_CORDON = (Taint(key=CORDON_TAINT, effect="NoSchedule"),)


@dataclass
class PodCounts:
    """How many pods of each kind that a rule names are on each node."""

    nodes: Store[Node]
    peers: dict[Peers, Counter[str]] = field(default_factory=dict)
    repelling: dict[str | None, dict[Term, Counter[str]]] = field(default_factory=dict)
    """Where the pods with each term of anti-affinity are, by the one namespace that it is about."""
    namespaces: Mapping[str, Labels] = field(default_factory=dict)
    _domains: dict[Hashable, tuple[set[str], Counter[str]]] = field(default_factory=dict)

    def note_repelling(self, pod: Pod) -> None:
        for term in () if pod.terminating else pod.constraints.anti_affinity:
            terms = self.repelling.setdefault(term.peers.namespace, {})
            terms.setdefault(term, Counter())[pod.node] += 1

    def domains(self, pod: Pod, spread: Spread) -> tuple[set[str], Counter[str]]:
        """The nodes that count for a spread, and how many of them each domain has."""
        rules, keys = (
            pod.constraints.needs.rules,
            frozenset(each.term.key for each in pod.constraints.spreads),
        )
        asked = (
            spread.term.key,
            keys,
            spread.honours_affinity and (rules.selector, rules.affinity),
            spread.honours_taints and rules.tolerations,
        )
        if asked not in self._domains:
            nodes = [
                node
                for node in self.nodes
                if keys <= node.labels.keys()
                and not (spread.honours_affinity and why_not_selected(rules, node))
                and not (spread.honours_taints and untolerated(rules, node.taints))
            ]
            sizes = Counter(node.labels[spread.term.key] for node in nodes)
            self._domains[asked] = {node.name for node in nodes}, sizes
        return self._domains[asked]


@dataclass(eq=False)
class _DomainCounts:
    """How many of certain pods each domain has."""

    key: str
    counts: Callable[[Pod], bool]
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
    wants: list[_DomainCounts]
    avoids: list[_DomainCounts]
    repelled: list[_DomainCounts]
    spreads: list[tuple[Spread, _DomainCounts]]
    joins: list[_DomainCounts] = field(default_factory=list)


class InterPodRules:
    """Keeps count while `pods` are placed. `vacated` has the pods that stay on drained nodes."""

    def __init__(
        self, pods: Sequence[Pod], counts: PodCounts, vacated: Mapping[str, Sequence[Pod]]
    ) -> None:
        self._counts, self._vacated = counts, vacated
        self._domains: dict[Hashable, _DomainCounts] = {}
        repelling = defaultdict[str | None, set[Term]](set)
        for term in (term for pod in pods for term in pod.constraints.anti_affinity):
            repelling[term.peers.namespace].add(term)
        self._rules = {pod.uid: self._rules_of(pod, repelling) for pod in pods}
        for pod in pods:
            self._rules[pod.uid].joins = [it for it in self._domains.values() if it.counts(pod)]

    def reset(self) -> None:
        for domains in self._domains.values():
            domains.now = dict(domains.before)

    def place(self, pod: Pod, node: Node) -> None:
        for domains in self._rules[pod.uid].joins:
            domains.add(node)

    def why_refused(self, pod: Pod, node: Node) -> str | None:
        rules = self._rules[pod.uid]
        for domains in rules.avoids:
            if domains.at(node):
                return f"its anti-affinity by {domains.key}"
        for domains in rules.repelled:
            if domains.at(node):
                return f"another pod's anti-affinity by {domains.key}"
        for domains in rules.wants:
            # The first of a group that wants its own company may go anywhere.
            first = domains in rules.joins and not any(each.now for each in rules.wants)
            if (here := domains.at(node)) is None or not (here or first):
                return f"its pod affinity by {domains.key}"
        for spread, domains in rules.spreads:
            here, itself = domains.at(node), domains in rules.joins
            if here is None or here + itself - domains.least(spread.min_domains) > spread.max_skew:
                return f"its topology spread by {domains.key}"
        return None

    def _rules_of(self, pod: Pod, moving: Mapping[str | None, Iterable[Term]]) -> _Rules:
        counts = self._counts
        repelled = {
            term: None
            for namespace in (pod.namespace, None)
            for term in (*counts.repelling.get(namespace, ()), *moving.get(namespace, ()))
            if term.peers.include(pod.namespace, pod.labels, counts.namespaces)
        }
        return _Rules(
            wants=list(map(self._peers, pod.constraints.affinity)),
            avoids=list(map(self._peers, pod.constraints.anti_affinity)),
            repelled=list(map(self._holders, repelled)),
            spreads=[(spread, self._spread(pod, spread)) for spread in pod.constraints.spreads],
        )

    def _among(self, peers: Peers) -> Callable[[Pod], bool]:
        return lambda pod: peers.include(pod.namespace, pod.labels, self._counts.namespaces)

    def _peers(self, term: Term) -> _DomainCounts:
        domains = _DomainCounts(term.key, self._among(term.peers))
        return self._filled(term, domains, self._counts.peers[term.peers])

    def _holders(self, term: Term) -> _DomainCounts:
        domains = _DomainCounts(term.key, lambda pod: term in pod.constraints.anti_affinity)
        found = self._counts.repelling.get(term.peers.namespace, {}).get(term, Counter())
        return self._filled(("holders", term), domains, found)

    def _spread(self, pod: Pod, spread: Spread) -> _DomainCounts:
        key, counts = spread.term.key, self._counts
        nodes, sizes = counts.domains(pod, spread)
        # A drained node stays a domain, and an empty one, unless its cordon is honoured.
        honoured = spread.honours_taints and untolerated(pod.constraints.needs.rules, _CORDON)
        out = {name for name in self._vacated if honoured and name in nodes}
        lost = Counter(it.labels[key] for it in filter(None, map(counts.nodes.get, out)))
        domains = _DomainCounts(
            key,
            self._among(spread.term.peers),
            admits=lambda name: name in nodes and name not in out,
            domains=len(sizes) - sum(sizes[domain] == count for domain, count in lost.items()),
        )
        return self._filled((spread, id(nodes)), domains, counts.peers[spread.term.peers])

    def _filled(
        self, key: Hashable, domains: _DomainCounts, by_node: Mapping[str, int]
    ) -> _DomainCounts:
        if key not in self._domains:
            staying = {name: sum(map(domains.counts, pods)) for name, pods in self._vacated.items()}
            for name, pods in {**by_node, **staying}.items():
                if pods and (node := self._counts.nodes.get(name)):
                    domains.add(node, pods)
            domains.before, self._domains[key] = dict(domains.now), domains
        return self._domains[key]
