"""`spec.suspend` starts nothing new. A node in progress is finished."""

from collections.abc import Iterator

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    if refresh.spec.suspend:
        yield Wait("Suspended", "suspended", "set spec.suspend to false", reach=Reach.NEW_CYCLES)
