"""The volumes that are attached to a node, and those whose data is on it."""

from msgspec import Raw, Struct

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire, key_of
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.placement import NodeTerms


class Attachment(ApiObject, frozen=True, kw_only=True):
    node: str
    volume: str


class BoundVolume(Struct, frozen=True, gc=False):
    name: str
    claim: str
    reach: NodeTerms
    host_path: bool

    def is_local_to(self, node: Node) -> bool:
        """A driver for local disks names the node in a label of its own. A zone is no such name."""
        names = {node.name, node.labels.get("kubernetes.io/hostname", node.name)}
        return any(
            self.host_path
            or any(
                each.operator == "In" and names.issuperset(each.values)
                for each in (*term.match_expressions, *term.match_fields)
            )
            for term in self.reach.node_selector_terms
            if term.matches(node)
        )


class _Named(Wire):
    namespace: str = ""
    name: str = ""


class _Affinity(Wire):
    required: NodeTerms = NodeTerms()


class _Source(Wire):
    persistent_volume_name: str = ""


class _Spec(Wire):
    node_name: str = ""
    source: _Source = _Source()
    volume_name: str = ""
    claim_ref: _Named = _Named()
    node_affinity: _Affinity = _Affinity()
    local: Raw = Raw()
    host_path: Raw = Raw()


class _Status(Wire):
    phase: str = ""


class _Object(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _bound(volume: _Object) -> BoundVolume | None:
    spec = volume.spec
    if volume.status.phase != "Bound" or not spec.node_affinity.required.node_selector_terms:
        return None
    claim = key_of(spec.claim_ref.namespace, spec.claim_ref.name)
    on_host = bool(len(spec.local) or len(spec.host_path))
    return BoundVolume(volume.metadata.name, claim, spec.node_affinity.required, on_host)


def _attachment(attachment: _Object) -> Attachment:
    spec, identity = attachment.spec, attachment.metadata.identity()
    return Attachment(**identity, node=spec.node_name, volume=spec.source.persistent_volume_name)


ATTACHMENTS = resources.VOLUME_ATTACHMENTS.decoded(_Object, _attachment)
VOLUME_REACH = resources.VOLUMES.decoded(
    _Object, lambda it: it.spec.node_affinity.required.node_selector_terms
)
BOUND_VOLUMES = resources.VOLUMES.decoded(_Object, _bound)
CLAIMED_VOLUMES = resources.VOLUME_CLAIMS.decoded(_Object, lambda it: it.spec.volume_name)
