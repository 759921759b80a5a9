"""The workloads that left a node are ready again before the next node starts."""

from collections.abc import Iterator

from node_refresh.api.maintenance_status import Step
from node_refresh.api.refresh import Phase, Refresh
from node_refresh.blockers import Blocker, Scope
from node_refresh.checks.view import View
from nodekeeper_common.runtime.events import Audience


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    work = view.answers_for(refresh)
    # If nothing had lagged, the write that stores the release would have finished the work too.
    recovering = [it for it in work if it.step is Step.RECOVERING and it.status.release_time]
    if not recovering:
        return
    first = min(recovering, key=lambda it: (not it.status.late, it.order))
    message = first.status.condition("Progressing").message or ""
    way_out = way_out_for(first.node_name)
    if first.status.late:
        yield Blocker(
            "WorkloadsNotReady",
            message,
            way_out,
            phase=Phase.FAILED,
            scope=Scope.EVERYTHING,
            degraded=True,
            audience=Audience.EVENT,  # Its NodeMaintenance has posted this.
        )
    else:
        others = any(it.has_node and not it.by_hand for it in work)
        yield Blocker(
            "WaitingForWorkloads",
            message,
            way_out,
            phase=Phase.PROCESSING if others else Phase.COOLDOWN,
            scope=Scope.EVERYTHING,
            audience=Audience.EVENT,
        )


def way_out_for(node: str) -> str:
    return (
        "make them ready or scale them down; to go on without them, run "
        f"nodekeeper skip {node} --reason TEXT"
    )
