"""A Node that is annotated `do-not-disrupt` waits until it no longer is."""

from collections.abc import Iterator

from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.pods import protections
from node_refresh.resources.progress import claimant_of
from node_refresh.resources.request import Request

REASON = "DoNotDisrupt"


def check(request: Request, view: View) -> Iterator[NodeHold]:
    node = request.node
    if claimant_of(node) is None:  # In its turn, it carries Karpenter's annotation for our sake.
        for key in protections(node.annotations):
            way_out = f"kubectl annotate node {node.name} {key}-"
            yield NodeHold(REASON, f"the Node is annotated {key}", way_out)
