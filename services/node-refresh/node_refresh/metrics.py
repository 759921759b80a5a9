"""The metrics of node-refresh. Only the leader exports them, and only for objects that exist."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from node_refresh.resources.progress import Result
from node_refresh.resources.refresh import DueNodes, Phase, Refresh
from node_refresh.triggers.needs import NODE_TRIGGERS
from nodekeeper_common.clock import Clock, parse_time

ACTION_FAILED = "action_failed"


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        self._phase = Gauge(
            "node_refresh_phase", "1 for the current phase.", ["name", "phase"], registry=own
        )
        by_result = ["name", "result"]
        self._nodes = Counter(
            "node_refresh_nodes_total", "Turns of nodes, by result.", by_result, registry=own
        )
        self._evictions = Counter(
            "node_refresh_evictions_total",
            "Attempts to move a pod, by result.",
            by_result,
            registry=own,
        )
        self._drains = Histogram(
            "node_refresh_drain_duration_seconds",
            "From the cordon until the node was empty.",
            ["name"],
            buckets=(1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600),
            registry=own,
        )
        self._last = Gauge(
            "node_refresh_last_success_timestamp_seconds",
            "The end of the last complete cycle.",
            ["name"],
            registry=own,
        )
        self._due = Gauge(
            "node_refresh_next_due_timestamp_seconds",
            "When the cycle that is not complete yet is or was due. Absent while suspended.",
            ["name"],
            registry=own,
        )
        by_cause = ["name", "cause"]
        self._nodes_due = Gauge(
            "node_refresh_nodes_due", "Nodes that are due under `when`.", by_cause, registry=own
        )
        self._longest_due = Gauge(
            "node_refresh_longest_due_seconds",
            "How long the oldest of them has been due.",
            by_cause,
            registry=own,
        )
        self._failed = Gauge(
            "node_refresh_nodes_failed",
            "Nodes that stay cordoned after a failed action.",
            ["name"],
            registry=own,
        )
        self.overdue = Gauge(
            "nodekeeper_maintenances_overdue",
            "NodeMaintenances that are past their durationSeconds.",
            registry=own,
        )
        self._shown: set[str] = set()

    def show(self, refresh: Refresh, due: datetime | None) -> None:
        name = refresh.name
        self._shown.add(name)
        for phase in Phase:
            self._phase.labels(name, phase).set(phase == refresh.status.phase)
        for result in (*Result, ACTION_FAILED):  # From zero, so that increase() sees the first.
            self._nodes.labels(name, result)
        for result in ("evicted", "surged", "refused", "gone", "error"):
            self._evictions.labels(name, result)
        self._drains.labels(name)
        for gauge, moment in ((self._last, refresh.last), (self._due, due)):
            if moment:
                gauge.labels(name).set(moment.timestamp())
            else:
                gauge.remove_by_labels({"name": name})

    def show_needs(self, name: str, due: Iterable[DueNodes], failed: int, clock: Clock) -> None:
        self._failed.labels(name).set(failed)
        by_cause = {each.cause: each for each in due}
        for cause in NODE_TRIGGERS:
            found = by_cause.get(cause, DueNodes())
            self._nodes_due.labels(name, cause).set(found.nodes)
            waited = partial(_seconds_since, parse_time(found.since), clock)
            self._longest_due.labels(name, cause).set_function(waited)

    def count_node(self, name: str, result: str) -> None:
        if name in self._shown:
            self._nodes.labels(name, result).inc()

    def count_eviction(self, name: str, result: str) -> None:
        if name in self._shown:
            self._evictions.labels(name, result).inc()

    def time_drain(self, name: str, seconds: float) -> None:
        if name in self._shown:
            self._drains.labels(name).observe(max(seconds, 0))

    def forget(self, name: str) -> None:
        self._shown.discard(name)
        for metric in (
            self._phase,
            self._nodes,
            self._evictions,
            self._drains,
            self._last,
            self._due,
            self._nodes_due,
            self._longest_due,
            self._failed,
        ):
            metric.remove_by_labels({"name": name})


def _seconds_since(moment: datetime | None, clock: Clock) -> float:
    return max((clock() - moment).total_seconds(), 0) if moment else 0
