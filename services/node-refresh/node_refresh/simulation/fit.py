"""Whether one pod fits on one node, leaving its affinity to other pods aside."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from node_refresh.cluster.pods import Pod
from node_refresh.cluster.scheduling import Needs, NodeRules, Port, Terms
from node_refresh.cluster.scheduling_decoder import amount
from nodekeeper_common.api.labels import Requirement
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.placement import AffinityTerm
from nodekeeper_common.nodes.taints import Taint

CORDON_TAINT = "node.kubernetes.io/unschedulable"

_HOSTNAME = "kubernetes.io/hostname"


@dataclass(slots=True, eq=False)
class NodeInfo:
    """A node, and what its pods have left free."""

    node: Node
    free: dict[str, int]
    yielding: dict[str, int]
    """What its placeholders have taken."""
    ports: tuple[Port, ...]
    cpu: int
    memory: int

    @classmethod
    def empty(cls, node: Node) -> "NodeInfo":
        free = {name: amount(quantity) for name, quantity in node.allocatable}
        return cls(node, free, {}, (), free.get("cpu") or 1, free.get("memory") or 1)

    def copy(self) -> "NodeInfo":
        free, yielding = dict(self.free), dict(self.yielding)
        return NodeInfo(self.node, free, yielding, self.ports, self.cpu, self.memory)

    def take(self, pod: Pod) -> None:
        self.ports += pod.constraints.needs.ports
        for name, wanted in pod.constraints.needs.requests:
            self.free[name] = self.free.get(name, 0) - wanted
            if pod.constraints.placeholder:
                self.yielding[name] = self.yielding.get(name, 0) + wanted

    def lack(self, needs: Needs) -> str | None:
        for name, wanted in needs.requests:
            short = wanted - self.free.get(name, 0)
            if short > 0 and not (needs.displaces and short <= self.yielding.get(name, 0)):
                return "too many pods" if name == "pods" else f"not enough {name}"
        for port in needs.ports:
            if any(_clash(port, taken) for taken in self.ports):
                return f"host port {port.number} is taken"
        return None

    def left_after(self, cpu: int, memory: int) -> float:
        """How much the scheduler likes it for a pod of this size: empty, and evenly so."""
        one = (self.free.get("cpu", 0) - cpu) / self.cpu
        other = (self.free.get("memory", 0) - memory) / self.memory
        return (one + other - abs(one - other)) / 2


def _clash(one: Port, other: Port) -> bool:
    same = (one.number, one.protocol) == (other.number, other.protocol)
    return same and (one.address == other.address or "" in {one.address, other.address})


def why_barred(rules: NodeRules, node: Node) -> str | None:
    """Why no amount of room would do."""
    if why := why_not_selected(rules, node):
        return why
    if not all(_matches(terms, node) for terms in rules.volumes):
        return "out of reach of its volume"
    # This taint outlasts an uncordon by a moment, which is just when the next node is chosen.
    taints = (it for it in node.taints if node.cordoned or it.key != CORDON_TAINT)
    if taint := untolerated(rules, taints):
        return f"the taint {taint}"
    return None


def why_not_selected(rules: NodeRules, node: Node) -> str | None:
    for key, value in rules.selector:
        if node.labels.get(key) != value:
            return f"no label {key}={value}"
    return None if _matches(rules.affinity, node) else "outside its node affinity"


def untolerated(rules: NodeRules, taints: Iterable[Taint]) -> Taint | None:
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(
            each.tolerates(taint) for each in rules.tolerations
        ):
            return taint
    return None


def _matches(terms: Terms, node: Node) -> bool:
    return not terms or any(term.matches(node) for term in terms)


def why_pinned(rules: NodeRules, node: Node, everyone: Iterable[Node]) -> str | None:
    """What ties a pod to this node by name, so that no node that could be added would help."""
    names = {node.name, node.labels.get(_HOSTNAME)}

    def naming(term: AffinityTerm) -> Iterator[bool]:
        for each in (*term.match_fields, *term.match_expressions):
            if each.operator == "In" and names.issuperset(each.values):
                # Storage drivers have labels of their own, but a pool may be named like a node.
                yield each.key in {_HOSTNAME, "metadata.name"} or not any(
                    each.matches(other.labels) for other in everyone if other.name != node.name
                )

    selector = tuple(Requirement(key, "In", (value,)) for key, value in rules.selector)
    for what, terms in (
        *(("its volume", each) for each in rules.volumes),
        ("its node selector", (AffinityTerm(selector),)),
        ("its node affinity", rules.affinity),
    ):
        if terms and all(any(naming(term)) for term in terms):
            return f"{what} ties it to this node"
    return None
