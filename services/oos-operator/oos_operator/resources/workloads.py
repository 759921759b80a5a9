"""The pods and volume attachments of one node, as far as they matter to a failover."""

from dataclasses import dataclass
from datetime import datetime

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Metadata, Wire, key_of
from nodekeeper_common.nodes.placement import Toleration
from oos_operator.resources.out_of_service import TAINT

_JOB_LABEL = "nodekeeper.io/node"


@dataclass(frozen=True)
class Pod:
    key: str
    created: datetime | None = None
    moves: bool = True
    """Whether the out-of-service taint would remove it from the node."""
    runs_action: bool = False
    """Whether it belongs to the Job that node-refresh runs on the node."""
    claims: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Workloads:
    pods: tuple[Pod, ...] = ()
    volumes: tuple[str, ...] = ()
    """The node's VolumeAttachments. They are not read while it has an application to move."""

    @property
    def applications(self) -> list[Pod]:
        """The pods that a failover would let start on another node."""
        return [pod for pod in self.pods if pod.moves and not pod.runs_action]

    @property
    def has_stranded_volumes(self) -> bool:
        """Whether more volumes are attached than its pods use, so a pod elsewhere needs one."""
        return len(self.volumes) > len({claim for pod in self.pods for claim in pod.claims})


class _Toleration(Toleration):
    toleration_seconds: int | None = None


class _Claim(Wire):
    claim_name: str = ""


class _Volume(Wire):
    name: str = ""
    persistent_volume_claim: _Claim | None = None
    ephemeral: _Claim | None = None


class _PodSpec(Wire):
    tolerations: tuple[_Toleration, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class _PodStatus(Wire):
    phase: str = ""


class _Pod(Wire):
    metadata: Metadata
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()


def _unless_finished(pod: _Pod) -> Pod | None:
    metadata = pod.metadata
    if pod.status.phase in {"Succeeded", "Failed"} and not metadata.deletion_timestamp:
        return None
    claims = (
        volume.persistent_volume_claim.claim_name
        if volume.persistent_volume_claim
        else f"{metadata.name}-{volume.name}"
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim or volume.ephemeral
    )
    return Pod(
        key=key_of(metadata.namespace, metadata.name),
        created=metadata.creation_timestamp,
        moves=_moves(pod),
        runs_action=_JOB_LABEL in metadata.labels,
        claims=frozenset(key_of(metadata.namespace, claim) for claim in claims),
    )


def _moves(pod: _Pod) -> bool:
    metadata, owner = pod.metadata, pod.metadata.controller
    static = "kubernetes.io/config.mirror" in metadata.annotations
    if static or (owner and owner.kind == "DaemonSet"):
        return False
    # Whatever it tolerates, a terminating pod blocks a StatefulSet from creating its successor.
    if metadata.deletion_timestamp:
        return True
    limits = {each.toleration_seconds for each in pod.spec.tolerations if each.tolerates(TAINT)}
    return limits != {None}


class _AttachmentSpec(Wire):
    node_name: str = ""


class _Attachment(Wire):
    metadata: Metadata
    spec: _AttachmentSpec = _AttachmentSpec()


PODS = resources.PODS.decoded(_Pod, _unless_finished)


def attachments_of(node: str) -> resources.Resource[str | None]:
    """Filters as it decodes, because the API server can't select attachments by node."""
    return resources.VOLUME_ATTACHMENTS.decoded(
        _Attachment, lambda each: each.metadata.name if each.spec.node_name == node else None
    )
