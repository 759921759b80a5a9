"""If the action would end the controller's pod, its node goes last and alone."""

from collections.abc import Iterator

from node_refresh.actions import ACTIONS
from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.request import Request


def ends_the_leader(request: Request, own_node: str | None) -> bool:
    return request.node.name == own_node and ACTIONS[request.action.type].disrupts


def check(request: Request, view: View) -> Iterator[NodeHold]:
    if ends_the_leader(request, view.own_node) and not request.alone:
        message = f"{request.node.name} runs this controller, and goes last"
        yield NodeHold("OwnNodeLast", message, "wait for the other nodes")
