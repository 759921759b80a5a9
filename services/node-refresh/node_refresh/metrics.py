"""The metrics of node-refresh. Only the leader exports them, and only for objects that exist."""

from datetime import datetime, timedelta
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from node_refresh.api.refresh import DueNodes, Phase, Refresh
from node_refresh.checks.order import is_up_to_date
from node_refresh.checks.view import View, deadline_of
from node_refresh.pools.standing import State
from node_refresh.triggers import TRIGGERS
from nodekeeper_common.clock import Clock, parse_time

_NODE_RESULTS = (
    "success",
    "timeout",
    "blocked",
    "interrupted",
    "abandoned",
    "gone",
    "action_failed",
)
_EVICTION_RESULTS = ("evicted", "surged", "refused", "gone", "error")


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        self._by_name: list[Counter | Gauge | Histogram] = []
        self._shown: set[str] = set()

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            self._by_name.append(made := Gauge(name, text, ["name", *labels], registry=own))
            return made

        def counter(name: str, text: str) -> Counter:
            self._by_name.append(made := Counter(name, text, ["name", "result"], registry=own))
            return made

        self._phase = gauge("node_refresh_phase", "1 for the current phase.", "phase")
        self._results = counter(
            "node_refresh_nodes_total", "Nodes whose work has ended, by result."
        )
        self._evictions = counter(
            "node_refresh_evictions_total", "Attempts to move a pod, by result."
        )
        self._drains = Histogram(
            "node_refresh_drain_duration_seconds",
            "From the cordon until the node was empty.",
            ["name"],
            buckets=(1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600),
            registry=own,
        )
        self._by_name.append(self._drains)
        self._last = gauge(
            "node_refresh_last_success_timestamp_seconds", "The end of the last complete cycle."
        )
        self._due = gauge(
            "node_refresh_next_due_timestamp_seconds",
            "When the cycle that is not complete yet is or was due. Absent while suspended.",
        )
        self._due_since = gauge(
            "node_refresh_due_since_timestamp_seconds",
            "When the node that has waited longest was found due. Absent while suspended.",
        )
        self._deadline = gauge(
            "node_refresh_deadline_timestamp_seconds",
            "The earliest deadline of a node that is not done. Absent without deadlineSeconds.",
        )
        self._deadline_length = gauge(
            "node_refresh_deadline_seconds", "spec.deadlineSeconds, if it is set."
        )
        self._nodes_due = gauge(
            "node_refresh_nodes_due", "Nodes that are due under `when`.", "cause"
        )
        self._longest_due = gauge(
            "node_refresh_longest_due_seconds",
            "How long the oldest of those nodes has been due.",
            "cause",
        )
        self._failed = gauge(
            "node_refresh_nodes_failed", "Nodes whose action failed, and has not succeeded since."
        )
        self._states = gauge(
            "node_refresh_pool_nodes", "The pool's nodes, as `nodekeeper report` has them.", "state"
        )
        self._up_to_date = gauge(
            "node_refresh_up_to_date", "1 while no node is due, failed or skipped."
        )
        self.overdue = Gauge(
            "nodekeeper_maintenances_overdue",
            "NodeMaintenances that are past their durationSeconds.",
            registry=own,
        )

    def begin(self, name: str) -> None:
        """The counters start from zero, so that increase() sees the first."""
        if name not in self._shown:
            self._shown.add(name)
            self._drains.labels(name)
            for counter, results in (
                (self._results, _NODE_RESULTS),
                (self._evictions, _EVICTION_RESULTS),
            ):
                for result in results:
                    counter.labels(name, result)

    def show(self, refresh: Refresh, due: datetime | None, view: View, clock: Clock) -> None:
        name, pool = refresh.name, view.pool(refresh)
        for phase in Phase:
            self._phase.labels(name, phase).set(phase == refresh.status.phase)
        for state in State:
            self._states.labels(name, state).set(pool.states[state])
        self._failed.labels(name).set(pool.states[State.FAILED])
        self._up_to_date.labels(name).set(is_up_to_date(refresh, view))
        length = refresh.spec.deadline_seconds
        due_since = pool.due_times.first_found()
        _set(self._deadline_length, name, length)
        for gauge, moment in (
            (self._last, refresh.last),
            (self._due, due),
            (self._due_since, None if refresh.spec.suspend else due_since),
            (self._deadline, deadline_of(refresh, due_since)),
        ):
            _set(gauge, name, moment.timestamp() if moment else None)
        by_cause = {each.cause: each for each in pool.due_times.by_cause()}
        for cause in TRIGGERS:
            found = by_cause.get(cause, DueNodes())
            self._nodes_due.labels(name, cause).set(found.nodes)
            waited = partial(_seconds_since, parse_time(found.since), clock)
            self._longest_due.labels(name, cause).set_function(waited)

    def count_node(self, name: str, result: str) -> None:
        if name in self._shown:
            self._results.labels(name, result).inc()

    def count_eviction(self, name: str, result: str) -> None:
        if name in self._shown:
            self._evictions.labels(name, result).inc()

    def time_drain(self, name: str, took: timedelta) -> None:
        if name in self._shown:
            self._drains.labels(name).observe(max(took.total_seconds(), 0))

    def forget(self, name: str) -> None:
        self._shown.discard(name)
        for metric in self._by_name:
            metric.remove_by_labels({"name": name})


def _set(gauge: Gauge, name: str, value: float | None) -> None:
    if value is None:
        gauge.remove_by_labels({"name": name})
    else:
        gauge.labels(name).set(value)


def _seconds_since(moment: datetime | None, clock: Clock) -> float:
    return max((clock() - moment).total_seconds(), 0) if moment else 0
