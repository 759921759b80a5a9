"""Only a node that is in service, and nobody else's business, is taken out of it."""

from collections.abc import Iterator

from node_refresh.checks.holds import NodeHold, Standing
from node_refresh.checks.view import View
from node_refresh.resources.progress import claimant_of
from node_refresh.resources.request import Request
from nodekeeper_common.nodes.node import Node

UNAVAILABLE = "NodesUnavailable"
WAY_OUT = "make it, and one more of its pool, available"


def check(request: Request, view: View) -> Iterator[NodeHold]:
    node = request.node
    if (claimant := claimant_of(node)) is not None:
        yield NodeHold(UNAVAILABLE, f"held by NodeRefresh {claimant}", WAY_OUT)
    elif node.cordoned or node.deleted:
        yield passed_over(node, "terminating" if node.deleted else "cordoned by someone else")
    elif why := node.why_unavailable(view.settings.taint_key):
        yield NodeHold(UNAVAILABLE, why, WAY_OUT)


def passed_over(node: Node, why: str) -> NodeHold:
    way_out = f"kubectl uncordon {node.name}" if node.cordoned else "wait for the next cycle"
    return NodeHold("NodePassedOver", why, way_out, standing=Standing.PASSED_OVER)
