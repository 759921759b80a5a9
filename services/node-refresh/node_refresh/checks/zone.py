"""With `zoneByZone`, all of a pool's nodes in progress are in one zone."""

from collections.abc import Iterator
from functools import partial

from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.request import Request


def check(request: Request, view: View) -> Iterator[NodeHold]:
    """Where pools overlap, it binds whoever wants a node of such a pool."""
    zoned = view.once("zoned", lambda: [it for it in view.pools.refreshes if it.spec.zone_by_zone])
    for refresh in (each for each in zoned if each.spec.matches(request.node)):
        zones = view.once(("zones", refresh.name), partial(_in_progress, refresh, view))
        if others := zones - {request.node.zone}:
            where = f"the zone {min(others)}" if min(others) else "no zone"
            message = f"NodeRefresh {refresh.name} goes zone by zone, and is busy in {where}"
            yield NodeHold("OtherZone", message, "wait for that zone")


def _in_progress(refresh: Refresh, view: View) -> set[str]:
    pool = view.pools.of(refresh.spec)
    nodes = (view.pools.nodes.get(name) for name in view.claimants if name in pool)
    # The claim remembers the zone of a Node that was deleted, while its workloads recover.
    claims = (claim for claim in refresh.status.nodes if claim.name in view.claimants)
    return {*(node.zone for node in nodes if node), *(claim.zone for claim in claims if claim.zone)}
