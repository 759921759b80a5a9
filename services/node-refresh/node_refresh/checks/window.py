"""A NodeRefresh starts a node only while its window is open. Work by hand ignores windows."""

from collections.abc import Iterator

from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker, Scope
from node_refresh.checks.view import View
from nodekeeper_common.clock import format_time
from nodekeeper_common.runtime.events import Audience


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    if (window := refresh.spec.window) and (opens := window.next_open(view.now)) > view.now:
        message, way_out = (
            f"the window opens at {format_time(opens)}",
            "widen or remove spec.window",
        )
        if window.is_frozen(view.now):
            message = f"today is in window.except, and work resumes at {format_time(opens)}"
            way_out = "remove the date from window.except"
        yield Blocker(
            "OutsideWindow",
            message,
            way_out,
            opens,
            next=opens,
            scope=Scope.NEW_CYCLES,
            stalls=False,
            audience=Audience.EVENT,
        )
