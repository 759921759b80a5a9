"""A node that is due again too soon waits. One that is sick again gets the next action."""

from collections.abc import Iterator

from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources import runs
from node_refresh.resources.request import Request

REASON = "DueAgain"


def check(request: Request, view: View) -> Iterator[NodeHold]:
    if (remedy := request.remedy).waits:
        way_out = f"find out why, or remove the node's key from ConfigMap {runs.NAME}"
        yield NodeHold(REASON, remedy.again, way_out, remedy.until)
