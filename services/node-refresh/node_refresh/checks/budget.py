"""No pool that the node is in has more nodes unavailable than its `maxUnavailable`."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from node_refresh.checks.holds import NodeHold, Wait
from node_refresh.checks.view import View
from node_refresh.resources.maintenance import Maintenance, maker_named
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.request import Request
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

REASON = "BudgetUsed"
# Bounds the status, and the watches that drains keep open.
_MOST_AT_ONCE = 50
_FEW = 5
_YOUNG = timedelta(minutes=15)
_WAY_OUT = "wait for those nodes or repair them, or raise maxUnavailable"


def check_pool(refresh: Refresh, view: View) -> Iterator[Wait]:
    repairs = bool(view.sick and view.needs(refresh).sick)
    if why := _why_the_cluster_is_full(refresh, view) or _why_full(refresh, view, repairs):
        yield Wait(REASON, why, _WAY_OUT, steady=steady(refresh, view))


def check_node(request: Request, view: View) -> Iterator[NodeHold]:
    """Other nodes may start where this one can't, if it is in another pool too."""
    node = request.node
    # A sick node that is asked for by name costs its pools no more than its repair would.
    repair = request.remedy.sick if request.pool else node.name in view.sick
    if claimant := view.claimants.get(node.name):
        yield NodeHold(REASON, f"{node.name} is held by {maker_named(claimant)}", _WAY_OUT)
    for other in view.pools.refreshes:
        if (
            (other.name != request.by or (view.sick and not repair))
            and other.spec.matches(node)
            and (why := _why_full(other, view, repair, but=node.name))
        ):
            yield NodeHold(REASON, why, _WAY_OUT)


def steady(refresh: Refresh, view: View) -> str | None:
    """With many NodeRefreshes, naming the node would rewrite each one's status for each node."""
    if len(view.pools.refreshes) <= _FEW or set(view.claimants.values()) <= {refresh.name}:
        return None
    return "other NodeRefreshes are using the budget; `nodekeeper status` names the nodes"


def rebooted_by_kured(node: Node) -> bool:
    """kured annotates a node before it has its lock, so only the cordon says that it has begun."""
    return node.cordoned and "weave.works/kured-reboot-in-progress" in node.annotations


def _why_the_cluster_is_full(refresh: Refresh, view: View) -> str | None:
    # A node may be parked for days. That is only its own pools' concern.
    taken = {node: by for node, by in view.claimants.items() if not _parks(by, view)}
    if refresh.spec.max_unavailable is None and taken:
        return f"one node is refreshed at a time, and {_named(_held(taken))}"
    for other in filter(None, map(view.pools.refreshes.get, sorted(set(taken.values())))):
        if other.spec.max_unavailable is None:
            return f"NodeRefresh {other.name} allows one node in the whole cluster, and holds it"
    if len(taken) >= _MOST_AT_ONCE:
        return f"{_MOST_AT_ONCE} nodes are being refreshed, which is the most at once"
    return None


def _parks(by: str, view: View) -> bool:
    return isinstance(maker := view.pools.maker(by), Maintenance) and maker.parks


def _why_full(refresh: Refresh, view: View, repair: bool, but: str = "") -> str | None:
    """Sick nodes use the budget, but not against a repair: none could ever begin.

    `but` is the node to be taken, which does not count against itself if it is down.
    """
    pool = view.pools.of(refresh.spec)

    def count() -> dict[str, str]:
        used = {node.name: why for node in pool.suspects() if (why := _why_down(node, view))}
        if repair:
            used = {name: why for name, why in used.items() if name not in view.sick}
        else:
            used |= {name: "sick" for name in view.sick if name in pool}
        used = {name: why for name, why in used.items() if name not in view.written_off}
        return used | {name: why for name, why in _held(view.claimants).items() if name in pool}

    used = view.once(("budget", refresh.name, repair), count)
    if len(used) - (but in used) < (budget := refresh.spec.budget(len(pool))):
        return None
    named = view.once(("budget's users", refresh.name, repair), lambda: _named(used))
    return f"NodeRefresh {refresh.name} allows {budget} unavailable, and {named}"


def _why_down(node: Node, view: View) -> str | None:
    if rebooted_by_kured(node):
        return "being rebooted by kured"
    if view.now - node.created < _YOUNG:
        return None
    if not node.ready:
        return "not Ready"
    return "behind the startup taint" if node.has_taint(view.settings.taint_key) else None


def _held(claimants: Mapping[str, str]) -> dict[str, str]:
    return {node: f"held by {by}" for node, by in claimants.items()}


def _named(nodes: Mapping[str, str]) -> str:
    return listing(f"{node} is {nodes[node]}" for node in sorted(nodes))
