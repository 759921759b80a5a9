"""How many nodes are due for each cause, and since when, for the status and the metrics."""

from collections import defaultdict
from datetime import datetime

from node_refresh.checks.view import View
from node_refresh.resources.refresh import DueNodes, Refresh
from node_refresh.triggers.needs import NODE_TRIGGERS, Needs
from nodekeeper_common.clock import format_time, parse_time
from nodekeeper_common.text import listing


class Tally:
    """Of one NodeRefresh. A label or a version has no date, so it counts from first sight."""

    def __init__(self) -> None:
        self._needs: Needs | None = None
        self._seen: dict[tuple[str, str], datetime] = {}
        self._counted: tuple[DueNodes, ...] = ()

    def count(self, refresh: Refresh, view: View) -> tuple[DueNodes, ...] | None:
        if not refresh.spec.when:
            self._needs, self._seen = None, {}
            return None
        if (needs := view.needs(refresh)) is not self._needs:
            self._counted, self._needs = self._count(refresh, needs, view.now), needs
        return self._counted

    def _count(self, refresh: Refresh, needs: Needs, now: datetime) -> tuple[DueNodes, ...]:
        # A new leader can't tell which node was the oldest, and must not make any look younger.
        stored = (refresh.status.due or ()) if self._needs is None else ()
        before = {each.cause: min(parse_time(each.since) or now, now) for each in stored}
        seen, by_cause = {}, defaultdict[str, dict[str, tuple[datetime, str]]](dict)
        for node, due in needs.due.items():
            for need in due:
                key = (node, need.cause)
                if not (since := need.since):
                    since = seen[key] = self._seen.get(key) or before.get(need.cause, now)
                entry = (since, f"{node} ({need.reason})")
                by_cause[need.cause][node] = min(entry, by_cause[need.cause].get(node, entry))
        self._seen = seen
        return tuple(
            DueNodes(cause, len(nodes), format_time(nodes[0][0]), listing(it for _, it in nodes))
            for cause in NODE_TRIGGERS
            if (nodes := sorted(by_cause[cause].values()))
        )
