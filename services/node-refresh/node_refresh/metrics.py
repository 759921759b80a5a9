"""The metrics of node-refresh. Only the leader exports them, and only for objects that exist."""

from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from node_refresh.resources.progress import Result
from node_refresh.resources.refresh import Phase, Refresh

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
        ):
            metric.remove_by_labels({"name": name})
