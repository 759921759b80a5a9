"""The inputs of a decision, other than the Node itself."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime

from msgspec import Struct

from ds_taint_manager.resources.daemon_sets import DaemonSet
from ds_taint_manager.resources.gate_mark import GateMark
from ds_taint_manager.resources.pods import Pod
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.provisions import CsiNode


class View(Struct, frozen=True, kw_only=True):
    """The DaemonSets, pods and other facts that concern one node."""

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
    """When we first saw each timestamp that was in the future at that moment."""

    def start_of(self, stamp: datetime, now: datetime) -> datetime:
        """When a wait began.

        It is never later than when we first saw the timestamp, so a node whose clock is ahead can't
        prolong the wait.
        """
        return min(stamp, self.first_seen.get(stamp, now))


def note_stamps(
    node: Node, pods: Collection[Pod], known: Mapping[datetime, datetime], now: datetime
) -> dict[datetime, datetime]:
    """Return the next value of `View.first_seen`."""
    stamps = filter(None, _stamps(node, pods))
    return {each: known.get(each, now) for each in stamps if each > now or each in known}


def _stamps(node: Node, pods: Collection[Pod]) -> Iterator[datetime | None]:
    mark = GateMark.of(node)
    yield from (node.created, node.ready_changed, mark.closed_at, mark.rebooted_at)
    for pod in pods:
        yield from (pod.ready_since, pod.started)
