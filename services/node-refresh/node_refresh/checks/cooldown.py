"""`nodeCooldownSeconds` pass between one node and the next."""

from collections.abc import Iterator
from datetime import timedelta

from node_refresh.api.refresh import Phase, Refresh
from node_refresh.blockers import Blocker
from node_refresh.checks.view import View
from nodekeeper_common.clock import format_time
from nodekeeper_common.runtime.events import Audience


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    last, cycle = view.pool(refresh).last_finished, refresh.cycle
    # Under `when` a cycle can begin right after the last, so the cooldown carries over.
    if not (last and cycle and last.spec.refresh):
        return
    if not refresh.spec.when and last.spec.refresh.cycle != cycle.id:
        return
    over = last.order[0] + timedelta(seconds=refresh.spec.node_cooldown_seconds)
    if view.now < over:
        yield Blocker(
            "CoolingDown",
            f"cooling down until {format_time(over)}",
            "lower nodeCooldownSeconds",
            over,
            next=over,
            phase=Phase.COOLDOWN,
            stalls=False,
            audience=Audience.EVENT,
        )
