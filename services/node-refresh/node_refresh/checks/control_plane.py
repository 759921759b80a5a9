"""One control-plane or etcd node at a time, and only while all the others are Ready.

Their pods are static, so no disruption budget guards the quorum.
"""

from collections.abc import Iterator

from node_refresh.checks.budget import rebooted_by_kured
from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.request import Request
from nodekeeper_common.text import with_reasons


def check(request: Request, view: View) -> Iterator[NodeHold]:
    if not request.node.is_control_plane:
        return
    away = {}
    for other in view.pools.control_plane:
        if other.name in view.claimants:
            away[other.name] = "being refreshed"
        elif not other.ready:
            away[other.name] = "not Ready"
        elif other.deleted or rebooted_by_kured(other):
            away[other.name] = "terminating" if other.deleted else "being rebooted by kured"
    away.pop(request.node.name, None)
    if away:
        message = f"another control-plane or etcd node is away: {with_reasons(away)}"
        yield NodeHold("ControlPlaneBusy", message, "wait for that node, or repair it")
