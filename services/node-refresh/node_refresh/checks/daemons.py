"""The DaemonSets that were ready on a node are ready there again, with all that they provide."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from node_refresh.resources.pods import Pod
from nodekeeper_common.api import resources
from nodekeeper_common.api.client import Client
from nodekeeper_common.api.objects import Metadata, Wire, key_of
from nodekeeper_common.concurrency import read_each
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.provisions import CSI_NODES, CsiNode, Provisions


@dataclass(frozen=True)
class Facts:
    ready: Mapping[str, str]
    """As `ready_among` gives them."""
    daemon_sets: Mapping[str, Provisions]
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

    async def read(key: str) -> Provisions | None:
        namespace, _, name = key.partition("/")
        return await client.find(_DAEMON_SETS, name, namespace=namespace)

    found = await read_each(expected, read)
    existing = {key: it for key, it in found.items() if it}
    has_drivers = any(each.csi_drivers for each in existing.values())
    csi_node = await client.find(CSI_NODES, node.name) if has_drivers else None
    return Facts(ready_among(pods), existing, node, csi_node)


def missing(facts: Facts, earlier_boot: Mapping[str, str]) -> Iterator[str]:
    """What is still to come, such as "DaemonSet a/b to be ready".

    A reboot can leave a pod's Ready behind. `earlier_boot` has the runs that are known to be old,
    so no clock is asked.
    """
    for key, provides in facts.daemon_sets.items():
        if key not in facts.ready:
            yield f"DaemonSet {key} to be ready"
        elif set(facts.ready[key].split()) <= set(earlier_boot.get(key, "").split()):
            yield f"DaemonSet {key} to be ready in this boot"
        elif provides.problem:
            yield f"DaemonSet {key} to have its annotation corrected ({provides.problem})"
        else:
            for each in provides.missing_on(facts.node, facts.csi_node):
                yield f"DaemonSet {key} to provide {each}"


class _Template(Wire):
    metadata: Metadata = Metadata()


class _Spec(Wire):
    template: _Template


class _DaemonSet(Wire):
    metadata: Metadata
    spec: _Spec


def _provisions(it: _DaemonSet) -> Provisions | None:
    deleting = it.metadata.deletion_timestamp
    return None if deleting else Provisions.of(it.metadata, it.spec.template.metadata)


_DAEMON_SETS = resources.DAEMON_SETS.decoded(_DaemonSet, _provisions)
