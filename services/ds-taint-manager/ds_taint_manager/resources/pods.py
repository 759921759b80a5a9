"""The pods of DaemonSets. A large cluster has 75,000 of them, so only a few fields are decoded."""

from datetime import datetime
from sys import intern

import msgspec

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Condition, Wire
from nodekeeper_common.clock import parse_time
from nodekeeper_common.nodes.placement import Affinity

POD_SELECTOR = "controller-revision-hash,!statefulset.kubernetes.io/pod-name"
"""DaemonSets and StatefulSets both set the first label, so the second term excludes the latter."""


class Pod(ApiObject, frozen=True, kw_only=True):
    owner_uid: str
    node: str
    """Where it is bound, or else the node that the scheduler could not fit it on."""
    bound: bool = True
    created: datetime
    terminating: bool = False
    ready_since: datetime | None = None
    """When it became Ready, by the node's clock, or None while it is not Ready."""
    started: datetime | None = None
    """When its longest-running container started, by the node's clock."""
    trouble: str = ""
    """The kubelet's reason why it is not Ready, such as `CrashLoopBackOff`."""

    @property
    def serving_since(self) -> datetime | None:
        """Like `ready_since`, but containers can restart without the Ready condition changing."""
        return self.ready_since and max(self.ready_since, self.started or self.ready_since)


class _Owner(Wire):
    kind: str = ""
    uid: str = ""
    controller: bool | None = None


class _Metadata(Wire):
    name: str
    namespace: str
    uid: str
    resource_version: str
    creation_timestamp: datetime
    deletion_timestamp: datetime | None = None
    owner_references: tuple[_Owner, ...] = ()


class _Spec(Wire):
    node_name: str = ""
    affinity: msgspec.Raw = msgspec.Raw(b"{}")  # Decoded only for the few unschedulable pods.


class _Running(Wire):
    started_at: str | None = None


class _Waiting(Wire):
    reason: str = ""


class _State(Wire):
    running: _Running = _Running()
    waiting: _Waiting = _Waiting()


class _Container(Wire):
    state: _State = _State()


class _Status(Wire):
    reason: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Pod(Wire):
    metadata: _Metadata
    spec: _Spec
    status: _Status = _Status()


def _from_wire(pod: _Pod) -> Pod | None:
    metadata, status = pod.metadata, pod.status
    owner = None
    for each in metadata.owner_references:
        # The owner is the pod's controller. If it has none, any DaemonSet among its owners counts.
        if each.controller or (owner is None and each.kind == "DaemonSet"):
            owner = each
    if owner is None or owner.kind != "DaemonSet":
        return None
    if not (node := pod.spec.node_name or _refused_node(pod)):
        return None
    ready_since = None
    for condition in status.conditions:
        if condition.type == "Ready" and condition.status == "True":
            ready_since = parse_time(condition.last_transition_time) or metadata.creation_timestamp
    return Pod(
        name=metadata.name,
        namespace=intern(metadata.namespace),
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        owner_uid=intern(owner.uid),
        node=intern(node),
        bound=bool(pod.spec.node_name),
        created=metadata.creation_timestamp,
        terminating=metadata.deletion_timestamp is not None,
        ready_since=ready_since,
        started=_started(status) if ready_since else None,
        trouble="" if ready_since else _trouble(status),
    )


def _started(status: _Status) -> datetime | None:
    earliest = None
    for container in status.container_statuses:
        if (started := parse_time(container.state.running.started_at)) is None:
            return None
        if earliest is None or started < earliest:
            earliest = started
    return earliest


def _trouble(status: _Status) -> str:
    containers = (*status.init_container_statuses, *status.container_statuses)
    reasons = (status.reason, *(container.state.waiting.reason for container in containers))
    return next(filter(None, reasons), "")


def _refused_node(pod: _Pod) -> str | None:
    """The node that an unschedulable pod is meant for, which its node affinity names."""
    if not any((c.type, c.status) == ("PodScheduled", "False") for c in pod.status.conditions):
        return None
    terms = msgspec.json.decode(pod.spec.affinity, type=Affinity).terms
    return next((name for t in terms for field in t.match_fields for name in field.values), None)


PODS = resources.PODS.decoded(_Pod, _from_wire)
