"""The DaemonSets and static pods that a node had are ready again, with all they provide."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from node_refresh.checks.reader import Reader
from node_refresh.cluster.daemons import DAEMON_SETS, STATIC, DaemonSet, describe, ready_daemons
from node_refresh.cluster.pods import Pod
from nodekeeper_common.clock import end_of_wait
from nodekeeper_common.concurrency import read_each
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.provisions import CSI_NODES, CsiNode, Provisions

# With no readiness probe, a container that crashes as it starts is Ready for a moment each time.
_LEAST_READY_SECONDS = 5
_UNREAD = DaemonSet(Provisions())

Instances = Mapping[str, Sequence[str]]
"""For each daemon, the values of `Pod.instance` that were seen before the work."""


@dataclass(frozen=True)
class Facts:
    daemon_sets: Mapping[str, DaemonSet | None] = field(default_factory=dict)
    """None for a DaemonSet that has been deleted, and so is not awaited."""
    csi_node: CsiNode | None = None


async def gather(node: Node, names: Iterable[str], reader: Reader) -> Facts:
    async def read(key: str) -> DaemonSet | None:
        namespace, _, name = key.partition("/")
        return await reader.find(DAEMON_SETS, name, namespace)

    found = await read_each((it for it in names if not it.startswith(STATIC)), read)
    has_drivers = any(it and it.provides.csi_drivers for it in found.values())
    return Facts(found, await reader.client.find(CSI_NODES, node.name) if has_drivers else None)


def missing(
    node: Node, pods: Iterable[Pod], names: Iterable[str], facts: Facts, old_boot: Instances
) -> Iterator[tuple[str, str]]:
    """Each daemon that is not back, with what is awaited, such as "DaemonSet a/b to be ready".

    A reboot can leave a pod's Ready status behind. `old_boot` names the pods that are known to be
    from before it, so no clock is needed to tell.
    """
    ready = ready_daemons(pods)
    for name in names:
        if not (daemon := facts.daemon_sets.get(name, _UNREAD)):
            continue
        what, provides = describe(name), daemon.provides
        if name not in ready:
            yield name, f"{what} to be ready"
        elif all(pod.instance in old_boot.get(name, ()) for pod in ready[name]):
            yield name, f"{what} to be ready in this boot"
        elif provides.problem:
            yield name, f"{what} to have its annotation corrected ({provides.problem})"
        else:
            lacking = provides.missing_on(node, facts.csi_node)
            yield from ((name, f"{what} to provide {each}") for each in lacking)


def unsteady(
    pods: Iterable[Pod], names: Iterable[str], facts: Facts, before: Instances, now: datetime
) -> Iterator[tuple[str, datetime]]:
    """Each daemon that has only just become ready, and when it has been so for long enough."""
    ready = ready_daemons(pods)
    for name in names:
        daemon = facts.daemon_sets.get(name, _UNREAD)
        for pod in ready.get(name, ()):
            if daemon and pod.ready_changed and pod.instance not in before.get(name, ()):
                wait = timedelta(seconds=max(daemon.min_ready_seconds, _LEAST_READY_SECONDS))
                if now < (until := end_of_wait(pod.ready_changed, wait, now)):
                    yield f"{describe(name)} to stay ready", until
