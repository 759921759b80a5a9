"""What a decision is given besides the Node."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime

from msgspec import Struct

from ds_taint_manager.resources.daemon_sets import DaemonSet
from ds_taint_manager.resources.gate_mark import GateMark
from ds_taint_manager.resources.pods import Pod
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.provisions import CsiNode


class View(Struct, frozen=True, kw_only=True):
    """What is known around one node."""

    daemon_sets: Collection[DaemonSet] = ()
    pods: Collection[Pod] = ()
    csi_node: CsiNode | None = None
    restricted_namespaces: Collection[str] = ()
    """The namespaces that enforce Pod Security's `baseline` or `restricted` level."""
    tainted_at: datetime | None = None
    """When the taint appeared, if the node was seen without it before."""
    stale: bool = False
    """Whether any of this is known to be out of date."""
    first_seen: Mapping[datetime, datetime] = {}
    """For each stamp that lay in the future when we first saw it, when that was."""

    def start_of(self, stamp: datetime, now: datetime) -> datetime:
        """Nothing began after we saw it, so a clock that runs ahead can't stall a wait."""
        return min(stamp, self.first_seen.get(stamp, now))


def note_stamps(
    node: Node, pods: Collection[Pod], known: Mapping[datetime, datetime], now: datetime
) -> dict[datetime, datetime]:
    """The next `first_seen`."""
    stamps = filter(None, _stamps(node, pods))
    return {each: known.get(each, now) for each in stamps if each > now or each in known}


def _stamps(node: Node, pods: Collection[Pod]) -> Iterator[datetime | None]:
    mark = GateMark.of(node)
    yield from (node.created, node.ready_changed, mark.closed_at, mark.rebooted_at)
    for pod in pods:
        yield from (pod.ready_since, pod.started)
