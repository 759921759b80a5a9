"""The rows up to the drained node: Pending, Admitted, Draining, Detaching and Held."""

from dataclasses import replace as with_fields
from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.actions import ACTIONS, disrupts
from node_refresh.actions.job import next_job
from node_refresh.api import exclusions
from node_refresh.api.maintenance_status import NOT_SEEN, Reason, Result, Run, Status, Step
from node_refresh.api.mark import has_traces
from node_refresh.blockers import Blocker, Severity, blocked
from node_refresh.checks import ADMISSION, control_plane, do_not_disrupt, own_node, stale_view
from node_refresh.checks.check import first_blocker
from node_refresh.cluster.daemons import ready_daemons
from node_refresh.maintenance import withdrawal, workloads
from node_refresh.maintenance.decisions import (
    Decision,
    DeleteJob,
    Evict,
    Notice,
    Rest,
    Save,
    StepDown,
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
    taking,
    undo,
    wait_until,
)
from node_refresh.maintenance.verifying import why_still_due
from nodekeeper_common.clock import earliest, format_time
from nodekeeper_common.nodes.marks import REFRESHING_ANNOTATION
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

# A health check may well be failing because our evictions left pods without a place.
_PATIENCE_WITHOUT_PLACE = timedelta(seconds=45)


def if_ended_by_request(f: Facts) -> Decision | None:
    """Someone has deleted the NodeMaintenance, or run `nodekeeper skip`."""
    if f.has_acted and (f.it.deleting or f.it.skip is not None):
        return undo(f, Reason.INTERRUPTED, Blocker("Released", "it was deleted or skipped"))
    if f.it.deleting:
        held = f.status.hold_time is not None
        message = "no longer held" if held else "its NodeMaintenance was deleted"
        return end(f, Reason.RELEASED, message, Result.SUCCEEDED if held else Result.SKIPPED)
    if f.it.skip is not None and not f.it.is_hold:
        return end(f, Reason.SKIPPED, f"skipped by {f.it.person}: {f.it.skip}")
    return None


def pending(f: Facts) -> Decision:
    """A hold takes a node that is already out without a second admission. All else waits for it."""
    if f.node and f.it.is_open_hold and (f.mark or f.shares_node):
        return Save(taking(f, f.node, Step.DRAINING))
    return Rest()


def admitted(f: Facts) -> Decision:
    """Its share of the budget is stored, so no other admission can miss the cordon that follows."""
    if not (node := f.node) or f.is_new_node:
        return end(f, Reason.NODE_GONE, "its Node was deleted")
    if f.mark:
        why = f", since {f.it.spec.reason}" if f.it.routine and f.when else ""
        status = f.status.entering(Step.DRAINING, f.now, cordon_time=f.now)
        return Save(status, Notice("NodeCordoned", f"cordoned{why}; draining"))
    # An earlier leader's admission, or one whose answer was lost, may have come to light since.
    blocker = f.paused or first_blocker(ADMISSION, f.request(node), f.view)
    if why_not := withdrawal.why_withdrawn(f, node) or (blocker and blocker.message):
        return end(f, Reason.INTERRUPTED, why_not)
    if f.status.was_cordoned != node.cordoned:
        return Save(replace(f.status, was_cordoned=node.cordoned))
    return WriteNode(
        cordon(f, node),
        if_refused=lambda error: end(f, Reason.BLOCKED, f"the cordon was refused: {error}"),
    )


def if_node_was_taken(f: Facts) -> Decision | None:
    """The Node was deleted, re-created or uncordoned before the action."""
    if not (node := f.node):
        if f.must_stay_held:
            return Wait(
                Blocker("NodeNotFound", f"there is no Node {f.name}; it is held once it returns")
            )
        if f.has_acted and f.has_disrupted:
            return fail(f, "its Node was deleted before the next action", Reason.NODE_GONE)
        return end(f, Reason.NODE_GONE, "its Node was deleted")
    if f.is_cordoned and not f.is_new_node:
        return None
    if f.must_stay_held:
        return cordon_again(
            f, node, f"as it is still held; to end that, nodekeeper release {f.name}"
        )
    if f.job_may_run or (f.has_acted and f.is_new_node):
        return cordon_again(f, node, "since its action is not over")
    if f.is_new_node:
        return end(f, Reason.NODE_GONE, "its Node was deleted")
    if node.cordoned and REFRESHING_ANNOTATION in node.annotations and not f.holder:
        return cordon_again(f, node, "since its mark was damaged")
    if f.has_acted:
        return undo(f, Reason.ABANDONED, Blocker("Uncordoned", "someone uncordoned the node"))
    what = (
        "uncordoned by someone else"
        if has_traces(node) and not node.cordoned
        else "its mark was removed"
    )
    return end(f, Reason.ABANDONED, what)


