"""A spec that is not valid, or names no label, does nothing."""

from collections.abc import Iterator
from functools import partial

from node_refresh.checks.holds import Reach, Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Phase, Refresh


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    stop = partial(Wait, reach=Reach.EVERYTHING, degraded=True)
    if refresh.problem:
        way_out = f"kubectl edit noderefresh {refresh.name}"
        yield stop("InvalidSpec", refresh.problem, way_out, phase=Phase.FAILED)
    elif not (refresh.spec.target_node_labels or refresh.cycle):
        message = "targetNodeLabels is empty, which selects no node"
        yield stop("NoMatchingNodes", message, "name a label", phase=Phase.IDLE)


def check_maintenance(maintenance: Refresh, view: View) -> Iterator[Wait]:
    if maintenance.problem:
        yield Wait("InvalidSpec", maintenance.problem, f"kubectl edit {maintenance.by}")
