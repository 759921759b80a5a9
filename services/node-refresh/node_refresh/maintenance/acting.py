"""The rows for an action that is under way: Acting and Cancelling."""

from msgspec.structs import replace

from node_refresh.actions import removes_node
from node_refresh.actions.delete import KARPENTER_FINALIZER
from node_refresh.api.maintenance_status import NOT_SEEN, Reason, Status, Step
from node_refresh.blockers import Blocker
from node_refresh.checks import do_not_disrupt, stale_view
from node_refresh.maintenance import withdrawal, workloads
from node_refresh.maintenance.decisions import (
    CreateJob,
    Decision,
    DeleteJob,
    DeleteNode,
    Save,
    StartJob,
    Wait,
    WriteNode,
)
from node_refresh.maintenance.drain_plan import plan_drain
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.transitions import (
    cordon,
    cordon_again,
    end,
    fail,
    succeed,
    undo,
    wait_until,
    with_status,
)
from node_refresh.maintenance.verifying import (
    awaiting,
    awaiting_node,
    job_failed,
    run_failed,
)
from node_refresh.triggers import versions
from nodekeeper_common.nodes.node import Node


def if_job_is_exposed(f: Facts) -> Decision | None:
    """A Job never runs on an open node. An uncordon or a pause cancels one that has not begun."""
    node, job, progress = f.node, f.read.job, f.read.job_progress
    if not (node and f.run.job and f.run.job.uid and (f.read.error or not job or job.started)):
        return None
    uncordoned = not (node.cordoned or f.is_new_node)
    # A node that is not Ready may be rebooting already, before its kubelet could report the pod.
    unstarted = job and f.job_may_run and not (progress and progress.started) and node.ready
    if unstarted and node.boot_id == f.run.boot_id and not f.run.cancelled:
        if uncordoned:
            return _cancel(f, Reason.ABANDONED, "uncordoned by someone else before its Job started")
        if paused := f.paused:
            return _cancel(f, Reason.INTERRUPTED, paused.message)
    if f.is_new_node or not f.is_cordoned:
        return cordon_again(f, node, f"since Job {f.run.job} may be running or rebooting it")
    return None


def acting(f: Facts) -> Decision:
    if f.read.error:
        return awaiting(f, f"the API server ({f.read.error})")
    if removes_node(f.run.action):
        return _deleting_node(f)
    job = f.read.job
    if not (f.run.job and f.run.job.uid):
        return _if_called_off(f) or CreateJob()
    if job and not job.started and not job.deleting:
        return _if_called_off(f) or _when_deadline_is_marked(f, StartJob(job))
    if (not job or job.deleting) and f.run.exit_code is None:
        return run_failed(f, f"Job {f.run.job} was deleted before it had ended")
    if f.node and f.run.action.expect_reboot and f.run.waiting and f.job_started_after_reboot:
        return _awaiting_reboot(f, f.node)
    if (status := _noting_progress(f)) != f.status:
        return Save(status)
    if (progress := f.read.job_progress) and progress.fault and f.node:
        return job_failed(f, progress.fault)
    if not f.node:
        return awaiting_node(f)
    return _awaiting_reboot(f, f.node) if f.run.action.expect_reboot else _awaiting_job(f)


def cancelling(f: Facts) -> Decision:
    """The Job is deleted first, and the node is given back only once its pod has gone too."""
    run, job, progress = f.run, f.read.job, f.read.job_progress
    if job and not job.deleting:
        return DeleteJob(job)
    if job or f.job_pod or f.read.error:
        if f.now >= run.deadline + f.recovery_timeout:
            return fail(f, f"Job {run.job} was cancelled, but its pod did not go")
        waiting = Blocker("Cancelling", f"waiting for Job {run.job} to be deleted: {run.failure}")
        return Wait(wait_until(run.deadline + f.recovery_timeout, waiting))
    rebooted = f.node and f.node.boot_id != run.boot_id and run.job and run.job.uid
    if (progress and progress.started) or rebooted:
        return fail(f, f"Job {run.job} may have begun just as it was cancelled ({run.failure})")
    f = with_status(f, replace(f.status, runs=f.status.runs[:-1]))
    reason = run.cancelled or Reason.INTERRUPTED
    if f.has_acted and reason is Reason.INTERRUPTED:  # The row for Draining knows what follows.
        return Save(f.status.entering(Step.DRAINING, f.now))
    if f.has_acted:
        return undo(f, reason, Blocker("Cancelled", run.failure))
    return end(f, reason, run.failure)


def _cancel(f: Facts, reason: Reason, why: str) -> Save:
    return Save(f.status.with_run(cancelled=reason, failure=why).entering(Step.CANCELLING, f.now))