def if_withdrawn(f: Facts) -> Decision | None:
    """Whoever asked for the work no longer wants it, or the node has gone down."""
    if not (node := f.node) or f.must_stay_held:
        return None
    if f.has_acted and f.it.failure is None and f.run.done_time and not why_still_due(f, node):
        return succeed(f, "no longer due, before the next action began")
    if why := withdrawal.why_node_is_lost(f, node):
        return end(f, Reason.ABANDONED, why)
    veto = do_not_disrupt.blocker(node)
    if why := withdrawal.why_withdrawn(f, node) or (veto.message if veto else None):
        return undo(f, Reason.INTERRUPTED, Blocker("Withdrawn", why))
    window = withdrawal.strict_window(f)
    if window and not window.until and _has_more_to_disrupt(f, node):
        return undo(f, Reason.INTERRUPTED, window)
    return None


def if_paused(f: Facts) -> Decision | None:
    """The pause undoes a drain. A node that must stay cordoned waits, and its clock stops."""
    paused = f.paused if f.paused and f.node and _has_more_to_disrupt(f, f.node) else None
    if paused and not (f.has_acted or f.must_stay_held):
        return undo(f, Reason.INTERRUPTED, paused)
    if f.status.paused != bool(paused):
        return Save(replace(f.status, paused=bool(paused), since=f.now))
    return Wait(paused) if paused else None


def if_in_doubt(f: Facts) -> Decision | None:
    """Nothing is evicted, and no node counts as drained, on a stale cache or a failed read."""
    failed = Blocker("RequestFailed", f.read.error) if f.read.error else None
    doubt = stale_view.blocker(f.view) or failed
    return _wait(f, doubt) if doubt else None


def draining(f: Facts) -> Decision:
    if not (node := f.node):
        return Rest()
    status = workloads.noting_workloads(f.status, f.request(node), f.view)
    if status != f.status:
        return Save(status)
    plan = plan_drain(f, node)
    if plan.vetoes and not (f.must_stay_held and plan.going):
        messages = listing((it.message for it in plan.vetoes), limit=3)
        return undo(f, Reason.BLOCKED, with_fields(plan.vetoes[0], message=messages))
    if plan.workloads != status.workloads:
        return Save(replace(status, workloads=plan.workloads))
    if blocker := _leaving_load_balancers(f, node):
        return _wait(f, blocker)
    if plan.going:
        pods = listing((pod.key for pod in plan.going), limit=3)
        blocker = Blocker("Draining", pods, "let those pods go: see their budgets, and their room")
        waiting = _wait(f, blocker)
        return Evict(plan.going, waiting.blocker) if isinstance(waiting, Wait) else waiting
    if plan.waits:
        return _wait(f, plan.waits[0])
    left = tuple(pod.key for pod in plan.staying)
    notice = Notice("PodsLeft", f"these return after each eviction, and stay: {listing(left)}")
    return Save(
        _moving(f, Step.DETACHING, pods_left=left),
        notice if left and left != status.pods_left else None,
    )


def detaching(f: Facts) -> Decision:
    """The pods have gone. These are the last checks before the action, or before `Drained`."""
    if not (node := f.node):
        return Rest()
    if not _is_drained(f, node):
        return Save(_moving(f, Step.DRAINING))
    if job := f.read.job if f.job_may_run else None:
        return _end_earlier_job(f, DeleteJob(job))
    if (f.it.is_hold or disrupts(f.next_action)) and (blocker := _why_not_safe_to_stop(f, node)):
        return _wait(f, blocker)
    request = f.request(node)
    if own_node.is_own(request, f.view) and (
        f.it.is_hold or own_node.needs_standby(request, f.view)
    ):
        if standby := own_node.standby(f.view):
            return StepDown(standby)
        if not f.it.is_hold:
            return _wait(
                f, Blocker("NoStandby", "waiting for a Ready replica on another node to lead")
            )
    if f.it.is_hold:
        status = f.status.entering(Step.HELD, f.now, hold_time=f.status.hold_time or f.now)
        return Save(status, Notice("NodeHeld", "drained; it stays cordoned until it is released"))
    return _begin_action(f, node)


def held(f: Facts) -> Decision:
    if not (node := f.node):
        return Rest()
    if not f.read.error and (not _is_drained(f, node) or _attached(f)):
        return Save(f.status.entering(Step.DRAINING, f.now))
    status = workloads.noting_workloads(workloads.noting_restarts(f), f.request(node), f.view)
    if status != f.status:
        return Save(status)
    failure = f.holder.failure if f.holder else None
    message = f"{f.name} is drained and held" + (
        f"; its action had failed: {failure.message}" if failure else ""
    )
    message += f"; these pods stay: {listing(status.pods_left)}" if status.pods_left else ""
    return Wait(Blocker("Drained", message, f"nodekeeper release {f.name}", stalls=False))


