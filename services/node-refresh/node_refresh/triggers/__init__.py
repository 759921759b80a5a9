"""Triggers propose. These say when a whole cycle is due, and those in `needs` which node is."""

from collections.abc import Sequence
from datetime import datetime

from node_refresh.resources.refresh import Refresh
from node_refresh.triggers import refresh_now, schedule
from node_refresh.triggers.trigger import Due, Trigger

TRIGGERS: Sequence[Trigger] = (
    refresh_now.due,
    schedule.due,
)


def next_due(refresh: Refresh, now: datetime) -> Due:
    """The earliest. Of several that are due already, the first in the list gives the reason."""
    found = [due for trigger in TRIGGERS if (due := trigger(refresh, now))]
    first = min(found, key=lambda due: due.at)
    return Due(first.at, next((due for due in found if due.at <= now), first).reason)
