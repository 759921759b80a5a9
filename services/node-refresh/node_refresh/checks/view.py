"""The cluster at one moment, as the caches show it, and the request that the checks judge."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, TypeVar

from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Reason
from node_refresh.api.refresh import Refresh
from node_refresh.api.spec import ActionRules, DrainRules, HealthCheck
from node_refresh.cluster.caches import Caches
from node_refresh.cluster.pods import Pod
from node_refresh.pools.pool import Pool, Pools
from node_refresh.pools.standing import Standing
from node_refresh.settings import Settings
from nodekeeper_common import blockers
from nodekeeper_common.api.objects import key_of
from nodekeeper_common.nodes.node import Node

T = TypeVar("T")

_NAMING_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/instance")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The work that someone wants on a node, whether its NodeMaintenance exists yet or not."""

    node: Node
    drain: DrainRules
    action: ActionRules | None
    """None for a hold."""
    owner: Refresh | None = None
    """The NodeRefresh that wants it. None for work that is asked for by hand, or retried."""
    name: str = ""
    """Of its NodeMaintenance, which never counts against itself."""
    urgent: bool = False
    repair: bool = False
    """Whether the node is unhealthy."""
    deadline: datetime | None = None
    """When the pods' vetoes end."""

    @property
    def is_urgent_hold(self) -> bool:
        return self.urgent and self.action is None

    @classmethod
    def for_candidate(
        cls, refresh: Refresh, standing: Standing, node: Node, view: "View"
    ) -> "Request":
        return cls(
            node=node,
            drain=refresh.spec.drain,
            action=standing.action or refresh.spec.action,
            owner=refresh,
            repair=standing.unhealthy,
            deadline=deadline_of(refresh, view.pool(refresh).due_times.found_due(node.name)),
        )

    @classmethod
    def for_maintenance(cls, it: Maintenance, node: Node, view: "View") -> "Request":
        """While its NodeRefresh exists, that one's current drain rules apply."""
        owner, origin = view.caches.owner_of(it), it.spec.refresh
        owner = None if owner and owner.problem else owner
        return cls(
            node=node,
            drain=owner.spec.drain if owner else it.spec.drain,
            action=it.spec.action,
            owner=owner if it.routine else None,
            name=it.name,
            urgent=it.spec.urgent,
            repair=node.name in view.unhealthy,
            deadline=deadline_of(owner, origin.due_since) if owner and origin else None,
        )


def deadline_of(refresh: Refresh, found_due: datetime | None) -> datetime | None:
    seconds = refresh.spec.deadline_seconds
    return found_due + timedelta(seconds=seconds) if found_due and seconds else None


@dataclass
class View:
    """It remembers what it works out, so make a new one after every await."""

    caches: Caches
    pools: Pools
    now: datetime
    settings: Settings
    stale: str | None = None
    """Why the caches may have missed a change."""
    pause: blockers.Blocker | None = None
    ahead: str | None = None
    """The UID of a NodeRefresh whose pool is shown as its next cycle will find it, for `plan`."""
    _known: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """For what is the same for many nodes, so that a pass over a pool stays one pass."""
        if key not in self._known:
            self._known[key] = work_out()
        known: T = self._known[key]
        return known

    def pool(self, refresh: Refresh) -> Pool:
        pool_of = self.pools.upcoming if self.ahead == refresh.uid else self.pools.of
        return self.once(("pool", refresh.uid), lambda: pool_of(refresh, self.now))

    def refreshes_of(self, node: Node) -> list[Refresh]:
        found = (it for it in self.caches.refreshes if not it.deleting and it.spec.matches(node))
        return sorted(found, key=lambda it: it.name)

    def health_checks_for(self, request: Request) -> Sequence[HealthCheck]:
        """Work by hand gets the health checks of every pool that its node is in."""
        owners = [request.owner] if request.owner else self.refreshes_of(request.node)
        return tuple(dict.fromkeys(check for it in owners for check in it.spec.health_checks))

    def children_of(self, refresh: Refresh) -> list[Maintenance]:
        """Its NodeMaintenances that are not finished."""
        unfinished = (*self.caches.pending, *self.caches.admitted)
        found = (it for it in unfinished if it.spec.refresh and it.spec.refresh.uid == refresh.uid)
        return sorted(found, key=lambda it: it.node_name)

    def is_in_pool(self, it: Maintenance, refresh: Refresh) -> bool:
        """A Node that is deleted in the middle of the work stays in its pools."""
        return refresh.name in it.status.pools or it.node_name in self.pool(refresh).members

    def answers_for(self, refresh: Refresh) -> list[Maintenance]:
        """The admitted work whose trouble stops it: its own, and work by hand in its pool."""

        def counts(it: Maintenance) -> bool:
            owner = self.caches.owner_of(it)
            return owner.uid == refresh.uid if owner else self.is_in_pool(it, refresh)

        return sorted(filter(counts, self.caches.admitted), key=lambda it: it.node_name)

    def failures_of(self, refresh: Refresh) -> list[Maintenance]:
        failed = (it for it in self.answers_for(refresh) if it.failure)
        return self.once(("failures", refresh.uid), lambda: list(failed))

    def stopping(self, refresh: Refresh) -> list[Maintenance]:
        """Its failures if there are too many. A Node that vanished under its Job always is."""
        failures = self.failures_of(refresh)
        if len(failures) > refresh.spec.max_failures:
            return failures
        return [it for it in failures if it.failure and it.failure.reason is Reason.NODE_GONE]

    @cached_property
    def tolerated(self) -> set[str]:
        """The names of the failed NodeMaintenances that `maxFailures` lets go without a budget."""
        allowed, refused = set[str](), set[str]()
        for refresh in (
            self.caches.refreshes if any(it.failure for it in self.caches.admitted) else ()
        ):
            names = (it.name for it in self.failures_of(refresh) if it.status.recovered)
            (refused if self.stopping(refresh) else allowed).update(names)
        return allowed - refused

    @cached_property
    def in_progress(self) -> list[Maintenance]:
        """The work that uses the budget."""
        found = (it for it in self.caches.admitted if it.name not in self.tolerated)
        return sorted(found, key=lambda it: it.node_name)

    @cached_property
    def unhealthy(self) -> set[str]:
        """The nodes that any NodeRefresh finds unhealthy."""
        asking = (it for it in self.caches.refreshes if it.spec.when and it.spec.when.conditions)
        return {name for refresh in asking for name in self.pool(refresh).unhealthy}

    @cached_property
    def own_pod(self) -> Pod | None:
        """The leader's. None outside a cluster."""
        return self.caches.pods.get(key_of(self.settings.pod_namespace, self.settings.pod_name))

    def other_replicas(self) -> list[Pod]:
        """The pods that could take over from the leader, ready or not."""
        if not (own := self.own_pod) or not self.settings.leader_elect:
            return []
        # During an upgrade they belong to two ReplicaSets, and differ in their version labels.
        naming = {key: own.labels[key] for key in _NAMING_LABELS if key in own.labels}
        found = self.caches.pods_of[own.workload] if own.workload else self.caches.pods
        return [
            pod
            for pod in found
            if pod.running and pod.uid != own.uid and pod.namespace == own.namespace
            if (naming or own.workload) and naming.items() <= pod.labels.items()
        ]
