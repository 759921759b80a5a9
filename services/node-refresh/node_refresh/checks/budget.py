"""The one budget. No pool of the node has more nodes unavailable than its `maxUnavailable`."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from node_refresh.actions import disrupts
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.mark import mark_of
from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker
from node_refresh.checks.view import Request, View
from node_refresh.cluster.daemons import is_control_plane_pod
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.events import Audience
from nodekeeper_common.text import listing

# This bounds the size of a status, and the number of watches on Jobs.
_MOST_AT_ONCE = 50
_FEW = 5
# A node that is joining is not Ready for a while, and nothing is lost by that.
_YOUNG = timedelta(minutes=15)


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    repair = bool(view.pool(refresh).unhealthy)
    if why := _why_cluster_is_full([refresh], view) or _why_full(refresh, view, repair=repair):
        yield _used(why, view)


def check(request: Request, view: View) -> Iterator[Blocker]:
    """`urgent` passes this."""
    if request.urgent:
        return
    node, refreshes = request.node, view.refreshes_of(request.node)
    rules = [request.owner] if request.owner else refreshes
    why = _why_cluster_is_full(rules, view, but=node.name)
    if not refreshes and disrupts(request.action):
        why = why or _why_another_acts(view, but=node.name)
    for refresh in refreshes:
        why = why or _why_full(refresh, view, repair=request.repair, but=node.name)
    if why:
        yield _used(why, view)


def why_down(node: Node, view: View) -> str | None:
    """Why a node counts as down, apart from any work of ours. This is the only definition."""
    if node.deleted or node.marked_for_removal:
        return "being deleted" if node.deleted else "being removed by an autoscaler"
    # kured annotates a node before it has its lock, so only the cordon says that it has begun.
    if node.cordoned and "weave.works/kured-reboot-in-progress" in node.annotations:
        return "being rebooted by kured"
    if not node.is_control_plane and view.now - node.created < _YOUNG:
        return None
    if not node.ready:
        return "not Ready"
    for pod in view.caches.pods_on[node.name] if node.is_control_plane else ():
        if is_control_plane_pod(pod) and not pod.ready:
            return f"waiting for its static pod {pod.name}"
    gated = node.has_taint(view.settings.taint_key) and view.now - node.created >= _YOUNG
    return "behind the startup taint" if gated else None


def _used(message: str, view: View) -> Blocker:
    # With many waiting, naming the nodes would rewrite each one's status for each node.
    many = max(len(view.caches.refreshes), len(view.caches.pending)) > _FEW
    return Blocker(
        "BudgetUsed",
        message,
        "wait for those nodes or repair them, or raise maxUnavailable",
        steady="the budget is in use; `nodekeeper status` names the nodes" if many else None,
        keeps_place=True,
        audience=Audience.EVENT,
    )


def _why_cluster_is_full(rules: list[Refresh], view: View, but: str = "") -> str | None:
    # A hold can last for days, and a workload may never recover. Only their own pools wait.
    work = [
        it for it in view.in_progress if not (it.is_hold or it.status.late or it.node_name == but)
    ]
    if work and any(it.spec.max_unavailable is None for it in rules):
        return f"one node is refreshed at a time, and {_named(_busy(work))}"
    for owner in filter(None, map(view.caches.owner_of, work)):
        if owner.spec.max_unavailable is None:
            return f"NodeRefresh {owner.name} allows one node in the whole cluster, and has it"
    if len(work) >= _MOST_AT_ONCE:
        return f"{_MOST_AT_ONCE} nodes are being refreshed, which is the most at once"
    return None


def _why_another_acts(view: View, but: str) -> str | None:
    """The nodes that are in no pool share a budget of one."""
    others = (it for it in view.in_progress if it.node_name != but and not it.status.pools)
    work = [it for it in others if disrupts(it.spec.action)]
    return f"nodes in no pool go one at a time, and {_named(_busy(work))}" if work else None


def _why_full(refresh: Refresh, view: View, *, repair: bool, but: str = "") -> str | None:
    """`but` is the node to be taken, which doesn't count against itself."""
    used = view.once(("budget", refresh.uid, repair), lambda: _users(refresh, view, repair=repair))
    if len(used) - (but in used) < (budget := refresh.spec.budget(len(view.pool(refresh).members))):
        return None
    named = view.once(("budget's users", refresh.uid, repair), lambda: _named(used))
    return f"NodeRefresh {refresh.name} allows {budget} unavailable, and {named}"


def _users(refresh: Refresh, view: View, *, repair: bool) -> dict[str, str]:
    """Unhealthy nodes use the budget, but not against a repair, or none could ever begin."""
    members, used = view.pool(refresh).members, {}
    for node in (*view.caches.maybe_unavailable, *view.caches.control_plane):
        if node.name in members:
            marked = node.cordoned and mark_of(node) and "cordoned by node-refresh"
            if why := why_down(node, view) or marked:
                used[node.name] = why
    for name in view.unhealthy & members:
        if repair:
            used.pop(name, None)
        else:
            used[name] = "unhealthy"
    for it in view.caches.admitted:
        if it.name in view.tolerated:
            used.pop(it.node_name, None)
    return used | _busy([it for it in view.in_progress if view.is_in_pool(it, refresh)])


def _busy(work: list[Maintenance]) -> dict[str, str]:
    return {it.node_name: f"taken by {it.mark_name}" for it in work}


def _named(nodes: Mapping[str, str]) -> str:
    return listing(f"{node} is {nodes[node]}" for node in sorted(nodes))
