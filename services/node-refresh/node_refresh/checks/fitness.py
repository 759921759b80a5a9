"""The action can work on this node."""

from collections.abc import Iterator

from node_refresh.actions import ACTIONS
from node_refresh.checks.holds import NodeHold, blocked
from node_refresh.checks.view import View
from node_refresh.resources.request import Request


def check(request: Request, view: View) -> Iterator[NodeHold]:
    if why := ACTIONS[request.action.type].why_unfit(request.node, request.action):
        yield blocked(why, "choose another action, or take the node out of the pool")
