"""A sick node is repaired unless that is vetoed, or so many are sick that we doubt it."""

from collections.abc import Iterator

from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.request import Request

VETOED, TOO_MANY = "DoNotRepair", "TooManySick"
_VETO = "karpenter.sh/do-not-repair"


def check(request: Request, view: View) -> Iterator[NodeHold]:
    node, refresh = request.node, view.pools.refreshes.get(request.by)
    if not (request.remedy.sick and refresh and (when := refresh.spec.when)):
        return
    if node.annotations.get(_VETO, "false").lower() != "false":
        way_out = f"kubectl annotate node {node.name} {_VETO}-"
        yield NodeHold(VETOED, f"it is sick, and annotated {_VETO}", way_out)
    sick, size = len(view.needs(refresh).sick), len(view.pools.of(refresh.spec))
    if when.too_many_sick(sick, size):
        message = f"{sick} of {size} nodes are sick, which is over maxSick ({when.max_sick})"
        yield NodeHold(TOO_MANY, message, "check the detector, or raise when.maxSick")
