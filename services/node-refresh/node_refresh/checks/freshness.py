"""Nothing starts while the view of Nodes is stale: any of them may be down by now."""

from collections.abc import Iterator
from datetime import timedelta

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Phase, Refresh
from nodekeeper_common.blockers import Blocker

# A watch that comes back with no news wakes nothing.
_RECHECK = timedelta(seconds=1)


def hold(view: View) -> Blocker | None:
    if not view.stale:
        return None
    message = f"the view of Nodes is stale: {view.stale}"
    return Blocker("StaleView", message, "let node-refresh watch Nodes again", view.now + _RECHECK)


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    if stale := hold(view):
        yield Wait(
            stale.reason,
            stale.message,
            stale.way_out,
            stale.until,
            phase=Phase.PROCESSING if refresh.status.nodes else Phase.FINDING,
            reach=Reach.EVERYTHING if refresh.cycle else Reach.NEW_CYCLES,
            degraded=True,
        )
