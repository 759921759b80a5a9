"""Why work that has not reached its action is no longer wanted."""

from dataclasses import replace

from node_refresh.blockers import Blocker
from node_refresh.checks import availability, order, repair, replacement, version_skew
from node_refresh.maintenance.facts import Facts
from node_refresh.pools.standing import standing_of
from nodekeeper_common.nodes.node import Node


def why_withdrawn(f: Facts, node: Node) -> str | None:
    it = f.it
    if it.problem or not f.view.settings.selects(node):
        return it.problem or "the node is no longer selected"
    for other in f.view.caches.open_on(node.name) if it.routine else ():
        if other.spec.urgent and not (other.deleting or other.uses_budget):
            return f"NodeMaintenance {other.name} wants it urgently"
    return _why_owner_withdrew(f, node) if it.routine else None


def _why_owner_withdrew(f: Facts, node: Node) -> str | None:
    view, origin = f.view, f.it.spec.refresh
    if not (origin and (owner := view.caches.owner_of(f.it))):
        return "its NodeRefresh was deleted"
    if problem := owner.problem or owner.unreadable:
        return problem
    if owner.abort and owner.aborted(origin.cycle):
        return f"its cycle was aborted: {owner.abort.reason}"
    if not owner.spec.matches(node):
        return "the node is no longer in the pool"
    if view.stopping(owner):
        return "the action failed on another node"
    stops = (*replacement.check_pool(owner, view), *repair.check(f.request(node), view))
    if not f.has_acted:
        stops += (*order.check_pool(owner, view), *version_skew.check(f.request(node), view))
    if stops:
        return stops[0].message
    return None if f.has_acted else _why_not_due(f, node)


def _why_not_due(f: Facts, node: Node) -> str | None:
    """Asks what the NodeRefresh would decide for the node now, if this work did not exist."""
    if not ((owner := f.owner) and (origin := f.it.spec.refresh)):
        return None
    if not owner.cycle or owner.cycle.id != origin.cycle:
        return "its cycle has ended"
    asked = f.view.pool(owner).question(node.name, f.now)
    others = [it for it in asked.records if it.uid != f.it.uid]
    standing = standing_of(replace(asked, records=others))
    if not (standing and standing.action):
        return standing.blocker.message if standing and standing.blocker else "it is no longer due"
    same = (str(standing.action), standing.exhausted) == (str(f.it.spec.action), origin.exhausted)
    return None if same else "the action was changed"


def why_node_is_lost(f: Facts, node: Node) -> str | None:
    """A hold may take a node that is down, and so may the action after one that went wrong."""
    if f.it.is_hold or f.has_acted:
        return None
    why = availability.why_out_of_service(node, f.view, repair=f.request(node).repair)
    return f"{why} in mid-drain" if why else None


def strict_window(f: Facts) -> Blocker | None:
    """The window that undoes this drain. `until` is when it closes, and None once it has."""
    window = f.owner.spec.window if f.owner and f.it.routine else None
    if not (window and window.strict):
        return None
    is_open = window.opening(f.now) <= f.now
    return Blocker(
        "OutsideWindow", "the window has closed", until=window.closing(f.now) if is_open else None
    )
