"""The node's pods have somewhere to go."""

from collections.abc import Iterator

from node_refresh.checks.holds import Caution, NodeHold
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.request import Request
from node_refresh.resources.spec import RoomRule
from node_refresh.room.scout import Room
from node_refresh.room.tenants import Tenant
from nodekeeper_common.text import listing

REASON = "NoRoom"
_WAY_OUT = "make room for the pod on another node, or relax drain.requireRoom"
_KARPENTERS_LABELS = {"karpenter.sh/nodepool", "karpenter.sh/provisioner-name"}


def rule_for(request: Request) -> RoomRule:
    node = request.node
    # Karpenter makes room only once a pod is Pending.
    karpenters = (
        _KARPENTERS_LABELS & node.labels.keys() or "karpenter.sh/termination" in node.finalizers
    )
    return request.drain.require_room or ("None" if karpenters else "LastReplica")


async def gather(request: Request, view: View, reader: Reader) -> Room:
    if rule_for(request) == "None":
        return Room()
    return await reader.room_for(request.node, view, request.drain)


def judge(request: Request, room: Room, view: View) -> Iterator[NodeHold | Caution]:
    rule, holding = rule_for(request), []
    for pod, lacks in room.no_place:
        last = pod.workload in room.stranded
        if rule == "All" or (rule == "LastReplica" and last):
            holding.append(_describe(pod, lacks, last=last))
        else:
            yield Caution("PodWithoutPlace", _describe(pod, lacks, last=last))
    if holding:
        yield NodeHold(REASON, listing(holding, limit=3), _WAY_OUT)
    for pod, why in room.pinned:
        yield Caution("PodPinned", f"pod {pod.key} can run only here: {why}")
    for pod, why in room.unknown:
        yield Caution("RoomUnknown", f"whether pod {pod.key} has a place is unknown: {why}")


def _describe(pod: Tenant, lacks: str, *, last: bool) -> str:
    leaves = f", which would leave {pod.workload} with no ready pod" if last else ""
    return f"pod {pod.key} has no place{leaves}: {lacks}"
