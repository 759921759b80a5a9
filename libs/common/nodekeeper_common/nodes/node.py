"""The cached form of a Node, and the one definition of an unavailable node."""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from sys import intern

from msgspec import Struct, field
from msgspec.structs import replace

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.clock import parse_time
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.taints import Taint
from nodekeeper_common.runtime.finalizers import Finalizable

# Only these annotations are kept. Others can be large, and their changes don't concern us.
KEPT_ANNOTATIONS = (
    "nodekeeper.io/",
    "nodetaintpreserver.example.com/",
    "weave.works/kured-",
    "karpenter.sh/do-not-disrupt",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-repair",
)
# The etcd-only servers of k3s and RKE2 have only the last of these labels.
_CONTROL_PLANE_LABELS = (
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
)
_REMOVAL_TAINTS = (
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
)


class NodeCondition(Struct, frozen=True, gc=False):
    """A condition without its heartbeat and message, whose changes don't concern us."""

    type: str
    status: str
    since: datetime | None = None


class Versions(Wire):
    kernel_version: str = ""
    os_image: str = ""
    kubelet_version: str = ""
    container_runtime_version: str = ""


class Node(Finalizable, frozen=True, kw_only=True):
    created: datetime
    deleted: datetime | None = None
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    provider_id: str = ""
    boot_id: str = ""
    system_uuid: str = ""
    ready_status: str | None = None
    """`True`, `False` or `Unknown`; None while the node has no Ready condition."""
    ready_changed: datetime | None = None
    allocatable: tuple[tuple[str, str], ...] = ()
    conditions: tuple[NodeCondition, ...] = ()
    """This and `versions` are filled in only by `DETAILED_NODES`."""
    versions: Versions = Versions()

    @property
    def ready(self) -> bool:
        return self.ready_status == "True"

    @property
    def status_since(self) -> datetime:
        """Since when `ready_status` has had its value."""
        return self.ready_changed or self.created

    @property
    def zone(self) -> str:
        return self.labels.get("topology.kubernetes.io/zone", "")

    @property
    def is_control_plane(self) -> bool:
        """Whether it runs the control plane, or a member of etcd."""
        return any(label in self.labels for label in _CONTROL_PLANE_LABELS)

    @property
    def marked_for_removal(self) -> bool:
        """Whether an autoscaler has tainted the node in order to remove it."""
        return any(map(self.has_taint, _REMOVAL_TAINTS))

    @property
    def restored(self) -> bool:
        """Whether taint-preserver is done with this UID. The original controller wrote `1`."""
        return self.annotations.get(marks.RESTORED_ANNOTATION) in {self.uid, "1"}

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.taints)

    def why_unavailable(self, startup_key: str) -> str | None:
        """Why the node can't be counted on to take pods, or None if it can."""
        if self.deleted:
            return "terminating"
        if self.has_taint(marks.OUT_OF_SERVICE_TAINT):
            return "out of service"
        if not self.ready:
            return "not Ready"
        if self.cordoned:
            return "cordoned"
        if self.has_taint(startup_key):
            return "behind the startup taint"
        if self.marked_for_removal:
            return "marked for removal by an autoscaler"
        return None


class _Spec(Wire):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    provider_id: str = field(default="", name="providerID")


class _Info(Versions):
    boot_id: str = field(default="", name="bootID")
    system_uuid: str = field(default="", name="systemUUID")


class _Condition(Wire):
    type: str = ""
    status: str = "Unknown"
    # This stays text, because a node's clock can report any date, and the year 0 would make the
    # whole Node unreadable.
    last_transition_time: str | None = None


class _Status(Wire):
    conditions: tuple[_Condition, ...] = ()
    node_info: _Info = _Info()
    allocatable: dict[str, str] = {}


class _Node(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


@lru_cache(maxsize=256)
def _shared(amounts: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """Nodes of one size share one copy."""
    return tuple((intern(name), intern(amount)) for name, amount in amounts)


def _from_wire(node: _Node) -> Node:
    metadata = node.metadata
    ready = next((each for each in node.status.conditions if each.type == "Ready"), None)
    if metadata.creation_timestamp is None:
        raise ValueError("it has no creationTimestamp")
    return Node(
        **metadata.identity(),
        created=metadata.creation_timestamp,
        deleted=metadata.deletion_timestamp,
        # Nodes share most label keys and values; interning stores each once.
        labels={intern(key): intern(value) for key, value in metadata.labels.items()},
        annotations={
            intern(key): value
            for key, value in metadata.annotations.items()
            if key.startswith(KEPT_ANNOTATIONS)
        },
        finalizers=tuple(map(intern, metadata.finalizers)),
        taints=node.spec.taints,
        cordoned=node.spec.unschedulable,
        provider_id=node.spec.provider_id,
        boot_id=node.status.node_info.boot_id,
        system_uuid=node.status.node_info.system_uuid,
        ready_status=intern(ready.status) if ready else None,
        ready_changed=parse_time(ready.last_transition_time) if ready else None,
        allocatable=_shared(tuple(node.status.allocatable.items())),
    )


@lru_cache(maxsize=256)
def _shared_versions(*versions: str) -> Versions:
    return Versions(*versions)


@lru_cache(maxsize=256)
def _shared_condition(condition: _Condition) -> NodeCondition:
    since = parse_time(condition.last_transition_time)
    return NodeCondition(intern(condition.type), intern(condition.status), since)


def _with_details(node: _Node) -> Node:
    info = node.status.node_info
    return replace(
        _from_wire(node),
        conditions=tuple(map(_shared_condition, node.status.conditions)),
        versions=_shared_versions(*(getattr(info, each) for each in Versions.__struct_fields__)),
    )


NODES = resources.NODES.decoded(_Node, _from_wire)
DETAILED_NODES = resources.NODES.decoded(_Node, _with_details)
