"""No pool that the node is in has more nodes unavailable than its `maxUnavailable`."""

from collections.abc import Collection, Iterator
from datetime import timedelta

from node_refresh.checks.holds import NodeHold, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.request import Request
from nodekeeper_common.text import listing

# Bounds the status, and the watches that drains keep open.
_MOST_AT_ONCE = 50
_YOUNG = timedelta(minutes=15)
_WAY_OUT = "wait for those nodes or repair them, or raise maxUnavailable"


def check_pool(refresh: Refresh, view: View) -> Iterator[Wait]:
    if why := _why_the_cluster_is_full(refresh, view) or _why_full(refresh, view):
        yield Wait("BudgetUsed", why, _WAY_OUT)


def check_node(request: Request, view: View) -> Iterator[NodeHold]:
    """Other nodes may start where this one can't, if it is in another pool too."""
    node = request.node
    if claimant := view.claimants.get(node.name):
        yield NodeHold("BudgetUsed", f"{node.name} is held by NodeRefresh {claimant}", _WAY_OUT)
    for other in view.pools.refreshes:
        if (
            other.name != request.by
            and other.spec.matches(node)
            and (why := _why_full(other, view))
        ):
            yield NodeHold("BudgetUsed", why, _WAY_OUT)


def _why_the_cluster_is_full(refresh: Refresh, view: View) -> str | None:
    taken = view.claimants
    if refresh.spec.max_unavailable is None and taken:
        return f"one node is refreshed at a time, and {_named(taken, view)}"
    for other in filter(None, map(view.pools.refreshes.get, sorted(set(taken.values())))):
        if other.spec.max_unavailable is None:
            return f"NodeRefresh {other.name} allows one node in the whole cluster, and holds it"
    if len(taken) >= _MOST_AT_ONCE:
        return f"{_MOST_AT_ONCE} nodes are being refreshed, which is the most at once"
    return None


def _why_full(refresh: Refresh, view: View) -> str | None:
    def count() -> str | None:
        pool = view.pools.of(refresh.spec)
        used = {name for name in view.claimants if name in pool}
        used |= {node.name for node in pool.not_ready() if view.now - node.created >= _YOUNG}
        if len(used) < (budget := refresh.spec.budget(len(pool))):
            return None
        return f"NodeRefresh {refresh.name} allows {budget} unavailable, and {_named(used, view)}"

    return view.once(("budget", refresh.name), count)


def _named(nodes: Collection[str], view: View) -> str:
    return listing(
        f"{node} is held by {by}" if (by := view.claimants.get(node)) else f"{node} is not Ready"
        for node in sorted(nodes)
    )
