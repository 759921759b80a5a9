"""The rows for work whose outcome is decided: Failed, Recovering and Finished."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.actions import removes_node
from node_refresh.api import exclusions, mark
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Outcome, Reason, Result, Status, Step
from node_refresh.api.mark import Mark, mark_of
from node_refresh.blockers import Blocker
from node_refresh.checks import daemons, recovery, stale_view
from node_refresh.checks.view import View
from node_refresh.cluster.daemons import STATIC, daemon_of
from node_refresh.maintenance import workloads
from node_refresh.maintenance.decisions import (
    Decision,
    DeleteJob,
    Notice,
    Rest,
    Save,
    Wait,
    WriteNode,
)
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.transitions import cordon_again, end, succeed
from node_refresh.maintenance.workloads import Lag
from node_refresh.pools.standing import way_out_of
from nodekeeper_common.clock import earliest
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange
from nodekeeper_common.runtime.events import Audience
from nodekeeper_common.text import listing

# How long a controller that we can't read gets to replace a pod. It may have to elect a leader.
_TO_REPLACE = timedelta(minutes=2)
# A workload's replicas and a DaemonSet's existence are not watched, so we look again.
_RECHECK = timedelta(seconds=15)
_TRIED_AGAIN = {
    Reason.INTERRUPTED,
    Reason.TIMED_OUT,
    Reason.BLOCKED,
    Reason.ABANDONED,
    Reason.NODE_GONE,
}
# For each reason, the Event that reports it and its label in node_refresh_nodes_total.
_REPORTS = {
    Reason.VERIFIED: ("NodeRefreshed", "success"),
    Reason.RELEASED: ("NodeReleased", "abandoned"),
    Reason.INTERRUPTED: ("NodeReleased", "interrupted"),
    Reason.TIMED_OUT: ("DrainTimedOut", "timeout"),
    Reason.BLOCKED: ("NodeBlocked", "blocked"),
    Reason.ABANDONED: ("NodeReleased", "abandoned"),
    Reason.SKIPPED: ("NodeSkipped", "abandoned"),
    Reason.NODE_GONE: ("NodeGone", "gone"),
    Reason.ACTION_FAILED: ("ActionAbandoned", "abandoned"),
}


def failed(f: Facts) -> Decision:
    """The node stays cordoned until a person retries, skips, uncordons or deletes."""
    it, node, outcome = f.it, f.node, f.status.outcome
    if not outcome:
        return end(f, Reason.ACTION_FAILED, "its status says that it failed", Result.FAILED)
    lost_its_mark = node and (f.is_new_node or (node.cordoned and not f.mark))
    if node and lost_its_mark and f.has_disrupted:
        return cordon_again(f, node, "since its action has failed")
    if node and it.retry_requested and f.is_cordoned and not it.deleting:
        if any(each.is_open_hold for each in f.view.caches.open_on(f.name)):
            message = f"the retry waits, because {f.name} is held"
            return Wait(Blocker("NodeBusy", message, f"nodekeeper release {f.name}", degraded=True))
        return Save(_retrying(f, Step.DRAINING), Notice("Retrying", f"retried by {it.person}"))
    if not node and f.status.runs and removes_node(f.run.action):
        return succeed(f, "deleted, after its timeout")
    # An autoscaler may remove a node that was only drained. After a Job, the Job may be the cause.
    gone = (not node or f.is_new_node) and not f.has_disrupted
    deleted = it.deleting and not f.status.failed_unseen
    if deleted or it.skip is not None or gone or (node and not f.is_cordoned):
        return _if_job_may_run(f) or _dealt_with(f, outcome)
    deadline = outcome.time + f.recovery_timeout
    # Until it is noted as recovered it keeps its place in the budget, whatever maxFailures says.
    settled = f.now >= deadline or not any(workloads.lagging(f))
    if settled and not (f.status.recovered or f.job_may_run or f.read.error):
        return Save(replace(f.status, recovered=True))
    again = None if settled else min(deadline, f.now + _RECHECK)
    way_out = way_out_of(it, node)
    return Wait(
        Blocker(outcome.reason.value, outcome.message, way_out, again, degraded=True, stalls=False)
    )


def _if_job_may_run(f: Facts) -> Decision | None:
    """A Job that has overrun its timeout still must not run on an open node."""
    if not (f.job_may_run or f.read.error):
        return None
    if f.node and not f.is_cordoned:
        return cordon_again(
            f, f.node, f"since Job {f.run.job} has not ended; uncordon it afterwards"
        )
    job, progress = f.read.job, f.read.job_progress
    # Without its Node, a pod that is left could start once the Node registers again.
    if job and not (job.deleting or (f.node and progress and progress.started)):
        return DeleteJob(job)
    return Wait(Blocker("JobRunning", f"waiting for the pod of Job {f.run.job} to end"))


def _dealt_with(f: Facts, outcome: Outcome) -> Save:
    if f.it.skip is not None:
        message = f"skipped by {f.it.person}: {f.it.skip}; it had failed: {outcome.message}"
        return end(f, Reason.SKIPPED, message)
    return Save(f.status.entering(Step.RECOVERING, f.now))


def _retrying(f: Facts, step: Step) -> Status:
    return f.status.entering(
        step,
        f.now,
        retry=f.it.retry,
        first_run=len(f.status.runs),
        attempts=0,
        release_time=None,
        late=False,
    )


def recovering(f: Facts) -> Decision:
    """Gives the node back, and keeps its place in the budget until its workloads have recovered."""
    if not (outcome := f.status.outcome):
        return end(f, Reason.INTERRUPTED, "its status has no outcome")
    if not f.status.release_time:
        return _give_back(f, outcome)
    if f.it.skip is not None and outcome.reason not in {Reason.VERIFIED, Reason.SKIPPED}:
        message = f"skipped by {f.it.person}: {f.it.skip}"
        skipped = Outcome(Result.SKIPPED, Reason.SKIPPED, message, f.now)
        return Save(replace(f.status, outcome=skipped), Notice("NodeSkipped", message))
    if f.holder and f.holder.step is Step.PENDING:
        return Wait(Blocker("HandingOver", f"handing the node over to {f.holder.mark_name}"))
    return _awaiting_workloads(f, f.status.release_time)


def _is_tried_again(f: Facts, outcome: Outcome) -> bool:
    """A person's request outlasts a drain that was undone. A NodeRefresh makes a new record."""
    wanted = not (f.it.routine or f.it.deleting or f.it.skip is not None)
    undone = outcome.reason in _TRIED_AGAIN and outcome.result is Result.SKIPPED
    return wanted and undone and len(f.status.runs) <= f.status.first_run


