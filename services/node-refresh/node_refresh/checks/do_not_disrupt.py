"""A Node that is annotated `do-not-disrupt` waits until it no longer is."""

from collections.abc import Iterator

from node_refresh.api import exclusions
from node_refresh.blockers import Blocker
from node_refresh.checks.view import Request, View
from node_refresh.cluster.pods import do_not_disrupt
from nodekeeper_common.nodes.node import Node


def blocker(node: Node) -> Blocker | None:
    # We set Karpenter's annotation ourselves during the work, and that one doesn't count.
    if not do_not_disrupt(node.annotations):
        return None
    for key in do_not_disrupt(exclusions.remove(node).applied_to(node).annotations):
        way_out = f"kubectl annotate node {node.name} {key}-"
        return Blocker("DoNotDisrupt", f"the Node is annotated {key}", way_out, degraded=True)
    return None


def check(request: Request, view: View) -> Iterator[Blocker]:
    """An urgent hold cordons the node all the same. Its drain then waits."""
    if not request.is_urgent_hold:
        yield from filter(None, [blocker(request.node)])
