"""A NodeRefresh whose status can't be read does nothing, and keeps the nodes that it claims."""

from collections.abc import Iterator

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import UNREADABLE, Phase, Refresh


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    if refresh.unreadable:
        yield Wait(
            UNREADABLE,
            refresh.unreadable,
            f"mend it with kubectl edit noderefresh {refresh.name} --subresource=status",
            phase=Phase.FAILED,
            reach=Reach.EVERYTHING,
            degraded=True,
            spells_out=True,
        )
