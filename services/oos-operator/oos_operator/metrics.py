"""The service's metrics. Those about nodes are worked out from the cache at each scrape."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import Counter
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nodekeeper_common.clock import Clock
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.store import Store
from oos_operator.policy.transitions import Transitions
from oos_operator.policy.verdicts import Guard
from oos_operator.policy.withheld import Withheld
from oos_operator.resources import out_of_service

FENCE_REQUESTS = Counter(
    "nodehealth_fence_requests_total",
    "Steps of a fence, through a BMC or the endpoint.",
    ["result"],
)
for _result in ("off", "pending", "error"):
    FENCE_REQUESTS.labels(_result)


@dataclass(slots=True)
class _Downtime:
    counted_to: datetime
    seconds: float = 0

    def count_to(self, moment: datetime) -> None:
        # A change can be dated before the last scrape, and a counter must never go back.
        if moment > self.counted_to:
            self.seconds += (moment - self.counted_to).total_seconds()
            self.counted_to = moment


class NodeHealth(Collector):
    def __init__(
        self,
        nodes: Store[Node],
        transitions: Transitions,
        withheld: Callable[[], Withheld],
        clock: Clock,
    ) -> None:
        """The change handler that updates `transitions` must be added before this one."""
        self._nodes, self._transitions, self._withheld, self._clock = (
            nodes,
            transitions,
            withheld,
            clock,
        )
        self._downtimes: dict[str, _Downtime] = {}
        nodes.on_change(self._changed)

    def _changed(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            self._downtimes.pop(old.name if old else "", None)
            return
        was_down, transition = (
            old is not None and not old.ready,
            self._transitions.of(new, self._clock()),
        )
        since = transition.known or max(transition.stated, new.created)
        if new.ready and was_down:
            self._downtimes[new.name].count_to(since)
        elif not new.ready and not was_down:
            downtime = self._downtimes.setdefault(new.name, _Downtime(since))
            downtime.counted_to = max(downtime.counted_to, since)

    def collect(self) -> Iterator[Metric]:
        yield self._by_node(
            CounterMetricFamily,
            "nodehealth_node_not_ready_seconds",
            "Time spent not Ready.",
            self._seconds_down,
        )
        yield self._by_node(
            GaugeMetricFamily,
            "nodehealth_node_currently_not_ready",
            "1 while not Ready.",
            lambda node: not node.ready,
        )
        yield self._by_node(
            GaugeMetricFamily,
            "nodehealth_node_tainted",
            "1 while it has our out-of-service taint.",
            lambda node: out_of_service.our_taint(node) is not None,
        )
        withheld = GaugeMetricFamily(
            "nodehealth_nodes_withheld", "Nodes that a guard blocks.", labels=["reason"]
        )
        for guard in Guard:
            withheld.add_metric([guard], len(self._withheld()[guard]))
        yield withheld
        blocked = GaugeMetricFamily(
            "nodehealth_node_blocked",
            "1 for a node that waits for a person.",
            labels=["node", "reason"],
        )
        for guard in (Guard.NO_PROOF, Guard.MAINTENANCE, Guard.OLD_BOOT):
            for name in self._withheld()[guard]:
                blocked.add_metric([name, guard], 1)
        yield blocked

    def _by_node(
        self,
        kind: type[CounterMetricFamily | GaugeMetricFamily],
        name: str,
        meaning: str,
        value: Callable[[Node], float],
    ) -> Metric:
        family = kind(name, meaning, labels=["node"])
        for node in self._nodes:
            family.add_metric([node.name], value(node))
        return family

    def _seconds_down(self, node: Node) -> float:
        downtime = self._downtimes.get(node.name)
        if downtime and not node.ready:
            downtime.count_to(self._clock())
        return downtime.seconds if downtime else 0


@dataclass(eq=False)
class BmcHealth(Collector):
    results: Callable[[], Mapping[str, str | None]]
    file_problem: Callable[[], str | None]

    def collect(self) -> Iterator[Metric]:
        results = self.results()
        passed = GaugeMetricFamily(
            "nodehealth_bmc_ok", "1 if the node's BMC passed its last check.", labels=["node"]
        )
        for name, problem in results.items():
            passed.add_metric([name], problem is None)
        yield passed
        count = sum(map(bool, [self.file_problem(), *results.values()]))
        meaning = "Nodes that could not be fenced, plus one for a bad FENCE_REDFISH_FILE."
        yield GaugeMetricFamily("nodehealth_bmc_problems", meaning, value=count)
