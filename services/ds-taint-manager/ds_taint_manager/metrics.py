"""The metrics, under the names that dashboards for node-taint-manager query."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized

from prometheus_client.core import (
    GaugeMetricFamily,
    Histogram,
    Metric,
    UnknownMetricFamily,
)
from prometheus_client.registry import Collector

from ds_taint_manager.policy.decision import Open, Wait
from nodekeeper_common.clock import Clock

_TIME_TO_READY = Histogram(
    "node_taint_manager_time_to_ready",
    "Seconds from a node's creation to its first release.",
    buckets=(0.1, 1, 2, 3, 5, *range(10, 61, 5), *range(70, 121, 10)),
)


class Metrics(Collector):
    """The gauges are computed at each scrape, so no series outlives its DaemonSet."""

    def __init__(self, nodes: Sized, waits: Callable[[], Iterable[Wait]], clock: Clock) -> None:
        self._nodes, self._waits, self._clock = nodes, waits, clock
        self._releases = 0

    def count(self, opening: Open, age_seconds: float) -> None:
        self._releases += 1
        if opening.first:
            _TIME_TO_READY.observe(max(age_seconds, 0))

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "node_taint_manager_nodes_monitored", "Nodes in the cluster.", len(self._nodes)
        )
        # This metric is untyped, because prometheus_client would append `_total` to a counter's
        # name.
        yield UnknownMetricFamily(
            "node_taint_manager_nodes_untainted", "Counter of releases.", self._releases
        )
        waiting = GaugeMetricFamily(
            "node_taint_manager_nodes_waiting",
            "Nodes that wait for this DaemonSet.",
            labels=["daemonset"],
        )
        awaited = Counter(need.daemon_set for wait in self._waits() for need in wait.awaited)
        for daemon_set, nodes in awaited.items():
            waiting.add_metric([daemon_set], nodes)
        yield waiting
        now = self._clock()
        earliest = min([now, *(wait.since for wait in self._waits())])
        yield GaugeMetricFamily(
            "node_taint_manager_longest_wait_seconds",
            "The longest that any node now behind the startup taint has waited.",
            (now - earliest).total_seconds(),
        )
