"""DaemonSets, and which nodes each is meant for."""

from collections.abc import Callable, Mapping

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.placement import Affinity, AffinityTerm, Toleration
from nodekeeper_common.nodes.provisions import Provisions
from nodekeeper_common.nodes.taints import Taint


class DaemonSet(ApiObject, frozen=True, kw_only=True):
    """A DaemonSet without its status, so that a pod's progress on one node wakes no other node."""

    labels: Mapping[str, str] = {}
    deleting: bool = False
    node_name: str = ""
    node_selector: Mapping[str, str] = {}
    affinity: tuple[AffinityTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    provides: Provisions = Provisions()

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    def kept_away_by(self, taint: Taint) -> bool:
        return taint.effect != "PreferNoSchedule" and not self.tolerates(taint)

    def is_meant_for(self, node: Node, is_temporary: Callable[[str], bool]) -> bool:
        """Whether it would run on this node once the temporary taints are gone.

        Every new node has such a taint, and would otherwise need no DaemonSet.
        """
        return (
            self.node_name in {"", node.name}
            and self.node_selector.items() <= node.labels.items()
            and (not self.affinity or any(term.matches(node) for term in self.affinity))
            and not any(
                self.kept_away_by(taint) for taint in node.taints if not is_temporary(taint.key)
            )
        )


class _PodSpec(Wire):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()


class _Template(Wire):
    spec: _PodSpec
    metadata: Metadata = Metadata()


class _Spec(Wire):
    template: _Template


class _DaemonSet(Wire):
    metadata: Metadata
    spec: _Spec


def _from_wire(daemon_set: _DaemonSet) -> DaemonSet:
    metadata, pod = daemon_set.metadata, daemon_set.spec.template.spec
    return DaemonSet(
        **metadata.identity(),
        labels=metadata.labels,
        deleting=metadata.deletion_timestamp is not None,
        node_name=pod.node_name,
        node_selector=pod.node_selector,
        affinity=pod.affinity.terms,
        tolerations=pod.tolerations,
        provides=Provisions.of(metadata, daemon_set.spec.template.metadata),
    )


DAEMON_SETS = resources.DAEMON_SETS.decoded(_DaemonSet, _from_wire)
