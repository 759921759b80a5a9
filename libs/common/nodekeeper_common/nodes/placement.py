"""Kubernetes' rules for which nodes a pod may run on."""

from msgspec import field

from nodekeeper_common.api.labels import Requirement
from nodekeeper_common.api.objects import Wire
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.taints import Taint


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.key not in {"", taint.key} or self.effect not in {"", taint.effect}:
            return False
        if self.operator in {"", "Equal"}:
            return self.value == taint.value
        # Exists, and the Gt and Lt of Kubernetes 1.35, mean what they do in a selector.
        test = Requirement(taint.key, self.operator, (self.value,))
        return test.matches({taint.key: taint.value})


class AffinityTerm(Wire):
    """One of the alternatives of a required node affinity."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, node: Node) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)  # An empty term matches no node.
            and all(each.matches(node.labels) for each in self.match_expressions)
            and all(each.matches({"metadata.name": node.name}) for each in self.match_fields)
        )


class NodeTerms(Wire):
    node_selector_terms: tuple[AffinityTerm, ...] = ()


class _NodeAffinity(Wire):
    required: NodeTerms = field(
        default=NodeTerms(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Wire):
    node_affinity: _NodeAffinity = _NodeAffinity()

    @property
    def terms(self) -> tuple[AffinityTerm, ...]:
        return self.node_affinity.required.node_selector_terms
