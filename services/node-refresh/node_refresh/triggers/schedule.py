"""A cycle is due at once, and then `refreshScheduleDays` after the last."""

from datetime import datetime, timedelta

from node_refresh.resources.refresh import Refresh
from node_refresh.triggers.trigger import Due

# Under `when` the schedule plays no part, but next week's patch needs a canary of its own.
_RENEWAL = timedelta(days=1)


def due(refresh: Refresh, now: datetime) -> Due:
    if refresh.spec.when and refresh.cycle:
        return Due(refresh.cycle.began + _RENEWAL, "the last cycle was stuck for a day")
    last = refresh.cycle.began if refresh.cycle else refresh.last
    at = last + refresh.spec.schedule if last else min(refresh.created or now, now)
    return Due(at, "it is due")
