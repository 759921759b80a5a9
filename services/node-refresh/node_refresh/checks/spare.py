"""The pool's last available node is left alone. For a pool of one node, the cluster's last."""

from collections.abc import Iterator
from itertools import islice

from node_refresh.checks.availability import UNAVAILABLE, WAY_OUT
from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.request import Request
from node_refresh.resources.spec import Spec


def check(request: Request, view: View) -> Iterator[NodeHold]:
    if request.pool and last_available(request.by, request.pool, view) in ([], [request.node.name]):
        where = "cluster" if len(view.pools.of(request.pool)) == 1 else "pool"
        message = f"no other available node in the {where} could take its pods"
        yield NodeHold(UNAVAILABLE, message, WAY_OUT)


def last_available(by: str, spec: Spec, view: View) -> list[str] | None:
    """The available nodes, unless there are several."""

    def find() -> list[str] | None:
        pool = view.pools.of(spec)
        among = view.pools.nodes if len(pool) == 1 else pool
        free = (
            node for node in among if node.name not in view.claimants and node.name not in view.sick
        )
        names = (node.name for node in free if not node.why_unavailable(view.settings.taint_key))
        return found if len(found := list(islice(names, 2))) < 2 else None

    return view.once(("available", by), find)
