"""What belongs to a node and must come back with it: DaemonSets, and the control plane's pods."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from node_refresh.cluster.pods import Pod
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Metadata, Wire, key_of
from nodekeeper_common.nodes.provisions import Provisions

STATIC = "static:"
"""A daemon's name is its DaemonSet's `namespace/name`, or this and its static pod's."""


@dataclass(frozen=True)
class DaemonSet:
    provides: Provisions
    min_ready_seconds: int = 0


def is_control_plane_pod(pod: Pod) -> bool:
    return pod.mirror and pod.name.startswith(("etcd-", "kube-apiserver-"))


def daemon_of(pod: Pod) -> str | None:
    if is_control_plane_pod(pod):
        return STATIC + pod.key
    owner = pod.workload
    return key_of(owner.namespace, owner.name) if owner and pod.is_of("DaemonSet") else None


def describe(daemon: str) -> str:
    name = daemon.removeprefix(STATIC)
    return f"DaemonSet {name}" if name == daemon else f"the static pod {name}"


def ready_daemons(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    """The ready pods of each daemon. A DaemonSet that surges can have two on one node."""
    found = defaultdict[str, list[Pod]](list)
    for pod in pods:
        if pod.serving and (daemon := daemon_of(pod)):
            found[daemon].append(pod)
    return dict(sorted(found.items()))


class _Template(Wire):
    metadata: Metadata = Metadata()


class _Spec(Wire):
    template: _Template
    min_ready_seconds: int = 0


class _DaemonSet(Wire):
    metadata: Metadata
    spec: _Spec


def _from_wire(it: _DaemonSet) -> DaemonSet | None:
    if it.metadata.deletion_timestamp:
        return None
    provides = Provisions.of(it.metadata, it.spec.template.metadata)
    return DaemonSet(provides, it.spec.min_ready_seconds)


DAEMON_SETS = resources.DAEMON_SETS.decoded(_DaemonSet, _from_wire)
