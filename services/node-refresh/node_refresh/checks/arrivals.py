"""A cycle that begins while nodes are arriving waits out the second, to know its own."""

from collections.abc import Iterator

from node_refresh.checks.holds import Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Refresh


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    if refresh.cycle and view.now < refresh.cycle.began:
        yield Wait("FindingNodes", "choosing the first node", until=refresh.cycle.began)
