"""A new value of the annotation refresh-now asks for one cycle."""

from datetime import datetime

from node_refresh.resources.refresh import Refresh
from node_refresh.triggers.trigger import Due


def due(refresh: Refresh, now: datetime) -> Due | None:
    return Due(now, "it was requested") if refresh.requested else None
