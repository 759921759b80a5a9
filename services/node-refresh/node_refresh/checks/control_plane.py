"""One control-plane or etcd node goes at a time, and only while all the others are well.

Their pods are static, so no disruption budget guards the quorum.
"""

from collections.abc import Iterator

from node_refresh.api.maintenance_status import Step
from node_refresh.blockers import Blocker
from node_refresh.checks.budget import why_down
from node_refresh.checks.view import Request, View
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import with_reasons

_STILL_UP = {Step.ADMITTED, Step.DRAINING, Step.DETACHING}


def check(request: Request, view: View) -> Iterator[Blocker]:
    """An urgent hold cordons the node all the same. It is not reported as drained meanwhile."""
    if not request.is_urgent_hold:
        yield from filter(None, [blocker(request.node, view, drains_count=True)])


def blocker(node: Node, view: View, *, drains_count: bool) -> Blocker | None:
    """Without `drains_count`, two nodes that are both being drained don't wait for each other."""
    others = [
        it for it in view.caches.control_plane if node.is_control_plane and it.name != node.name
    ]
    away = {it.name: why for it in others if (why := why_down(it, view))}
    work = [
        it for it in view.caches.admitted if it.node_name != node.name and it.status.control_plane
    ]
    for other in (it for it in others if it.cordoned and it.name not in away):
        if all(it.node_name != other.name for it in work):
            away[other.name] = "cordoned by someone else"
    for it in work if node.is_control_plane else ():
        if drains_count or it.step not in _STILL_UP or it.status.hold_time or it.status.runs:
            away[it.node_name] = f"taken by {it.mark_name}"
    if not away:
        return None
    message = f"another control-plane or etcd node is away: {with_reasons(away)}"
    way_out = "wait for that node, repair it or uncordon it"
    return Blocker("ControlPlaneBusy", message, way_out, degraded=not work)
