"""The metrics of node-refresh. Only the leader exports them, and only for objects that exist."""

from datetime import datetime

from prometheus_client import Counter, Gauge, Histogram

from node_refresh.progress import Result
from node_refresh.refresh import Phase, Refresh

ACTION_FAILED = "action_failed"

_PHASE = Gauge("node_refresh_phase", "1 for the current phase.", ["name", "phase"])
_NODES = Counter("node_refresh_nodes_total", "Turns of nodes, by result.", ["name", "result"])
_EVICTIONS = Counter(
    "node_refresh_evictions_total", "Attempts to move a pod, by result.", ["name", "result"]
)
_DRAINS = Histogram(
    "node_refresh_drain_duration_seconds",
    "From the cordon until the node was empty.",
    ["name"],
    buckets=(1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600),
)
_LAST = Gauge(
    "node_refresh_last_success_timestamp_seconds", "The end of the last complete cycle.", ["name"]
)
_DUE = Gauge(
    "node_refresh_next_due_timestamp_seconds",
    "When the cycle that is not complete yet is or was due. Absent while suspended.",
    ["name"],
)
_shown: set[str] = set()


def show(refresh: Refresh, due: datetime | None) -> None:
    name = refresh.name
    _shown.add(name)
    for phase in Phase:
        _PHASE.labels(name, phase).set(phase == refresh.status.phase)
    for result in (*Result, ACTION_FAILED):  # From zero, so that increase() sees the first.
        _NODES.labels(name, result)
    for result in ("evicted", "surged", "refused", "gone", "error"):
        _EVICTIONS.labels(name, result)
    _DRAINS.labels(name)
    for gauge, moment in ((_LAST, refresh.last), (_DUE, due)):
        if moment:
            gauge.labels(name).set(moment.timestamp())
        else:
            gauge.remove_by_labels({"name": name})


def count_node(name: str, result: str) -> None:
    if name in _shown:
        _NODES.labels(name, result).inc()


def count_eviction(name: str, result: str) -> None:
    if name in _shown:
        _EVICTIONS.labels(name, result).inc()


def time_drain(name: str, seconds: float) -> None:
    if name in _shown:
        _DRAINS.labels(name).observe(max(seconds, 0))


def forget(name: str) -> None:
    _shown.discard(name)
    for metric in (_PHASE, _NODES, _EVICTIONS, _DRAINS, _LAST, _DUE):
        metric.remove_by_labels({"name": name})


def forget_all() -> None:
    for name in list(_shown):
        forget(name)
