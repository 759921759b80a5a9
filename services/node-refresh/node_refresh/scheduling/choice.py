"""Which of the candidates starts, once the checks that read have been asked too. It only reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from node_refresh.checks import NODE_CHECKS, POOL_CHECKS
from node_refresh.checks.check import assess
from node_refresh.checks.holds import Caution, NodeHold, Standing, Wait, blocked
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.pods import Pod
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.request import Request
from node_refresh.scheduling.decision import Start, busy
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing


@dataclass
class Choice:
    """With neither a request nor a wait, the held nodes leave the queue to the next."""

    request: Request | None = None
    cautions: list[Caution] = field(default_factory=list)
    pods: Sequence[Pod] = ()
    """Those on the node of the request."""
    wait: Wait | None = None
    blocked: list[tuple[Node, NodeHold]] = field(default_factory=list)
    waiting: list[tuple[Node, NodeHold]] = field(default_factory=list)


async def choose(refresh: Refresh, start: Start, view: View, reader: Reader) -> Choice:
    if holds := (await assess(POOL_CHECKS, refresh, view, reader, stop=True)).holds:
        claims, wait = refresh.status.nodes, holds[0]
        return Choice(wait=busy(claims, wait.until) if claims and not wait.degraded else wait)
    choice = Choice()
    for request in start.candidates:
        found = await assess(NODE_CHECKS, request, view, reader, stop=True)
        if not found.holds:
            choice.request, choice.cautions = request, found.cautions
            choice.pods = await reader.pods_on(request.node.name)
            break
        if grave := [hold for hold in found.holds if hold.standing is not Standing.WAITING]:
            why = listing((hold.message for hold in grave), limit=3)
            choice.blocked.append((request.node, blocked(why, grave[0].way_out)))
        else:
            choice.waiting.append((request.node, found.holds[0]))
        reader.forget(request.node.name)
    return choice