def _give_back(f: Facts, outcome: Outcome) -> Decision:
    node, status = f.node, replace(f.status, release_time=f.now)
    event, label = _REPORTS[outcome.reason]
    as_planned = outcome.result is Result.SUCCEEDED or outcome.reason in {
        Reason.RELEASED,
        Reason.SKIPPED,
    }
    posted = outcome.reason in {Reason.TIMED_OUT, Reason.NODE_GONE}
    message = outcome.message
    if outcome.result is Result.FAILED:
        event, label, posted = "ActionAbandoned", "abandoned", False
        message = f"no longer kept for its failure: {message}"
    if node and f.status.cordon_time and not message.startswith("uncordoned"):
        message += "; it stays cordoned" if node.cordoned else "; uncordoned"
    audience = Audience.CHAT if posted else Audience.HISTORY
    released = Save(status, Notice(event, message, not as_planned, audience, label))
    if node and f.mark:
        return WriteNode(_release(f, node, outcome))
    # This write also makes a cordon fail that got no answer and is still on its way.
    noted = mark.released_at(node) if node else None
    if node and not (noted and noted >= (f.status.since or f.now)):
        return WriteNode(mark.note_release(f.now), if_refused=lambda _: released)
    return released


def _release(f: Facts, node: Node, outcome: Outcome) -> NodeChange:
    changes = []
    if outcome.reason is Reason.VERIFIED:
        # An escalation stands for the action that it follows, which is what a node's age goes by.
        escalated = f.owner and f.run.action in f.owner.spec.escalation
        first = [f.owner.spec.action] if f.owner and escalated else []
        changes.append(mark.note_success(node, [f.run.action, *first], outcome.time))
    elif outcome.result is Result.FAILED:
        changes.append(mark.note_failure(node, f.it.spec.action, outcome.time))
    # Deleting the record of a failure says nothing about the node, so that alone lifts no cordon.
    uncordon = outcome.result is not Result.FAILED
    drained = bool(f.status.runs) or f.it.is_hold
    return exclusions.together(
        *changes, release(node, f.view, f.it.name, uncordon=uncordon, drained=drained)
    )


