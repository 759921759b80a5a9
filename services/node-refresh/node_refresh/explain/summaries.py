"""One line about each NodeRefresh and NodeMaintenance, for `nodekeeper status`."""

from datetime import datetime

from msgspec import Struct

from node_refresh.api.maintenance import Maintenance, Phase
from node_refresh.api.refresh import Phase as RefreshPhase
from node_refresh.api.refresh import Refresh
from node_refresh.blockers import Blocker
from node_refresh.checks.order import is_up_to_date
from node_refresh.checks.view import View
from node_refresh.refresh.decision import decide, in_progress
from nodekeeper_common.clock import parse_time


class DueNode(Struct, frozen=True):
    node: str
    cause: str
    reason: str
    since: datetime | None


class RefreshSummary(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    phase: str
    nodes: tuple[str, ...]
    """The nodes in progress."""
    progress: str | None
    last: datetime | None
    next: datetime | None
    blocked_by: str | None
    degraded: bool
    up_to_date: bool
    due: tuple[DueNode, ...] = ()

    @classmethod
    def of(cls, refresh: Refresh, view: View) -> "RefreshSummary":
        """The phase is as the controller last reported it. What blocks is as the checks say now."""
        status, blocker = refresh.status, _what_blocks(refresh, view)
        standings = view.pool(refresh).standings if refresh.spec.when else {}
        reported = status.condition("Progressing").reason or refresh.unreadable
        return cls(
            name=refresh.name,
            phase=(reported and status.phase) or RefreshPhase.IDLE.value,
            nodes=tuple(it.node_name for it in in_progress(refresh, view) if it.has_node),
            progress=status.progress,
            last=refresh.last,
            next=parse_time(status.next_refresh_timestamp),
            blocked_by=blocker.text if blocker else None,
            degraded=bool(blocker and blocker.degraded),
            up_to_date=is_up_to_date(refresh, view),
            due=tuple(
                DueNode(name, need.cause, need.reason, need.since)
                for name in sorted(standings)
                for need in standings[name].needs
            ),
        )


def _what_blocks(refresh: Refresh, view: View) -> Blocker | None:
    verdict, reported = decide(refresh, view), refresh.status.condition("Degraded")
    work = in_progress(refresh, view)
    if isinstance(verdict, Blocker) and (verdict.degraded or reported.status != "True"):
        waiting = any(it.waits_for for it in work)
        return verdict if verdict.way_out or waiting else None
    # Judging each node's pods would make `status` as slow as `plan`, so we repeat the controller.
    if reported.reason and (
        reported.status == "True" or refresh.status.phase == RefreshPhase.COOLDOWN
    ):
        return Blocker(reported.reason, reported.message or "", degraded=reported.status == "True")
    return None


class MaintenanceSummary(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    node: str
    action: str | None
    phase: str
    reason: str | None
    by: str | None
    urgent: bool
    since: datetime | None
    expected_end: datetime | None
    overdue: bool
    message: str
    refresh: str | None
    cause: str
    result: str | None

    @classmethod
    def of(cls, it: Maintenance, now: datetime) -> "MaintenanceSummary":
        action, origin = it.last_action, it.spec.refresh
        return cls(
            name=it.name,
            node=it.node_name,
            action=action.type if action else None,
            phase=it.status.phase or Phase.PENDING.value,
            reason=it.spec.reason or None,
            by=it.requester or None,
            urgent=it.spec.urgent,
            since=it.created,
            expected_end=it.expected_end,
            overdue=it.is_overdue(now),
            message=message_of(it),
            refresh=origin.name if origin else None,
            cause=it.cause,
            result=it.status.result,
        )


def split_way_out(message: str) -> tuple[str, str]:
    """A stored message may end with its way out, which the commands show on a line of its own."""
    what, _, way_out = message.partition("; way out: ")
    return what, way_out


def message_of(it: Maintenance) -> str:
    said = it.status.condition("Progressing").message or (it.failure and it.failure.message)
    return said or "node-refresh has not looked at it yet"
