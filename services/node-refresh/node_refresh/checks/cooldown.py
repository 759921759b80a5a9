"""`nodeCooldownSeconds` pass between one node and the next."""

from collections.abc import Iterator
from datetime import timedelta

from node_refresh.checks.holds import Wait
from node_refresh.checks.view import View
from node_refresh.resources.refresh import Phase, Refresh
from nodekeeper_common.clock import format_time


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    if not (refresh.cycle and refresh.cycle.cooldown_from):
        return
    rested = refresh.cycle.cooldown_from + timedelta(seconds=refresh.spec.node_cooldown_seconds)
    if view.now < rested:
        message, way_out = f"cooling down until {format_time(rested)}", "lower nodeCooldownSeconds"
        yield Wait("CoolingDown", message, way_out, rested, next=rested, phase=Phase.COOLDOWN)
