"""A node starts only while the window is open."""

from collections.abc import Iterator

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh
from nodekeeper_common.clock import format_time


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    if (opens := refresh.spec.next_open(view.now)) > view.now:
        message, way_out = (
            f"the window opens at {format_time(opens)}",
            "widen or remove spec.window",
        )
        yield Wait("OutsideWindow", message, way_out, opens, next=opens, reach=Reach.NEW_CYCLES)
