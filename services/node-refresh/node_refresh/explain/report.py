"""Answers "is the fleet patched?", for `nodekeeper report`."""

from datetime import datetime

from msgspec import Struct, structs

from node_refresh.api.mark import last_success
from node_refresh.checks.view import deadline_of
from node_refresh.explain.outlook import Outlook
from node_refresh.explain.work import explain_work
from node_refresh.pools.standing import Standing, State
from node_refresh.triggers import describe

GRAVEST_FIRST = [State.FAILED, State.SKIPPED, State.IN_PROGRESS, State.DUE, State.DONE]


class NodeReport(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    state: State
    refresh: str
    since: datetime | None = None
    """When the node came into this state."""
    why: str | None = None
    by: str | None = None
    action: str | None = None
    maintenance: str | None = None
    """The NodeMaintenance that is the evidence."""
    blocked_by: str | None = None
    way_out: str | None = None
    deadline: datetime | None = None


async def report_of(outlook: Outlook) -> list[NodeReport]:
    view, standings = outlook.view, outlook.pool.standings.values()
    present = (
        it for it in standings if it.state is not State.DONE or view.caches.nodes.get(it.name)
    )
    return [await _node_report(it, outlook) for it in sorted(present, key=lambda it: it.name)]


async def _node_report(standing: Standing, outlook: Outlook) -> NodeReport:
    refresh, view, record = outlook.refresh, outlook.view, standing.record
    node, found_due = (
        view.caches.nodes.get(standing.name),
        outlook.pool.due_times.found_due(standing.name),
    )
    row = NodeReport(
        name=standing.name,
        state=standing.state,
        refresh=refresh.name,
        since=found_due,
        why=describe(standing.needs) or None,
        deadline=deadline_of(refresh, found_due),
    )
    if record and standing.state is not State.DUE:
        outcome = None if standing.state is State.IN_PROGRESS else record.status.outcome
        why = record.spec.reason or record.cause
        row = structs.replace(
            row,
            since=outcome.time if outcome else record.status.cordon_time or record.created,
            why=(
                f"{outcome.message} (why: {why})"
                if standing.state is State.DONE
                else outcome.message
            )
            if outcome
            else why,
            by=record.by,
            action=record.audit.action,
            maintenance=record.name,
        )
    if standing.state is State.DONE:
        done = last_success(node, [refresh.spec.action]) if node else None
        return row if record else structs.replace(row, since=done, why="it is not due")
    if record and not record.finished and (work := explain_work(standing.name, view)):
        return structs.replace(row, blocked_by=work.held_by, way_out=work.way_out)
    own = (await outlook.about(standing, node)).blockers if node else []
    if not (blocker := outlook.first_in_the_way(own)):
        return row
    return structs.replace(row, blocked_by=blocker.message, way_out=blocker.way_out or None)
