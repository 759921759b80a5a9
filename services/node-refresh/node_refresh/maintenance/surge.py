"""Moves a single replica by restarting its Deployment, so that the new pod comes first."""

from node_refresh.cluster import workloads
from node_refresh.cluster.pods import PODS, Pod
from node_refresh.cluster.workloads import DEPLOYMENTS, Scalable
from node_refresh.context import Context
from node_refresh.maintenance.facts import Facts
from nodekeeper_common.clock import format_micro_time
from nodekeeper_common.errors import ApiError, MissingPermissionError
from nodekeeper_common.nodes.node import Node


class Surge:
    def __init__(self, context: Context, f: Facts, node: Node) -> None:
        self._context, self._it, self._node = context, f.it, node
        self._stamp = format_micro_time(f.status.cordon_time or f.now)

    async def begin(self, pod: Pod) -> bool:
        """Whether the pod is now on its way out. If not, it has to be evicted."""
        # A pod with our stamp is the replacement, which has come back to this node.
        if pod.restarted_at == self._stamp:
            return False
        if not ((deployment := await self._read(pod)) and deployment.wanted == 1):
            return False
        context = self._context
        why = await workloads.why_no_surge(
            context.client, deployment, pod, context.caches.budgets_over(pod)
        )
        if why := why or await self._restart(deployment, pod):
            self._give_up(deployment, why)
        return not why

    async def goes_on(self, pod: Pod) -> bool:
        """An operator that owns the Deployment may put its template back at any time."""
        deployment = await self._read(pod)
        if deployment and not deployment.rolling and deployment.restarted_at == pod.restarted_at:
            self._give_up(deployment, "its restart was reverted")
        return bool(deployment and deployment.rolling) or await self._has_left(pod)

    async def _has_left(self, pod: Pod) -> bool:
        """The rollout may have ended since the cache saw the pod."""
        now = await self._context.client.find(PODS, pod.name, namespace=pod.namespace)
        return not now or now.terminating

    async def _read(self, pod: Pod) -> Scalable | None:
        if not (pod.workload and pod.is_of("Deployment")):
            return None
        return await self._context.client.find(
            DEPLOYMENTS, pod.workload.name, namespace=pod.namespace
        )

    async def _restart(self, deployment: Scalable, pod: Pod) -> str | None:
        """Returns why, if admission refuses or undoes the restart."""
        context = self._context
        on_its_way = deployment.rolling and deployment.restarted_at != pod.restarted_at
        if on_its_way or deployment.restarted_at == self._stamp:  # Even if that rollout has ended.
            return None
        try:
            restarted = await workloads.restart(context.client, deployment, self._stamp)
        except ApiError as cause:
            if not cause.refused or isinstance(cause, MissingPermissionError):
                raise
            return f"its restart was refused: {cause}"
        if not restarted.rolling:
            return "admission undid its restart"
        context.metrics.count_eviction(self._it.mark_name, "surged")
        context.announce(self._it, "Surging", f"restarted Deployment {deployment.key}")
        return None

    def _give_up(self, deployment: Scalable, why: str) -> None:
        message = f"Deployment {deployment.key} is evicted as usual, since {why}"
        self._context.announce(self._it, "CannotSurge", message, warning=True)
