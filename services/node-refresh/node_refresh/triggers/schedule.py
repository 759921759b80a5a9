"""A cycle is due at once, and then `refreshScheduleDays` after the last."""

from datetime import datetime

from node_refresh.resources.refresh import Refresh
from node_refresh.triggers.trigger import Due


def due(refresh: Refresh, now: datetime) -> Due:
    last = refresh.cycle.began if refresh.cycle else refresh.last
    at = last + refresh.spec.schedule if last else min(refresh.created or now, now)
    return Due(at, "it is due")
