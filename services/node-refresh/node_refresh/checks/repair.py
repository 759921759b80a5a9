"""An unhealthy node is repaired, unless that is vetoed or too many nodes are unhealthy."""

from collections.abc import Iterator

from node_refresh.blockers import Blocker
from node_refresh.checks.view import Request, View

_VETO = "karpenter.sh/do-not-repair"


def check(request: Request, view: View) -> Iterator[Blocker]:
    node, owner = request.node, request.owner
    if not (
        owner and (when := owner.spec.when) and node.name in (pool := view.pool(owner)).unhealthy
    ):
        return
    if node.annotations.get(_VETO, "false").lower() != "false":
        way_out = f"kubectl annotate node {node.name} {_VETO}-"
        yield Blocker(
            "DoNotRepair", f"it is unhealthy, and annotated {_VETO}", way_out, degraded=True
        )
    count, size = len(pool.unhealthy), len(pool.members)
    if when.too_many_unhealthy(count, size):
        message = f"{count} of {size} nodes are unhealthy, which is over maxSick ({when.max_sick})"
        way_out = "check the detector, or raise when.maxSick"
        yield Blocker("TooManySick", message, way_out, degraded=True)
