"""One line about a NodeRefresh, for `nodekeeper status`."""

from datetime import datetime

from msgspec import Struct

from node_refresh.checks import protection, room
from node_refresh.checks.holds import Wait
from node_refresh.forecast.outlook import DueNode, Outlook
from node_refresh.resources.refresh import Phase
from nodekeeper_common.clock import parse_time


class RefreshSummary(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    phase: str
    nodes: tuple[str, ...]
    """Those in progress."""
    progress: str | None
    last: datetime | None
    next: datetime | None
    blocked_by: str | None
    degraded: bool
    due: tuple[DueNode, ...] = ()


def summary_of(outlook: Outlook) -> RefreshSummary:
    """The phase is as the controller last reported it. What blocks is as the checks say now."""
    refresh, wait = outlook.refresh, _what_blocks(outlook)
    status, reported = refresh.status, refresh.status.condition("Progressing").reason
    return RefreshSummary(
        name=refresh.name,
        phase=(reported and status.phase) or Phase.IDLE.value,
        nodes=tuple(claim.name for claim in status.nodes if not claim.ended),
        progress=status.progress,
        last=refresh.last,
        next=parse_time(status.next_refresh_timestamp),
        blocked_by=wait.text if wait else None,
        degraded=bool(wait and wait.degraded),
        due=tuple(outlook.due_nodes()),
    )


def _what_blocks(outlook: Outlook) -> Wait | None:
    if not isinstance(wait := outlook.verdict, Wait):
        return next(iter(outlook.pool.holds), None) or _deferred(outlook)
    in_the_way = any(claim.detail for claim in outlook.refresh.status.nodes)
    return wait if wait.way_out or in_the_way else None


def _deferred(outlook: Outlook) -> Wait | None:
    """As the controller found it. Judging each node would make `status` as slow as `plan`."""
    reported = outlook.refresh.status.condition("Degraded")
    if reported.reason not in {room.REASON, protection.REASON}:
        return None
    return Wait(reported.reason, reported.message or "", degraded=reported.status == "True")
