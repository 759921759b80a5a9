"""The healthy state of a node's workloads and daemons, and whether they are back to it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from node_refresh.api.maintenance_status import DaemonRecord, Status, WorkloadRecord
from node_refresh.checks import pods as pod_checks
from node_refresh.checks.daemons import Instances
from node_refresh.checks.view import Request, View
from node_refresh.cluster.daemons import ready_daemons
from node_refresh.cluster.pods import Pod, Workload
from node_refresh.cluster.workloads import SCALABLES
from node_refresh.maintenance.facts import Facts
from nodekeeper_common.nodes.node import Node


@dataclass(frozen=True)
class Lag:
    message: str
    starting: bool
    """Whether it has a pod that has a node and is not ready yet."""
    certain: bool
    """If not, a pod is missing, and its controller may no longer want one."""


def workload_of(record: WorkloadRecord) -> Workload:
    return Workload(record.kind, record.namespace, record.name)


def is_scalable(record: WorkloadRecord) -> bool:
    """Whether we can read how many pods it wants."""
    return record.api_version == "apps/v1" and record.kind in SCALABLES


def noting_workloads(status: Status, request: Request, view: View) -> Status:
    """With every workload that the work disrupts, and the most pods that each has had ready."""
    records = {workload_of(it): it for it in status.workloads}
    finishing = {pod.uid for pod in pod_checks.awaited(request, view)}
    own = [view.own_pod] if view.own_pod and view.own_pod.node == request.node.name else []
    pods = [it for it in (*pod_checks.leaving(request.node.name, view), *own) if it.running]
    for pod in (it for it in pods if it.uid not in finishing):
        if (workload := pod.workload) and workload not in records:
            returning = tuple(
                it.uid for it in pods if it.workload == workload and it.ignores_cordon
            )
            records[workload] = WorkloadRecord(
                workload.kind,
                workload.namespace,
                workload.name,
                api_version=pod.owner_api_version,
                pods=len(returning),
                evicted=returning,
            )
    for workload, record in records.items():
        # A Job's pod may finish, so nothing says that it should be ready again.
        if workload.kind != "Job":
            ready = sum(pod.serving for pod in view.caches.pods_of[workload])
            records[workload] = replace(record, ready=max(record.ready, ready))
    return replace(status, workloads=tuple(records.values()))


def noting_daemons(status: Status, node: Node, pods: Iterable[Pod]) -> Status:
    """With every daemon that is ready now. One that was ready before stays in the list."""
    records = {it.name: it for it in status.daemons}
    for name, ready in ready_daemons(pods).items():
        records[name] = DaemonRecord(name, node.boot_id, tuple(sorted(it.instance for it in ready)))
    return replace(status, daemons=tuple(records.values()))


def noting_pods_that_stay(status: Status, pods: Collection[Pod]) -> Status:
    """Call this before a reboot."""
    records = (
        replace(
            it,
            instances=tuple(
                pod.instance for pod in pods if pod.workload == workload_of(it) and pod.serving
            ),
        )
        for it in status.workloads
    )
    return replace(status, workloads=tuple(records))


def noting_restarts(f: Facts) -> Status:
    """A patch can restart pods before its reboot, and those must not pass for the new boot's."""
    seen, boot = f.read.same_boot, f.node.boot_id if f.node else None
    records = (
        replace(it, instances=seen[it.name]) if it.name in seen and it.boot_id == boot else it
        for it in f.status.daemons
    )
    return replace(f.status, daemons=tuple(records))


def from_old_boot(status: Status, node: Node) -> Instances:
    return {it.name: it.instances for it in status.daemons if it.boot_id != node.boot_id}


def lagging(f: Facts) -> Iterator[Lag]:
    """The workloads that have fewer pods ready than at their best, and than they now want."""
    rebooted = any(run.new_boot_id for run in f.status.runs)
    for record in f.status.workloads:
        workload, needed = workload_of(record), record.ready
        pods = [it for it in f.view.caches.pods_of[workload] if it.running]
        if workload in f.read.wanted:
            wanted = f.read.wanted[workload]
            needed = min(needed, len(pods) if wanted is None else wanted)
        lingering = sum(rebooted and it.ready and it.instance in record.instances for it in pods)
        if (ready := sum(it.ready for it in pods) - lingering) < needed:
            starting = bool(lingering) or any(it.node and not it.ready for it in pods)
            certain = is_scalable(record) or ready < len(pods)
            yield Lag(f"{workload} has {ready} of {needed} ready", starting, certain)
