"""Reads what a step needs beyond the caches."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import timedelta

from node_refresh.actions import disrupts
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Step
from node_refresh.checks import BEFORE_ACTION, daemons
from node_refresh.checks import pods as pod_checks
from node_refresh.checks.check import run_checks
from node_refresh.cluster.daemons import ready_daemons
from node_refresh.cluster.jobs import JOBS
from node_refresh.cluster.pods import Workload
from node_refresh.cluster.workloads import SCALABLES
from node_refresh.context import Context
from node_refresh.maintenance import workloads
from node_refresh.maintenance.ending import daemons_to_await
from node_refresh.maintenance.facts import Facts, Readings
from nodekeeper_common.concurrency import read_each
from nodekeeper_common.errors import ApiError, UnreadableError

# A replacement pod normally appears at once, and then its workload need not be read.
_PATIENCE = timedelta(seconds=5)

Gather = Callable[[Facts, Context], Awaitable[Readings]]


async def gather(it: Maintenance, context: Context) -> tuple[Readings, ApiError | None]:
    """A failed read is reported in the readings, so that the step's timeout still applies."""
    read = Readings()
    try:
        for each in _GATHERED[it.step]:
            read = await each(Facts(it, context.view(), read), context)
    except (ApiError, UnreadableError) as cause:
        error = cause if isinstance(cause, ApiError) else ApiError(str(cause))
        return Readings(error=str(cause)), error
    return read, None


async def _node(f: Facts, context: Context) -> Readings:
    """A cache that is behind could lack our own mark, which would look like someone's edit."""
    if f.node and not (f.mark or f.shares_node):
        await context.nodes.refresh(f.name)
    return f.read


async def _pods(f: Facts, context: Context) -> Readings:
    """Only a view that is current proves that no pod is left."""
    await context.read_pods(f.name)
    return f.read


async def _job(f: Facts, context: Context) -> Readings:
    if not (f.status.runs and (ref := f.run.job)) or f.run.done_time:
        return f.read
    job = await context.client.find(JOBS, ref.name, namespace=ref.namespace)
    job = job if job and ref.uid in {"", job.uid} else None
    if f.it.step is Step.ACTING and job:
        progress = context.job_progress(f.name, job.uid)
        uncordoned = f.node and not f.node.cordoned
        # What follows starts the Job or cancels it, so it must not rest on a cache.
        if not job.started or ((uncordoned or f.paused) and not (progress and progress.started)):
            await context.read_pause()
            await context.nodes.refresh(f.name)
            await context.read_pods(f.name)
    return replace(f.read, job=job, job_progress=context.job_progress(f.name, ref.uid))


async def _job_pod(f: Facts, context: Context) -> Readings:
    """Pods and Nodes have separate watches, so neither shows what came first without a read."""
    job, run = f.read.job, f.run
    if not job:
        return f.read
    rebooted_first = run.waiting and f.node and f.node.boot_id != run.boot_id
    failed_first = job.failure and run.exit_code is None
    if rebooted_first or failed_first:
        await context.read_pods(f.name)
    progress = context.job_progress(f.name, job.uid)
    # A reboot from before the Job's start must not pass for the Job's own.
    if run.action.expect_reboot and run.waiting and progress and progress.ran:
        await context.nodes.refresh(f.name)
    return replace(f.read, job_progress=progress)


async def _before_deletion(f: Facts, context: Context) -> Readings:
    if f.node and not (f.run.job or f.node.deleted):
        await context.read_pause()
        await context.read_pods(f.name)
    return f.read


async def _jobs_of_pods(f: Facts, context: Context) -> Readings:
    running = f.it.step is Step.ACTING and f.read.job and f.read.job.started
    if not f.node or running:
        return f.read
    # A held node is looked at for days, so there an answer from the last 30 seconds will do.
    reader = context.reader if f.must_stay_held else context.fresh_reader()
    return replace(f.read, jobs=await pod_checks.gather(f.request(f.node), f.view, reader))


