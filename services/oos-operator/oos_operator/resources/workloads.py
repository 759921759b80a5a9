"""What a node still holds that a failover would move."""

from dataclasses import dataclass

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Metadata, Wire, key_of
from nodekeeper_common.nodes.placement import Toleration
from oos_operator.resources.out_of_service import TAINT


@dataclass(frozen=True, kw_only=True)
class Workloads:
    pods: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    """Looked for only once no pod is left."""

    @property
    def empty(self) -> bool:
        return not (self.pods or self.volumes)


class _Toleration(Toleration):
    toleration_seconds: int | None = None


class _PodSpec(Wire):
    tolerations: tuple[_Toleration, ...] = ()


class _PodStatus(Wire):
    phase: str = ""


class _Pod(Wire):
    metadata: Metadata
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()


def _if_it_moves(pod: _Pod) -> str | None:
    metadata, owner = pod.metadata, pod.metadata.controller
    static = "kubernetes.io/config.mirror" in metadata.annotations
    if static or (owner and owner.kind == "DaemonSet"):
        return None
    # A pod that is being deleted keeps its name from its successor, whatever else is true of it.
    if not metadata.deletion_timestamp:
        stays = [each.toleration_seconds for each in pod.spec.tolerations if each.tolerates(TAINT)]
        if set(stays) == {None} or pod.status.phase in {"Succeeded", "Failed"}:
            return None
    return key_of(metadata.namespace, metadata.name)


class _AttachmentSpec(Wire):
    node_name: str = ""


class _Attachment(Wire):
    metadata: Metadata
    spec: _AttachmentSpec = _AttachmentSpec()


MOVING_PODS = resources.PODS.decoded(_Pod, _if_it_moves)


def attachments_of(node: str) -> resources.Resource[str | None]:
    """The API server can't select them by node."""
    return resources.VOLUME_ATTACHMENTS.decoded(
        _Attachment, lambda each: each.metadata.name if each.spec.node_name == node else None
    )
