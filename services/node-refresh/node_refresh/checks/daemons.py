"""The DaemonSets that were ready on a node are ready there again, with all that they provide."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from node_refresh.resources.pods import Pod
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Metadata, Wire, key_of
from nodekeeper_common.clock import end_of_wait
from nodekeeper_common.concurrency import read_each
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.provisions import CSI_NODES, CsiNode, Provisions

# With no readiness probe, a container that crashes as it starts is Ready for a moment each time.
_LEAST_READY_SECONDS = 5


@dataclass(frozen=True)
class DaemonSet:
    provides: Provisions
    min_ready_seconds: int = 0


@dataclass(frozen=True)
class Facts:
    ready: Mapping[str, str]
    """As `ready_among` gives them."""
    daemon_sets: Mapping[str, DaemonSet]
    """Those that are expected and still exist."""
    node: Node
    csi_node: CsiNode | None = None


def ready_among(pods: Iterable[Pod]) -> dict[str, str]:
    """The runs of each DaemonSet's ready pods, by its `namespace/name`. A surge makes two."""
    runs = defaultdict[str, list[str]](list)
    for pod in pods:
        if pod.owner and pod.is_of("DaemonSet") and pod.ready and not pod.terminating:
            runs[key_of(pod.namespace, pod.owner.name)].append(pod.run)
    return {key: " ".join(sorted(runs[key])) for key in sorted(runs)}


async def gather(client: Client, node: Node, pods: Iterable[Pod], expected: Iterable[str]) -> Facts:
    """`pods` are those of the node."""

    async def read(key: str) -> DaemonSet | None:
        namespace, _, name = key.partition("/")
        return await client.find(_DAEMON_SETS, name, namespace=namespace)

    found = await read_each(expected, read)
    existing = {key: it for key, it in found.items() if it}
    has_drivers = any(each.provides.csi_drivers for each in existing.values())
    csi_node = await client.find(CSI_NODES, node.name) if has_drivers else None
    return Facts(ready_among(pods), existing, node, csi_node)


def missing(facts: Facts, earlier_boot: Mapping[str, str]) -> Iterator[str]:
    """What is still to come, such as "DaemonSet a/b to be ready".

    A reboot can leave a pod's Ready behind. `earlier_boot` has the runs that are known to be old,
    so no clock is asked.
    """
    for key, daemon_set in facts.daemon_sets.items():
        provides = daemon_set.provides
        if key not in facts.ready:
            yield f"DaemonSet {key} to be ready"
        elif set(facts.ready[key].split()) <= set(earlier_boot.get(key, "").split()):
            yield f"DaemonSet {key} to be ready in this boot"
        elif provides.problem:
            yield f"DaemonSet {key} to have its annotation corrected ({provides.problem})"
        else:
            for each in provides.missing_on(facts.node, facts.csi_node):
                yield f"DaemonSet {key} to provide {each}"


def unsteady(
    facts: Facts, pods: Iterable[Pod], before: Mapping[str, str], now: datetime
) -> Iterator[tuple[str, datetime]]:
    """Those that have started anew and are ready, each with when it has been so for long enough."""
    for pod in pods:
        for key in ready_among([pod]).keys() & facts.daemon_sets.keys():
            if pod.ready_changed and pod.run not in before.get(key, "").split():
                seconds = max(facts.daemon_sets[key].min_ready_seconds, _LEAST_READY_SECONDS)
                if now < (until := end_of_wait(pod.ready_changed, timedelta(seconds=seconds), now)):
                    yield key, until


class _Template(Wire):
    metadata: Metadata = Metadata()


class _Spec(Wire):
    template: _Template
    min_ready_seconds: int = 0


class _DaemonSet(Wire):
    metadata: Metadata
    spec: _Spec


def _from_wire(it: _DaemonSet) -> DaemonSet | None:
    provides = Provisions.of(it.metadata, it.spec.template.metadata)
    return (
        None if it.metadata.deletion_timestamp else DaemonSet(provides, it.spec.min_ready_seconds)
    )


_DAEMON_SETS = resources.DAEMON_SETS.decoded(_DaemonSet, _from_wire)