def _if_called_off(f: Facts) -> Decision | None:
    """The last look before the Job starts, or the Node is deleted."""
    if not (node := f.node) or f.is_new_node:
        return _cancel(f, Reason.NODE_GONE, "its Node was deleted")
    if not f.is_cordoned:
        return _cancel(f, Reason.ABANDONED, "uncordoned by someone else before its action began")
    if f.it.deleting or f.it.skip is not None:
        reason = Reason.RELEASED if f.it.deleting else Reason.SKIPPED
        return _cancel(f, reason, f.it.skip or "its NodeMaintenance was deleted")
    if node.boot_id != f.run.boot_id:
        return _cancel(f, Reason.INTERRUPTED, "it rebooted by itself before its action began")
    if f.now >= f.run.deadline:
        reported = f.status.condition("Progressing").message
        return _cancel(f, Reason.TIMED_OUT, f"the action could not be started in time: {reported}")
    if why := _why_not_now(f, node):
        return _cancel(f, Reason.INTERRUPTED, why)
    stale = stale_view.blocker(f.view)
    return Wait(stale) if stale else None


def _why_not_now(f: Facts, node: Node) -> str | None:
    window = withdrawal.strict_window(f)
    closed = window if window and not window.until else None
    if blocker := f.paused or do_not_disrupt.blocker(node) or closed:
        return blocker.message
    if not plan_drain(f, node).drained:
        return "a pod arrived after the drain"
    before = with_status(f, replace(f.status, step=Step.DETACHING, runs=f.status.runs[:-1]))
    return withdrawal.why_withdrawn(before, node) or withdrawal.why_node_is_lost(before, node)


def _when_deadline_is_marked(f: Facts, start: Decision) -> Decision:
    """oos-operator must know of the deadline before the node can go down."""
    if f.node and not (f.mark and f.mark.since == f.run.start_time):
        return WriteNode(cordon(f, f.node))
    return start


def _deleting_node(f: Facts) -> Decision:
    if not (node := f.node) or f.is_new_node:
        return succeed(f, "deleted")
    if node.deleted:
        return awaiting(f, "the Node to go")
    if KARPENTER_FINALIZER not in node.finalizers:
        return _cancel(f, Reason.BLOCKED, f"it lost the finalizer {KARPENTER_FINALIZER}")
    return _if_called_off(f) or _when_deadline_is_marked(f, DeleteNode())


def _noting_progress(f: Facts) -> Status:
    """The pod can be deleted, so what it shows is stored as soon as it is seen."""
    status = workloads.noting_restarts(f) if f.run.action.expect_reboot else f.status
    if f.read.job and f.read.job.complete:
        return status.with_run(exit_code=0, waiting="")
    if not (progress := f.read.job_progress):
        return status
    waiting = "" if progress.ran else progress.waiting or f.run.waiting
    exit_code = f.run.exit_code if progress.exit_code is None else progress.exit_code
    # A script that is stopped can exit with 0, so without a reboot only a complete Job counts.
    if progress.exit_code == 0 and not f.run.action.expect_reboot:
        exit_code = f.run.exit_code
    return status.with_run(exit_code=exit_code, waiting=waiting)


def _awaiting_job(f: Facts) -> Decision:
    job, code = f.read.job, f.run.exit_code
    # A Job that restarts the runtime is often reported as killed. The node's version then decides.
    cut_off = code is not None and code >= 128 and f.when and f.it.cause == versions.CAUSE
    if code == 0 or cut_off:
        return Save(f.status.entering(Step.VERIFYING, f.now))
    if code is not None:
        return job_failed(f, f"exited with {code}")
    if job and job.failure:
        return job_failed(f, f"failed ({job.failure})")
    return awaiting(f, f"Job {f.run.job} to complete{_pod_state(f)}")


def _awaiting_reboot(f: Facts, node: Node) -> Decision:
    """The reboot may well kill the Job, so only an exit status of 1 to 127 counts against it."""
    run, job = f.run, f.read.job
    if run.exit_code is not None and 0 < run.exit_code < 128:
        return job_failed(f, f"exited with {run.exit_code}")
    if node.boot_id in {"", run.boot_id}:
        return awaiting(f, f"a reboot by Job {run.job}{_pod_state(f)}")
    had_pod = f.read.job_progress or run.exit_code is not None or (job and job.failure)
    if run.waiting not in {"", NOT_SEEN} or not had_pod:
        return run_failed(
            f, f"it rebooted by itself, before Job {run.job} had started{_pod_state(f)}"
        )
    # A quick reboot can stop the kubelet before it has reported the start. It may do so afterwards.
    return Save(f.status.with_run(new_boot_id=node.boot_id).entering(Step.VERIFYING, f.now))


def _pod_state(f: Facts) -> str:
    run, job = f.run, f.read.job
    if not run.job:
        return ""
    if run.exit_code is not None:
        state = f"it exited with {run.exit_code}; "
    elif run.waiting not in {"", NOT_SEEN}:
        state = f"its pod waits: {run.waiting}; "
    elif not f.read.job_progress and not (job and job.failure):
        return f" (it has no pod; see kubectl describe job -n {run.job.namespace} {run.job.name})"
    else:
        state = ""
    return f" ({state}see {run.job.logs_command})"
