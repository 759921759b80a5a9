"""Warns once of work that has waited an hour for something that time alone won't bring."""

from datetime import datetime, timedelta

from node_refresh.leader import Leader
from node_refresh.resources.maintenance import Maintenance
from node_refresh.resources.refresh import Refresh

PATIENCE = timedelta(hours=1)
# These end at a set time, are a person's own wish, or have a Warning of their own.
_NO_STALL = {
    "ActionFailed",
    "AwaitingApproval",
    "CoolingDown",
    "NodesLeft",
    "OutsideWindow",
    "Paused",
    "Soaking",
    "Suspended",
}


def stalled_at(maker: Refresh) -> object:
    """What stays the same while it is stalled, whatever it waits for. None if it is not."""
    status, cycle = maker.status, maker.cycle
    parked = isinstance(maker, Maintenance) and maker.has_parked
    if not cycle or status.nodes or parked or status.condition("Progressing").reason in _NO_STALL:
        return None
    return cycle.id, status.progress


class Stalls:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._due: dict[str, tuple[object, datetime | None]] = {}

    async def reconcile(self, by: str) -> datetime | None:
        leader, now = self._leader, self._leader.clock()
        if not ((maker := leader.pools.maker(by)) and (at := stalled_at(maker))):
            self._due.pop(by, None)
            return None
        known, due = self._due.get(by, (None, None))
        due = due if known == at else now + PATIENCE
        if due and now >= due:
            message = (
                f"no node has started for an hour: {maker.status.condition('Progressing').message}"
            )
            leader.events.emit(
                leader.cache_of(by).resource, maker, "Stalled", message, warning=True
            )
            due = None
        self._due[by] = at, due
        return due
