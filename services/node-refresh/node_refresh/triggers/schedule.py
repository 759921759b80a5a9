"""When the next cycle of a NodeRefresh is due."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from node_refresh.api.refresh import Refresh

CAUSE, REQUESTED = "schedule", "refresh-now"
# Under `when` the schedule plays no part, but next week's patch needs a canary of its own.
_RENEWAL = timedelta(days=1)


@dataclass(frozen=True)
class Due:
    at: datetime
    reason: str
    """Completes "since ..."."""


def next_cycle(refresh: Refresh, now: datetime) -> Due:
    """While a cycle is open, this is when a new one takes its place if it is stuck."""
    spec, latest = refresh.spec, refresh.status.cycle
    if refresh.requested:
        return Due(now, "it was requested")
    if abort := refresh.abort_in_force(now):
        return Due(abort.time + spec.schedule, "it is due")
    if cycle := refresh.cycle:
        wait = _RENEWAL if spec.when else spec.schedule
        return Due(cycle.began + wait, "the last cycle was stuck")
    if latest and refresh.aborted(latest.id):
        return Due(now, "the last cycle was aborted")
    at = refresh.last + spec.schedule if refresh.last else min(refresh.created or now, now)
    return Due(at, "it is due")
