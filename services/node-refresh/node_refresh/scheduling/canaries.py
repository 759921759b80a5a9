"""Keeps the cycle's list of canaries in step with its turns."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from node_refresh.checks import canary, daemons
from node_refresh.resources.pods import Pod
from node_refresh.resources.progress import Result
from node_refresh.resources.refresh import CanaryNode, Claim, Refresh, Status
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.store import Store


def starting(refresh: Refresh, node: Node, pods: Sequence[Pod]) -> Status:
    """The status as this node is claimed. It replaces a canary whose turn came to nothing."""
    if not (cycle := refresh.cycle):
        return refresh.status
    if canary.wants_more(refresh):
        new = CanaryNode(node.name, node.uid, tuple(daemons.ready_among(pods)))
        cycle = replace(cycle, canaries=(*canary.refreshed(refresh), new))
    elif canary.is_soaking(refresh):
        cycle = replace(cycle, soaked=True)
    return replace(refresh.status, cycle=cycle)


def following(
    status: Status, ended: Sequence[tuple[Claim, Result]], nodes: Store[Node], now: datetime
) -> Status:
    """The status once these turns have ended."""
    if not (status.cycle and status.cycle.canaries) or status.cycle.ended:
        return status
    succeeded = {claim.uid for claim, result in ended if result is Result.SUCCESS}
    stopped, kept = status.condition("Progressing").reason == canary.FAILED, []
    for each in status.cycle.canaries:
        node = nodes.get(each.name)
        node = node if node and node.uid == each.uid else None
        if each.uid in succeeded:
            kept.append(replace(each, refreshed=now, deleted=node is None))
        # Autoscalers remove a drained node soon. That is no failure, if it was well until then:
        # the next node takes its place.
        elif stopped or each.deleted or not each.refreshed or _stays(node):
            kept.append(each)
    return replace(status, cycle=replace(status.cycle, canaries=tuple(kept)))


def _stays(node: Node | None) -> bool:
    return node is not None and not (node.deleted or node.marked_for_removal)
