"""Moves a single replica by restarting its Deployment, so that the new pod comes first."""

from node_refresh.leader import Leader
from node_refresh.resources import workloads
from node_refresh.resources.pods import PODS, Pod
from node_refresh.resources.progress import Progress
from node_refresh.resources.request import Request
from node_refresh.resources.workloads import WORKLOADS, Workload
from nodekeeper_common.clock import format_micro_time
from nodekeeper_common.errors import ApiError, MissingPermissionError


class Surge:
    def __init__(self, leader: Leader, progress: Progress) -> None:
        self._leader, self._stamp = leader, format_micro_time(progress.since)

    async def begin(self, request: Request, owner: Workload, pod: Pod) -> bool:
        """Whether the pod is now on its way out. If not, it has to be evicted."""
        # A pod with our stamp is the replacement, come back to this node.
        if pod.restarted_at == self._stamp:
            return False
        workload = await self._read(owner)
        if not (workload and workload.single):
            return False
        reader = self._leader.reader()
        why = await workloads.why_no_surge(
            reader.client, workload, pod, await reader.budgets_for([pod])
        )
        if why := why or await self._restart(request, workload, pod):
            self._give_up(request, workload, why)
        return not why

    async def goes_on(self, request: Request, owner: Workload, pod: Pod) -> bool:
        """An operator that owns the Deployment may put its template back at any time."""
        workload = await self._read(owner)
        if workload and not workload.rolling and workload.restarted_at == pod.restarted_at:
            self._give_up(request, workload, "its restart was reverted")
        return bool(workload and workload.rolling) or await self._has_left(pod)

    async def _has_left(self, pod: Pod) -> bool:
        """The rollout may have ended since the pod was listed."""
        now = await self._leader.client.find(PODS, pod.name, namespace=pod.namespace)
        return not now or now.terminating

    async def _read(self, owner: Workload) -> Workload | None:
        resource = WORKLOADS[owner.kind]
        return await self._leader.client.find(resource, owner.name, namespace=owner.namespace)

    async def _restart(self, request: Request, workload: Workload, pod: Pod) -> str | None:
        """Returns why, if admission refuses or undoes the restart."""
        leader = self._leader
        on_its_way = workload.rolling and workload.restarted_at != pod.restarted_at
        if on_its_way or workload.restarted_at == self._stamp:  # Even if that rollout has ended.
            return None
        try:
            restarted = await workloads.restart(leader.client, workload, self._stamp)
        except ApiError as cause:
            if not cause.refused or isinstance(cause, MissingPermissionError):
                raise
            return f"its restart was refused: {cause}"
        if not restarted.rolling:
            return "admission undid its restart"
        leader.metrics.count_eviction(request.by, "surged")
        leader.announce(request.by, request.node, "Surging", f"restarted Deployment {workload.key}")
        return None

    def _give_up(self, request: Request, workload: Workload, why: str) -> None:
        message = f"Deployment {workload.key} is evicted as usual, since {why}"
        self._leader.announce(request.by, request.node, "CannotSurge", message, warning=True)
