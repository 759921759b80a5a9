"""Nothing starts during a pause."""

from collections.abc import Iterator

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    if pause := view.pause:
        yield Wait(pause.reason, pause.message, pause.way_out, pause.until, reach=Reach.NEW_CYCLES)