def _begin_action(f: Facts, node: Node) -> Decision:
    origin, action = f.it.spec.refresh, f.next_action
    if not action or (origin and origin.exhausted and f.it.routine):
        return fail(f, f"drained, since {f.it.spec.reason} and no action is left to try")
    if why := ACTIONS[action.type].why_unfit(node, action):
        return undo(f, Reason.BLOCKED, blocked(why, "choose another action"))
    for blocker in f.read.before_action:
        if blocker.severity is Severity.BLOCKED:
            return undo(f, Reason.BLOCKED, blocker)
        return _wait_for_check(f, blocker)
    run = Run(action, f.now, boot_id=node.boot_id, daemons=tuple(ready_daemons(f.pods)))
    if not disrupts(action):
        runs = (*f.status.runs, replace(run, daemons=(), done_time=f.now))
        return Save(f.status.entering(Step.VERIFYING, f.now, runs=runs))
    if action.type == "Job":
        run = replace(run, job=next_job(f.it, f.view.settings.job_namespace), waiting=NOT_SEEN)
    if f.has_acted and f.status.runs:  # An earlier action may have broken one, and it still counts.
        run = replace(run, daemons=tuple(sorted({*run.daemons, *f.run.daemons})))
    status = workloads.noting_daemons(f.status, node, f.pods)
    if action.expect_reboot:
        status = workloads.noting_pods_that_stay(status, f.pods)
    what = f"running Job {run.job}" if run.job else "deleting the Node"
    drained = "drained; " if f.request(node).drain.evict else ""
    return Save(
        status.entering(Step.ACTING, f.now, runs=(*status.runs, run)),
        Notice("ActionStarted", drained + what),
    )


def _end_earlier_job(f: Facts, cancel: DeleteJob) -> Decision:
    progress = f.read.job_progress
    if not ((progress and progress.started) or cancel.job.deleting):
        return cancel
    return _wait(f, Blocker("JobRunning", f"waiting for the pod of Job {f.run.job} to end"))


def _wait_for_check(f: Facts, blocker: Blocker) -> Decision:
    siblings = (f.view.caches.pods_of[workloads.workload_of(it)] for it in f.status.workloads)
    stranded = [pod.key for pods in siblings for pod in pods if pod.unschedulable and pod.running]
    if not stranded or f.has_acted:
        return _wait(f, blocker)
    if f.now >= (limit := f.status.steps[-1].time + _PATIENCE_WITHOUT_PLACE):
        message = f"{blocker.message}, while these pods have no place: {listing(sorted(stranded))}"
        return undo(f, Reason.BLOCKED, with_fields(blocker, message=message))
    return _wait(f, wait_until(limit, blocker))


def _is_drained(f: Facts, node: Node) -> bool:
    plan = plan_drain(f, node)
    return plan.drained and tuple(pod.key for pod in plan.staying) == f.status.pods_left


def _has_more_to_disrupt(f: Facts, node: Node) -> bool:
    return disrupts(f.next_action) or not plan_drain(f, node).drained


def _attached(f: Facts) -> list[str]:
    attached = (it.volume for it in f.view.caches.attached_to[f.name])
    return sorted(it for it in attached if it and it not in f.read.kept_volumes)


def _why_not_safe_to_stop(f: Facts, node: Node) -> Blocker | None:
    if volumes := _attached(f):
        message = f"waiting for volumes to detach: {listing(volumes)}"
        return Blocker(
            "VolumesAttached", message, "see why with kubectl describe volumeattachments"
        )
    # A node that is down already can't cost the control plane its quorum.
    return control_plane.blocker(node, f.view, drains_count=False) if node.ready else None


def _leaving_load_balancers(f: Facts, node: Node) -> Blocker | None:
    wait = timedelta(seconds=f.request(node).drain.leave_load_balancers_seconds)
    over = (f.status.cordon_time or f.now) + wait
    if f.now < over and exclusions.LOAD_BALANCER_LABEL in node.labels:
        message = f"leaving load balancers until {format_time(over)}"
        return Blocker("LeavingLoadBalancers", message, until=over, stalls=False)
    return None


def _moving(f: Facts, step: Step, **changes: object) -> Status:
    """Draining and Detaching share the drain's timeout."""
    return replace(f.status.entering(step, f.now, **changes), since=f.status.since)


def drain_deadline(f: Facts) -> datetime:
    rules = f.owner.spec.drain if f.owner else f.it.spec.drain
    return (f.status.since or f.now) + timedelta(seconds=rules.timeout_seconds)


def _wait(f: Facts, blocker: Blocker) -> Decision:
    """A drain that is still waiting at its timeout is undone."""
    if f.now >= (deadline := drain_deadline(f)):
        detail = (
            f.read.refusals if blocker.reason == "Draining" and f.read.refusals else blocker.message
        )
        return undo(
            f, Reason.TIMED_OUT, with_fields(blocker, message=f"the drain timed out: {detail}")
        )
    window = withdrawal.strict_window(f)
    return Wait(
        wait_until(earliest(deadline, window.until if window else None) or deadline, blocker)
    )
