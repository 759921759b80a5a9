"""Keeps a cycle's list of canaries, and its soak, in step with its NodeMaintenances."""

from datetime import datetime

from msgspec.structs import replace

from node_refresh.actions import removes_node
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.refresh import CanaryNode, Cycle, Refresh
from node_refresh.blockers import Blocker
from node_refresh.checks import canary
from node_refresh.checks.view import View
from node_refresh.cluster.daemons import STATIC, ready_daemons


def following(refresh: Refresh, view: View) -> Refresh:
    if not ((cycle := refresh.cycle) and refresh.spec.canary):
        return refresh
    kept = (it for each in cycle.canaries if (it := _followed(each, view)))
    refresh = _with(refresh, cycle := replace(cycle, canaries=tuple(kept)))
    if cycle.soaked:
        return refresh
    records = (it.record for it in view.pool(refresh).done.get(cycle.id, {}).values())
    done = sorted((it for it in records if it and it.spec.refresh), key=lambda it: it.order)
    for record in done:
        if canary.wants_more(refresh) and all(it.name != record.node_name for it in cycle.canaries):
            cycle = replace(cycle, canaries=(*cycle.canaries, _canary(record, view)))
            refresh = _with(refresh, cycle)
    if not canary.is_soaking(refresh):
        return refresh
    since = max(it.refreshed or view.now for it in canary.canaries(refresh))
    started = (it for it in (*done, *view.children_of(refresh)) if it.routine)
    soaked = any(it.status.cordon_time and it.status.cordon_time > since for it in started)
    return _with(refresh, replace(cycle, soaked=soaked))


def _canary(record: Maintenance, view: View) -> CanaryNode:
    name, status = record.node_name, record.status
    # A finished record no longer lists them, but it finished only once they were all ready.
    daemons = {*(it.name for it in status.daemons), *ready_daemons(view.caches.pods_on[name])}
    watched = tuple(sorted(it for it in daemons if not it.startswith(STATIC)))
    return CanaryNode(
        name, status.node_uid or "", watched, record.order[0], removes_node(record.last_action)
    )


def _followed(it: CanaryNode, view: View) -> CanaryNode | None:
    """An autoscaler soon removes a drained node. That is no failure, if it was well until then."""
    node = view.caches.nodes.get(it.name)
    if not it.refreshed:
        return None
    if node and node.ready and node.marked_for_removal and not it.deleted:
        return replace(it, replaced=True)
    # A canary that vanished stops the cycle until someone deletes its NodeMaintenance.
    return it if node or it.deleted or view.caches.records_of(it.name) else None


def noting_health(refresh: Refresh, blocker: Blocker | None, now: datetime) -> Refresh:
    """With what the health checks say during the soak. It restarts when a failure ends."""
    if not (cycle := refresh.cycle) or not (blocker or cycle.unhealthy):
        return refresh
    if blocker:
        return _with(refresh, replace(cycle, unhealthy=blocker.message))
    return _with(refresh, replace(cycle, unhealthy=None, healthy_since=now))


def _with(refresh: Refresh, cycle: Cycle) -> Refresh:
    return refresh.with_status(replace(refresh.status, cycle=cycle))
