"""The controller's own node starts only if another replica can take over."""

from collections.abc import Iterator

from node_refresh.checks.holds import NodeHold, blocked
from node_refresh.checks.own_node import ends_the_leader
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.request import Request

NO_STANDBY = blocked(
    "it runs this controller, and no standby (a Ready replica on another node) can take over",
    "run a second replica on another node, or move the controller out of the pool",
)


async def gather(request: Request, view: View, reader: Reader) -> bool:
    """Whether the action would leave no replica."""
    return ends_the_leader(request, reader.own_pod.node) and not await reader.own_pod.standby()


def judge(request: Request, stranded: bool, view: View) -> Iterator[NodeHold]:
    if stranded:
        yield NO_STANDBY
