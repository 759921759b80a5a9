"""The node is free and in service, the action can work on it, and it is not the last one left."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from node_refresh.actions import ACTIONS
from node_refresh.api.mark import mark_of
from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker, blocked
from node_refresh.checks.view import Request, View
from node_refresh.pools.standing import passed_over, way_out_of
from nodekeeper_common.nodes.node import Node

UNAVAILABLE = "NodesUnavailable"


def check(request: Request, view: View) -> Iterator[Blocker]:
    """Work by hand may take a node that is cordoned, and a hold also one that is down."""
    node, action = request.node, request.action
    others = [it for it in view.caches.open_on(node.name) if it.name != request.name]
    # A hold needn't wait for workloads that are recovering: they have left the node.
    other = next((it for it in others if (it.uses_budget if action else it.has_node)), None)
    mark = mark_of(node)
    if not view.settings.selects(node):
        message = f"{node.name} is labelled nodekeeper.io/ignore=true, or is outside NODE_SELECTOR"
        yield Blocker("NodeNotSelected", message, "change its labels, or NODE_SELECTOR")
    elif other and other.failure:
        message = f"{node.name} is taken by {other.mark_name}, whose action has failed"
        yield Blocker("NodeBusy", message, way_out_of(other, node))
    elif other or (mark and mark.maintenance != request.name):
        message = f"{node.name} is taken by {other.mark_name if other else 'earlier work'}"
        release = f", or run nodekeeper release {node.name}" if other and other.is_hold else ""
        yield Blocker("NodeBusy", message, f"wait for that to end{release}")
    elif request.owner and node.cordoned and not mark:
        yield passed_over("cordoned by someone else", f"kubectl uncordon {node.name}")
    elif action and (why := why_out_of_service(node, view, repair=request.repair)):
        yield Blocker(UNAVAILABLE, f"{node.name} is {why}", "make it available", degraded=True)
    elif action and (why := ACTIONS[action.type].why_unfit(node, action)):
        yield blocked(why, "choose another action, or take the node out of the pool")


def why_out_of_service(node: Node, view: View, *, repair: bool) -> str | None:
    """This leaves the cordon aside. A node that is to be repaired need not be Ready."""
    key = view.settings.taint_key
    if repair:
        others = tuple(taint for taint in node.taints if taint.key != key)
        node = replace(node, ready_status="True", taints=others)
    return replace(node, cordoned=False).why_unavailable(key)


def check_spare(request: Request, view: View) -> Iterator[Blocker]:
    """A NodeRefresh that evicts leaves its pool's last node alone. A pool of one, the cluster's."""
    if not ((owner := request.owner) and request.drain.evict):
        return
    if set(view.once(("spares", owner.uid), lambda: _two_available(owner, view))) - {
        request.node.name
    }:
        return
    where = "cluster" if len(view.pool(owner).members) == 1 else "pool"
    way_out = f"make another node of the {where} available"
    if len(view.caches.nodes) == 1:
        way_out = "add a node, or set drain.evict: false to act without evicting"
    message = f"no other available node in the {where} could take the pods of {request.node.name}"
    yield Blocker(UNAVAILABLE, message, way_out, degraded=not view.in_progress)


def _two_available(refresh: Refresh, view: View) -> list[str]:
    members, nodes = view.pool(refresh).members, view.caches.nodes
    among = nodes if len(members) == 1 else filter(None, map(nodes.get, members))
    taken = {it.node_name for it in view.caches.admitted if it.has_node} | view.unhealthy
    free = (it for it in among if not it.why_unavailable(view.settings.taint_key))
    return list(islice((it.name for it in free if it.name not in taken), 2))
