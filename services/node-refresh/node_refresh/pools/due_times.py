"""Since when each node has been due, for `status.due`, the metrics and the deadline."""

from collections import Counter, defaultdict
from datetime import datetime
from heapq import nsmallest

from node_refresh.api.refresh import DueNodes, DueSince, Status
from node_refresh.pools.standing import Standing
from node_refresh.triggers import TRIGGERS
from nodekeeper_common.clock import format_time, parse_time

_MOST_STORED = 1000
_MOST_NAMED = 5


class DueTimes:
    def __init__(self, stored: Status) -> None:
        self._found: dict[str, datetime] = {}
        self._found_in = Counter[datetime]()
        """How many were found in each second. That is far less to look through than the nodes."""
        self._by_cause = defaultdict[str, dict[str, tuple[datetime, str, str]]](dict)
        self._summary: tuple[DueNodes, ...] | None = None
        # A new leader starts from the status, so that no wait looks shorter than it has been.
        self._stored_causes = {it.cause: parse_time(it.since) for it in stored.due or ()}
        self._stored_nodes = dict(stored.due_since.earlier) if stored.due_since else {}
        # If every due node was named, any other has fallen due since.
        complete = 0 < len(self._stored_nodes) < _MOST_STORED
        self._stored_time = stored.due_since.time if stored.due_since and not complete else None

    def stored_times_were_used(self) -> None:
        """Any node that falls due after the first look at the pool is newly due."""
        self._stored_causes, self._stored_time, self._stored_nodes = {}, None, {}

    def found_due(self, node: str) -> datetime | None:
        """When this NodeRefresh first found the node due."""
        return self._found.get(node)

    def first_found(self) -> datetime | None:
        return min(self._found_in, default=None)

    def note(self, name: str, standing: Standing | None, now: datetime) -> None:
        now, needs = now.replace(microsecond=0), standing.needs if standing else ()
        if not (standing and standing.is_outstanding):
            self._forget(name)
        elif name not in self._found:
            stored = parse_time(self._stored_nodes.get(name)) or self._stored_time or now
            fell_due = min((need.since or stored for need in needs), default=stored)
            self._found[name] = min(max(stored, fell_due), now)
            self._found_in[self._found[name]] += 1
        for cause in TRIGGERS:
            before = self._by_cause[cause].pop(name, None)
            if need := next((it for it in needs if it.cause == cause), None):
                # A label or a version has no date, so it counts from when we first saw it.
                seen = before[0] if before else min(self._stored_causes.get(cause) or now, now)
                self._by_cause[cause][name] = need.since or seen, name, need.reason
        self._summary = None

    def _forget(self, name: str) -> None:
        if found := self._found.pop(name, None):
            self._found_in[found] -= 1
            if not self._found_in[found]:
                del self._found_in[found]

    def by_cause(self) -> tuple[DueNodes, ...]:
        if self._summary is None:
            causes = (cause for cause in TRIGGERS if self._by_cause[cause])
            self._summary = tuple(map(self._summarise, causes))
        return self._summary

    def _summarise(self, cause: str) -> DueNodes:
        nodes = self._by_cause[cause]
        oldest = nsmallest(_MOST_NAMED, nodes.values())
        message = ", ".join(f"{name} ({reason})" for _, name, reason in oldest)
        message += f", ... ({len(nodes)} in all)" * (len(nodes) > _MOST_NAMED)
        return DueNodes(cause, len(nodes), format_time(oldest[0][0]), message)

    def to_store(self, *, each_node: bool) -> DueSince | None:
        """A node for which there is no room gets the latest time, so no deadline comes too soon."""
        if not (latest := max(self._found_in, default=None)):
            return None
        earlier = ((at, name) for name, at in self._found.items())
        oldest = nsmallest(_MOST_STORED, earlier) if each_node else ()
        return DueSince(latest, tuple((name, format_time(at)) for at, name in oldest))
