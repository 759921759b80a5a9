"""Only a node that is in service, and nobody else's business, is taken out of it."""

from collections.abc import Iterator

from msgspec.structs import replace

from node_refresh.checks.holds import NodeHold, Standing
from node_refresh.checks.view import View
from node_refresh.resources.maintenance import maker_named
from node_refresh.resources.progress import claimant_of
from node_refresh.resources.request import Request
from nodekeeper_common.nodes.node import Node

UNAVAILABLE = "NodesUnavailable"
WAY_OUT = "make it, and one more of its pool, available"


def check(request: Request, view: View) -> Iterator[NodeHold]:
    node = request.node
    if failure := view.written_off.get(node.name):
        yield passed_over(node, f"failed: {failure}")
    elif (claimant := claimant_of(node)) is not None:
        yield NodeHold(UNAVAILABLE, f"held by {maker_named(claimant)}", WAY_OUT)
    elif node.cordoned or node.deleted:
        yield passed_over(node, "terminating" if node.deleted else "cordoned by someone else")
    elif why := why_unfit_for_a_turn(node, view, sick=request.remedy.sick):
        yield NodeHold(UNAVAILABLE, why, WAY_OUT)


def why_unfit_for_a_turn(node: Node, view: View, *, sick: bool) -> str | None:
    """Leaving its cordon aside. A sick node need not be Ready, nor ever have been."""
    key = view.settings.taint_key
    if sick:
        others = tuple(taint for taint in node.taints if taint.key != key)
        node = replace(node, ready_status="True", taints=others)
    return replace(node, cordoned=False).why_unavailable(key)


def passed_over(node: Node, why: str) -> NodeHold:
    way_out = f"kubectl uncordon {node.name}" if node.cordoned else "wait for the next cycle"
    return NodeHold("NodePassedOver", why, way_out, standing=Standing.PASSED_OVER)
