"""Timers for work that waits: when to look again, and when to warn that it has stalled."""

from datetime import datetime, timedelta

from node_refresh.blockers import Blocker

_PATIENCE = timedelta(hours=1)
_SHORTEST_REST, _LONGEST_REST = timedelta(seconds=2), timedelta(minutes=5)


def next_look(began: datetime, now: datetime) -> datetime:
    """When to repeat checks that no single change wakes. They get a tenth of the time at most."""
    return now + min(max((now - began) * 10, _SHORTEST_REST), _LONGEST_REST)


class StallTimer:
    """Goes off once when work has been blocked for an hour by something that a person must fix."""

    def __init__(self) -> None:
        self._progress: object = None
        self._due: datetime | None = None

    def note(
        self, blocker: Blocker, progress: object, now: datetime
    ) -> tuple[bool, datetime | None]:
        """Returns whether to warn now, and when to ask again. Any `progress` restarts the hour."""
        if not blocker.stalls:
            self._progress = self._due = None
        elif progress != self._progress:
            self._progress, self._due = progress, now + _PATIENCE
        elif self._due and now >= self._due:
            self._due = None
            return True, None
        return False, self._due
