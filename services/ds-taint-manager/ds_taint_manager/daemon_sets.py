"""The DaemonSet record, and Kubernetes' rules for where its pods may run."""

from collections.abc import Mapping

from msgspec import field

from nodekeeper_common import resources
from nodekeeper_common.labels import Requirement
from nodekeeper_common.nodes import Node
from nodekeeper_common.records import Metadata, Record, Wire
from nodekeeper_common.taints import Taint, is_temporary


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


class Term(Wire):
    """One of the alternatives of a required node affinity."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, node: Node) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)  # An empty term matches no node.
            and all(each.matches(node.labels) for each in self.match_expressions)
            and all(each.matches({"metadata.name": node.name}) for each in self.match_fields)
        )


class DaemonSet(Record, frozen=True, kw_only=True):
    """Without its status, so that a pod's progress on one node wakes no other."""

    labels: Mapping[str, str] = {}
    deleting: bool = False
    node_name: str = ""
    node_selector: Mapping[str, str] = {}
    affinity: tuple[Term, ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    def kept_away_by(self, taint: Taint) -> bool:
        return taint.effect != "PreferNoSchedule" and not self.tolerates(taint)

    def is_meant_for(self, node: Node, startup_key: str) -> bool:
        """Temporary taints don't count: every new node has one, and would then need nothing."""
        return (
            self.node_name in {"", node.name}
            and self.node_selector.items() <= node.labels.items()
            and (not self.affinity or any(term.matches(node) for term in self.affinity))
            and not any(
                self.kept_away_by(taint)
                for taint in node.taints
                if not is_temporary(taint.key, startup_key)
            )
        )


class _Required(Wire):
    node_selector_terms: tuple[Term, ...] = ()


class _NodeAffinity(Wire):
    required: _Required = field(
        default=_Required(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Wire):
    node_affinity: _NodeAffinity = _NodeAffinity()

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.node_affinity.required.node_selector_terms


class _PodSpec(Wire):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()


class _Template(Wire):
    spec: _PodSpec


class _Spec(Wire):
    template: _Template


class _DaemonSet(Wire):
    metadata: Metadata
    spec: _Spec


def _record(daemon_set: _DaemonSet) -> DaemonSet:
    metadata, pod = daemon_set.metadata, daemon_set.spec.template.spec
    return DaemonSet(
        **metadata.identity(),
        labels=metadata.labels,
        deleting=metadata.deletion_timestamp is not None,
        node_name=pod.node_name,
        node_selector=pod.node_selector,
        affinity=pod.affinity.terms,
        tolerations=pod.tolerations,
    )


DAEMON_SETS = resources.DAEMON_SETS.decoded(_DaemonSet, _record)
