"""With `zoneByZone`, all of a pool's nodes in progress are in one zone."""

from collections.abc import Iterator

from node_refresh.blockers import Blocker
from node_refresh.checks.view import Request, View


def check(request: Request, view: View) -> Iterator[Blocker]:
    """It applies to whoever wants a node of such a pool. `urgent` passes this."""
    node = request.node
    for refresh in () if request.urgent else view.refreshes_of(node):
        work = view.in_progress if refresh.spec.zone_by_zone else ()
        zones = {it.status.zone or "" for it in work if view.is_in_pool(it, refresh)}
        if others := zones - {node.zone}:
            where = f"the zone {min(others)}" if min(others) else "no zone"
            message = f"NodeRefresh {refresh.name} goes zone by zone, and is busy in {where}"
            yield Blocker("OtherZone", message, "wait for that zone")
