"""What broke one node must not be done to the next."""

from collections.abc import Iterator

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Phase, Refresh
from nodekeeper_common.text import with_reasons


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    if failures := view.pools.stopping(refresh.name):
        yield Wait(
            "ActionFailed",
            f"stopped, since the action failed on {with_reasons(failures)}",
            f"repair the node, then run kubectl uncordon {next(iter(failures))}",
            phase=Phase.FAILED,
            reach=Reach.EVERYTHING,
            degraded=True,
            spells_out=True,
        )
