"""The pool's last available node is left alone. For a pool of one node, the cluster's last."""

from collections.abc import Iterator
from itertools import islice

from node_refresh.checks.availability import UNAVAILABLE, WAY_OUT
from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.request import Request


def check(request: Request, view: View) -> Iterator[NodeHold]:
    if not request.pool:
        return
    pool = view.pools.of(request.pool)
    among, where = (view.pools.nodes, "cluster") if len(pool) == 1 else (pool, "pool")

    def two_available() -> list[str]:
        free = (
            node for node in among if node.name not in view.claimants and node.name not in view.sick
        )
        names = (node.name for node in free if not node.why_unavailable(view.settings.taint_key))
        return list(islice(names, 2))

    if view.once(("available", request.by), two_available) in ([], [request.node.name]):
        message = f"no other available node in the {where} could take its pods"
        yield NodeHold(UNAVAILABLE, message, WAY_OUT)