async def _kept_volumes(f: Facts, context: Context) -> Readings:
    if not (f.node and f.view.caches.attached_to[f.name]):
        return f.read
    evicts = f.request(f.node).drain.evict
    going = {pod.uid for pod in pod_checks.leaving(f.name, f.view)} if evicts else set()
    staying = [pod for pod in f.pods if not pod.finished and pod.uid not in going]
    claims = [
        (it.namespace, name) for it in staying for name in (*it.volume_claims, *it.ephemeral_claims)
    ]
    kept = await read_each(claims, context.reader.volume_of)
    return replace(f.read, kept_volumes=set(kept.values()))


async def _checks(f: Facts, context: Context) -> Readings:
    if not (f.node and disrupts(f.next_action)):
        return f.read
    found = await run_checks(BEFORE_ACTION, f.request(f.node), f.view, context.fresh_reader())
    return replace(f.read, before_action=found.blockers)


async def _restarts(f: Facts, context: Context) -> Readings:
    """The pods are seen before the Node is read, so they are from its boot or an earlier one."""
    seen = {
        name: tuple(sorted(it.instance for it in pods))
        for name, pods in ready_daemons(f.pods).items()
    }
    boot = f.node.boot_id if f.node else None
    if all(
        seen.get(it.name, it.instances) == it.instances
        for it in f.status.daemons
        if it.boot_id == boot
    ):
        return f.read
    node = await context.nodes.refresh(f.name)
    return replace(f.read, same_boot=seen) if node and node.boot_id == boot else f.read


async def _daemon_sets(f: Facts, context: Context) -> Readings:
    if not f.node or f.run.done_time:
        return f.read
    return replace(
        f.read, daemon_sets=await daemons.gather(f.node, f.run.daemons, context.fresh_reader())
    )


async def _missing_daemon_sets(f: Facts, context: Context) -> Readings:
    names = [it for it in daemons_to_await(f) if it not in ready_daemons(f.pods)]
    if not (f.node and names and f.status.release_time):
        return f.read
    return replace(f.read, daemon_sets=await daemons.gather(f.node, names, context.fresh_reader()))


async def _wanted_replicas(f: Facts, context: Context) -> Readings:
    async def read(workload: Workload) -> int | None:
        found = await context.client.find(
            SCALABLES[workload.kind], workload.name, namespace=workload.namespace
        )
        return found.wanted if found else None

    if f.status.recovered if f.it.step is Step.FAILED else not f.status.release_time:
        return f.read
    asked, waited = [], f.now - (f.status.since or f.now) >= _PATIENCE
    for record in filter(workloads.is_scalable, f.status.workloads):
        pods = [it for it in f.view.caches.pods_of[workloads.workload_of(record)] if it.running]
        if sum(it.ready for it in pods) < record.ready and (waited or len(pods) < record.ready):
            asked.append(workloads.workload_of(record))
    return replace(f.read, wanted=await read_each(asked, read))


_GATHERED: dict[Step, tuple[Gather, ...]] = {
    Step.PENDING: (),
    Step.ADMITTED: (),
    Step.DRAINING: (_node, _job, _jobs_of_pods),
    Step.DETACHING: (_node, _job, _pods, _jobs_of_pods, _kept_volumes, _checks),
    Step.HELD: (_node, _jobs_of_pods, _kept_volumes, _restarts),
    # `_job_pod` comes last, because the Node can change during any of the other reads.
    Step.ACTING: (_node, _job, _before_deletion, _jobs_of_pods, _restarts, _job_pod),
    Step.CANCELLING: (_job, _pods),
    Step.VERIFYING: (_node, _job, _daemon_sets),
    Step.FAILED: (_node, _job, _wanted_replicas),
    Step.RECOVERING: (_missing_daemon_sets, _wanted_replicas),
    Step.FINISHED: (),
}
