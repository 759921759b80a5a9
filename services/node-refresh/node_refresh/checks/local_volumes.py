"""A node is not deleted with someone's data on it."""

from collections.abc import Iterator
from functools import partial

from node_refresh.actions import removes_node
from node_refresh.blockers import Blocker, blocked
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import Request, View
from node_refresh.cluster.volumes import BOUND_VOLUMES, BoundVolume


async def gather(request: Request, view: View, reader: Reader) -> list[BoundVolume]:
    if not removes_node(request.action):
        return []
    return await reader.remember(
        "volumes", partial(reader.client.list, BOUND_VOLUMES, complete=True)
    )


def judge(request: Request, view: View, volumes: list[BoundVolume]) -> Iterator[Blocker]:
    for each in volumes:
        if each.is_local_to(request.node):
            yield blocked(
                f"Delete would lose the local volume {each.name}, which is bound to {each.claim}",
                "move the data and delete the claim, or choose another action",
            )
