"""What a drain does with each pod that is on the node now."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from node_refresh.api.maintenance_status import WorkloadRecord
from node_refresh.blockers import Blocker, blocked
from node_refresh.checks import do_not_disrupt
from node_refresh.checks import pods as pod_checks
from node_refresh.checks.view import View
from node_refresh.cluster.pods import Pod
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.workloads import workload_of
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

# The scheduler can still bind a pod just after the cordon. One that comes later has ignored it.
_AFTER_CORDON = timedelta(seconds=10)


@dataclass
class DrainPlan:
    going: list[Pod] = field(default_factory=list)
    """The pods to evict, and those that are terminating."""
    staying: list[Pod] = field(default_factory=list)
    """The pods that return after each eviction, and may stay as a DaemonSet's do."""
    vetoes: list[Blocker] = field(default_factory=list)
    """These undo the drain."""
    waits: list[Blocker] = field(default_factory=list)
    """These may end by themselves."""
    workloads: tuple[WorkloadRecord, ...] = ()
    """The status's, with the returning pods that are now chosen for eviction."""

    @property
    def drained(self) -> bool:
        return not (self.going or self.vetoes or self.waits)


def plan_drain(f: Facts, node: Node) -> DrainPlan:
    request, view = f.request(node), f.view
    plan = DrainPlan(vetoes=list(pod_checks.vetoes(request, view, f.read.jobs)))
    records = {workload_of(it): it for it in f.status.workloads}
    protected = {it.pod.uid for it in plan.vetoes if it.pod}
    for pod in (it for it in pod_checks.to_evict(request, view) if it.uid not in protected):
        record = records.get(pod.workload) if pod.workload else None
        if not (record and _ignored_cordon(pod, f)) or pod.uid in record.evicted:
            plan.going.append(pod)
        elif len(record.evicted) < max(record.pods, 1) * _evictions_of(pod, view):
            records[workload_of(record)] = replace(record, evicted=(*record.evicted, pod.uid))
            plan.going.append(pod)
        elif why := why_it_cannot_stay(pod):
            message = f"pod {pod.key} returns to the node after each eviction, and {why}"
            plan.vetoes.append(
                blocked(message, "remove its toleration of the cordon, or its nodeName", pod)
            )
        elif not pod.pending and (
            closed := [it.key for it in view.caches.budgets_over(pod) if it.allowed < 1]
        ):
            message = (
                f"pod {pod.key} has returned, and budget {closed[0]} allows no disruption of it"
            )
            plan.waits.append(Blocker("PodReturned", message, "open the budget", pod=pod))
        else:
            plan.staying.append(pod)
    plan.workloads = tuple(records.values())
    if request.drain.evict:
        plan.going += (it for it in pod_checks.leaving(node.name, view) if it.terminating)
    if running := sorted(pod.key for pod in pod_checks.awaited(request, view)):
        message = f"waiting for pods to finish: {listing(running)}"
        until = None if pod_checks.vetoes_have_ended(request, view) else request.deadline
        plan.waits.append(Blocker("WaitingForPods", message, "let them finish", until))
        plan.going = []
    if (veto := do_not_disrupt.blocker(node)) and not plan.drained:
        plan.going, plan.vetoes = [], [veto]
    return plan


def why_it_cannot_stay(pod: Pod) -> str | None:
    if pod.volume_claims or pod.ephemeral_claims:
        return "has a persistent volume"
    return "belongs to a StatefulSet" if pod.is_of("StatefulSet") else None


def _ignored_cordon(pod: Pod, f: Facts) -> bool:
    # On a node that is held for days, a pod can also land during someone's brief uncordon.
    since = None if f.status.hold_time else f.status.cordon_time
    return pod.ignores_cordon or bool(since and pod.created and pod.created > since + _AFTER_CORDON)


def _evictions_of(pod: Pod, view: View) -> int:
    """Our own standby avoids a drained node if it can, so a second try would change nothing."""
    return 1 if any(it.uid == pod.uid for it in view.other_replicas()) else 2


def next_to_go(
    pods: Sequence[Pod], no_place: Collection[str], refused: Collection[str], view: View
) -> list[Pod]:
    """The pods to evict now: ordinary ones, then system-critical ones, then those with no place.

    Others may need the critical pods while they shut down, and a pod with no place is down until
    the uncordon. But some budgets open only once another pod has left, so a group in which every
    pod has been refused doesn't hold up the next.
    """
    chosen: list[Pod] = []
    for rank in range(3):
        group = [it for it in pods if (2 if it.uid in no_place else int(it.critical)) == rank]
        waiting = set(_last_ready(group, view)) if chosen and rank == 2 else set()
        chosen += (it for it in group if it.uid not in waiting)
        if any(it.uid not in refused for it in group):
            break
    return chosen


def _last_ready(pods: Sequence[Pod], view: View) -> Iterator[str]:
    """For each workload that has ready pods only among these, the UID of one of them."""
    uids = {pod.uid for pod in pods}
    for workload, pod in {it.workload: it for it in pods if it.serving}.items():
        others = view.caches.pods_of[workload] if workload else ()
        if not any(it.serving and it.uid not in uids for it in others):
            yield pod.uid
