"""A node is not deleted with someone's data on it."""

from collections.abc import Iterator

from node_refresh.actions import ACTIONS
from node_refresh.checks.holds import NodeHold, blocked
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.request import Request
from node_refresh.resources.volumes import BoundVolume

_WAY_OUT = "move the data and delete the claim, or choose another action"


async def gather(request: Request, view: View, reader: Reader) -> list[BoundVolume]:
    return await reader.bound_volumes() if ACTIONS[request.action.type].removes_node else []


def judge(request: Request, volumes: list[BoundVolume], view: View) -> Iterator[NodeHold]:
    for each in volumes:
        if each.is_local_to(request.node):
            lost = f"the local volume {each.name}, which is bound to {each.claim}"
            yield blocked(f"Delete would lose {lost}", _WAY_OUT)
