"""The objects that node-refresh decides from, with their indexes. Nothing here makes a request."""

from collections.abc import Collection
from dataclasses import dataclass, field

from node_refresh.api.maintenance import Maintenance
from node_refresh.api.mark import has_traces
from node_refresh.api.refresh import Refresh
from node_refresh.cluster.budgets import DisruptionBudget
from node_refresh.cluster.pods import Pod, Workload
from node_refresh.cluster.volumes import Attachment
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.store import Store


@dataclass
class Caches:
    """The controller fills these by watches, and the `nodekeeper` command by lists."""

    nodes: Store[Node] = field(default_factory=Store)
    refreshes: Store[Refresh] = field(default_factory=Store)
    maintenances: Store[Maintenance] = field(default_factory=Store)
    pods: Store[Pod] = field(default_factory=Store)
    budgets: Store[DisruptionBudget] = field(default_factory=Store)
    attachments: Store[Attachment] = field(default_factory=Store)

    def __post_init__(self) -> None:
        self._nodes = self.nodes.index(_node_groups)
        self._open = self.maintenances.index(lambda it: [] if it.finished else [it.uses_budget])
        self._records = self.maintenances.index(lambda it: [it.node_name])
        self._budgets = self.budgets.index(DisruptionBudget.index_keys)
        self._pods_with = self.pods.index(_pod_groups)
        self.pods_on = self.pods.index(lambda pod: [pod.node])
        self.pods_of = self.pods.index(lambda pod: [pod.workload] if pod.workload else [])
        self.awaiting = self.maintenances.index(_awaited_workloads)
        self.attached_to = self.attachments.index(lambda it: [it.node])

    @property
    def control_plane(self) -> Collection[Node]:
        return self._nodes["control plane"]

    @property
    def maybe_unavailable(self) -> Collection[Node]:
        """Every node that is down, cordoned or on its way out is among these."""
        return self._nodes["maybe unavailable"]

    @property
    def marked(self) -> Collection[Node]:
        return self._nodes["marked"]

    @property
    def pending(self) -> Collection[Maintenance]:
        return self._open[False]

    @property
    def admitted(self) -> Collection[Maintenance]:
        """The NodeMaintenances between their admission and their end."""
        return self._open[True]

    @property
    def pods_with_anti_affinity(self) -> Collection[Pod]:
        return self._pods_with["anti-affinity"]

    @property
    def pods_with_hours(self) -> Collection[Pod]:
        return self._pods_with["hours"]

    def records_of(self, node: str) -> list[Maintenance]:
        """All NodeMaintenances of a node, in the order in which they ended. Open ones are last."""
        return sorted(self._records[node], key=lambda it: it.order)

    def open_on(self, node: str) -> list[Maintenance]:
        """Those that are not finished, the oldest first."""
        unfinished = (it for it in self._records[node] if not it.finished)
        return sorted(unfinished, key=lambda it: (it.created, it.name))

    def owner_of(self, maintenance: Maintenance) -> Refresh | None:
        """The NodeRefresh that created it, unless that has been deleted."""
        origin = maintenance.spec.refresh
        owner = self.refreshes.get(origin.name) if origin else None
        return (
            owner if owner and origin and owner.uid == origin.uid and not owner.deleting else None
        )

    def budgets_over(self, pod: Pod) -> list[DisruptionBudget]:
        near = (self._budgets[pod.namespace, *label] for label in (("", ""), *pod.labels.items()))
        found = (it for budgets in near for it in budgets)
        return [it for it in found if it.selector and it.selector.matches(pod.labels)]


def _awaited_workloads(it: Maintenance) -> list[Workload]:
    records = it.status.workloads if it.uses_budget else ()
    return [Workload(each.kind, each.namespace, each.name) for each in records]


def _node_groups(node: Node) -> list[str]:
    groups = {
        "control plane": node.is_control_plane,
        "maybe unavailable": not node.ready or node.cordoned or node.deleted or node.taints,
        "marked": has_traces(node),
    }
    return [name for name, member in groups.items() if member]


def _pod_groups(pod: Pod) -> list[str]:
    groups = ["anti-affinity"] if pod.constraints.anti_affinity else []
    return [*groups, "hours"] if any(it.hours for it in pod.protections) else groups
