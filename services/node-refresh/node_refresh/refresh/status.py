"""The status of a NodeRefresh."""

import secrets
from datetime import datetime

from msgspec.structs import replace

from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Step
from node_refresh.api.refresh import Cycle, NodeInProgress, Phase, Refresh, Status
from node_refresh.blockers import Blocker
from node_refresh.checks.order import is_up_to_date
from node_refresh.checks.view import View
from node_refresh.pools.standing import State
from node_refresh.refresh.decision import Finish, in_progress
from nodekeeper_common.api.conditions import StatusCondition
from nodekeeper_common.clock import format_time

_LONGEST_MESSAGE = 4000
_WORKING = {Phase.FINDING, Phase.PROCESSING, Phase.COOLDOWN}
_STEPS = {
    Step.PENDING: "Cordoning",
    Step.ADMITTED: "Cordoning",
    Step.DRAINING: "Draining",
    Step.DETACHING: "Draining",
    Step.FAILED: "Failed",
    Step.RECOVERING: "Settling",
}


def beginning(refresh: Refresh, now: datetime) -> Refresh:
    answered = refresh.status.cycle.request if refresh.status.cycle else None
    cycle = Cycle(
        secrets.token_hex(6),
        now,
        request=refresh.refresh_now or answered,
        requested=refresh.requested,
    )
    return refresh.with_status(replace(refresh.status, cycle=cycle))


def finishing(refresh: Refresh, cycle: Cycle, finish: Finish, view: View) -> Refresh:
    status = replace(
        refresh.status,
        cycle=replace(cycle, ended=view.now, summary=finish.summary[:_LONGEST_MESSAGE]),
        progress=_progress(refresh, view),
    )
    last = format_time(view.now) if finish.succeeded else status.last_refresh_timestamp
    return refresh.with_status(replace(status, last_refresh_timestamp=last))


def reporting(refresh: Refresh, blocker: Blocker, view: View) -> Status:
    """The status that says what the NodeRefresh waits for."""
    status, work, pool = refresh.status, in_progress(refresh, view), view.pool(refresh)
    on_purpose = refresh.spec.suspend and not work
    progressing = blocker.phase in _WORKING and not blocker.degraded and not on_purpose

    def condition(kind: str, met: bool) -> StatusCondition:
        message = (blocker.steady or blocker.text)[:_LONGEST_MESSAGE]
        return status.condition(kind).restated(
            met, blocker.reason, message, refresh.generation, view.now
        )

    up_to_date = status.condition("UpToDate").restated(
        *_up_to_date(refresh, view), refresh.generation, view.now
    )
    return replace(
        status,
        phase=blocker.phase.value,
        current_node=next((it.node_name for it in work if it.step is not Step.RECOVERING), None),
        progress=_progress(refresh, view),
        next_refresh_timestamp=format_time(blocker.next) if blocker.next else None,
        observed_generation=refresh.generation,
        conditions=(
            up_to_date,
            condition("Ready", not blocker.degraded),
            condition("Progressing", progressing),
            condition("Degraded", blocker.degraded),
        ),
        nodes=tuple(map(_line, work)),
        due=pool.due_times.by_cause() if refresh.spec.when else None,
        due_since=pool.due_times.to_store(each_node=bool(refresh.spec.deadline_seconds)),
    )


def _up_to_date(refresh: Refresh, view: View) -> tuple[bool, str, str]:
    states = view.pool(refresh).states
    if is_up_to_date(refresh, view):
        return True, "AllNodesDone", "no node is due, failed or skipped"
    left = [it for it in (State.FAILED, State.SKIPPED, State.IN_PROGRESS, State.DUE) if states[it]]
    if not left:
        return False, "NoMatchingNodes", "it selects no node"
    counts = ", ".join(f"{states[it]} {it}" for it in left)
    return False, f"Nodes{left[0]}", f"{counts}; see nodekeeper report {refresh.name}"


def _progress(refresh: Refresh, view: View) -> str | None:
    if not refresh.cycle:
        return refresh.status.progress
    done, total = view.pool(refresh).progress(refresh.cycle)
    return f"{done}/{total}"


def _line(it: Maintenance) -> NodeInProgress:
    step = _STEPS.get(it.step, "Acting")
    return NodeInProgress(it.node_name, it.status.node_uid or "-", it.uid, step, it.name)
