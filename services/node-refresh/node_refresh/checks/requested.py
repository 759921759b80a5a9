"""A node that is asked for by name may be cordoned or sick. To be parked, it may also be down."""

from collections.abc import Iterator

from node_refresh.checks.availability import UNAVAILABLE, why_unfit_for_a_turn
from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.maintenance import maker_named
from node_refresh.resources.progress import progress_of
from node_refresh.resources.request import Request


def check(request: Request, view: View) -> Iterator[NodeHold]:
    node = request.node
    why = why_unfit_for_a_turn(node, view, sick=node.name in view.sick)
    if not view.settings.selects(node):
        message = f"{node.name} is labelled nodekeeper.io/ignore=true, or outside NODE_SELECTOR"
        yield NodeHold("NodeNotSelected", message, "change its labels, or NODE_SELECTOR")
    elif node.name in view.in_turn:
        message = f"{node.name} is held by {maker_named(view.claimants.get(node.name, ''))}"
        if (progress := progress_of(node)) and progress.failure and not request.parks:
            message += f", whose action has failed; run kubectl uncordon {node.name} to end that"
        yield NodeHold("NodeBusy", message, "wait for that to end")
    elif why and not request.parks:
        yield NodeHold(UNAVAILABLE, f"{node.name} is {why}", "make it available")