def release(node: Node, view: View, name: str, *, uncordon: bool, drained: bool) -> NodeChange:
    """Removes the mark of the NodeMaintenance `name`, or hands the cordon to a hold that waits."""
    holds = (it for it in view.caches.open_on(node.name) if it.is_open_hold and it.name != name)
    hold = next((it for it in holds if drained or it.spec.urgent or it.uses_budget), None)
    if not hold or (view.settings.dry_run and not hold.uses_budget):
        return mark.unmark(node, view.now, uncordon=uncordon)
    ours = mark_of(node)
    theirs = node.cordoned and (not uncordon or not ours or ours.was_cordoned)
    balancers = hold.spec.drain.leave_load_balancers_seconds > 0
    handed = mark.cordon(
        node,
        Mark(hold.name, node.uid, theirs),
        hold.mark_name,
        autoscalers=True,
        balancers=balancers,
    )
    return exclusions.together(mark.note_release(view.now), handed)


def _awaiting_workloads(f: Facts, released: datetime) -> Decision:
    it, deadline = f.it, released + f.recovery_timeout
    lags = [*workloads.lagging(f), *_lagging_daemons(f)]
    if f.holder:  # A pod that can run only on this node has to wait for that hold's end.
        lags = [lag for lag in lags if lag.starting]
    if doubt := stale_view.blocker(f.view):
        return Wait(doubt)
    what, patience = listing(lag.message for lag in lags), min(released + _TO_REPLACE, deadline)
    if not lags:
        return _finish(f, None)
    skipped = it.skip is not None
    if ((it.deleting or skipped) and f.now >= deadline) or (
        skipped and it.result is Result.SUCCEEDED
    ):
        return _finish(f, Notice("WorkloadsNotReady", f"no longer waiting: {what}", warning=True))
    if f.now >= patience and not any(lag.certain for lag in lags):
        message = f"{what}, and no other pod is coming; taking it as scaled down or deleted"
        return _finish(f, Notice("NoReplacement", message, warning=True))
    way_out = recovery.way_out_for(f.name)
    if f.now < deadline:
        again = earliest(deadline, f.now + _RECHECK, patience if f.now < patience else None)
        return Wait(
            Blocker(
                "WaitingForWorkloads", f"waiting for what left {f.name}: {what}", way_out, again
            )
        )
    message = f"not ready in time after leaving {f.name}: {what}"
    if not f.status.late:
        return Save(
            replace(f.status, late=True), Notice("WorkloadsNotReady", message, warning=True)
        )
    return Wait(Blocker("WorkloadsNotReady", message, way_out, f.now + _RECHECK, stalls=False))


def daemons_to_await(f: Facts) -> list[str]:
    """Whoever gives back a node whose action was not verified has accepted its daemons' state."""
    accepted = f.status.runs and f.it.result is not Result.SUCCEEDED
    down = f.node and not f.node.ready and f.it.result is not Result.SUCCEEDED
    gone = not f.node or f.is_new_node
    return [] if accepted or down or gone else [it.name for it in f.status.daemons]


def _lagging_daemons(f: Facts) -> Iterator[Lag]:
    if node := f.node:
        present = {daemon_of(pod) for pod in f.pods if pod.running}
        old_boot = workloads.from_old_boot(f.status, node)
        for name, what in daemons.missing(
            node, f.pods, daemons_to_await(f), f.read.daemon_sets, old_boot
        ):
            yield Lag(f"waiting for {what}", False, name in present or name.startswith(STATIC))


def _finish(f: Facts, notice: Notice | None) -> Save:
    if (outcome := f.status.outcome) and _is_tried_again(f, outcome):
        attempts = f.status.attempts + (outcome.reason is not Reason.INTERRUPTED)
        status = f.status.entering(
            Step.PENDING, f.now, release_time=None, attempts=attempts, late=False
        )
        return Save(status, notice)
    verified = outcome and outcome.reason is Reason.VERIFIED
    if f.it.by_hand and verified and not notice:
        notice = Notice("MaintenanceComplete", f"{f.name} is done")
    # These served only the drain and the recovery, and thousands of records may be kept.
    records = tuple(replace(it, pods=0, evicted=(), instances=()) for it in f.status.workloads)
    runs = tuple(replace(it, daemons=()) for it in f.status.runs)
    status = f.status.entering(
        Step.FINISHED, f.now, late=False, workloads=records, daemons=(), runs=runs
    )
    return Save(status, notice)


def finished(f: Facts) -> Decision:
    if can_retry(f.it) and f.it.retry_requested and not f.it.deleting:
        return Save(
            replace(_retrying(f, Step.PENDING), outcome=None),
            Notice("Retrying", f"retried by {f.it.person}"),
        )
    return Rest()


def can_retry(it: Maintenance) -> bool:
    if it.finished:
        return not it.is_hold and it.result is not Result.SUCCEEDED
    return it.step is Step.FAILED and not it.unreadable
