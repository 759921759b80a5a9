"""The row that looks for the evidence that an action has worked, and what follows a failure."""

from datetime import datetime, timedelta

from node_refresh import triggers
from node_refresh.actions import disrupts
from node_refresh.api.maintenance_status import NOT_SEEN, TOO_LATE, Reason, Step
from node_refresh.blockers import Blocker
from node_refresh.checks import daemons, stale_view
from node_refresh.maintenance import withdrawal, workloads
from node_refresh.maintenance.decisions import Decision, DeleteJob, Notice, Save, Wait
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.transitions import cordon_again, end, fail, succeed, with_status
from node_refresh.triggers import age
from node_refresh.triggers.trigger import Subject
from nodekeeper_common.clock import earliest, format_time
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

# DaemonSets and CSINodes are not watched, so we look again.
_RECHECK = timedelta(seconds=15)


def if_node_was_taken(f: Facts) -> Decision | None:
    """The Node was deleted, re-created or uncordoned after the action, and before its success."""
    node, acted = f.node, disrupts(f.run.action)
    if not acted and (not node or f.is_new_node):
        return end(f, Reason.NODE_GONE, "its Node was deleted after the drain")
    if not node:
        return awaiting_node(f)
    if f.is_new_node or (not f.is_cordoned and (node.cordoned or f.job_may_run or f.read.error)):
        return cordon_again(f, node, "since its action has yet to be verified")
    if not f.is_cordoned:
        return end(f, Reason.ABANDONED, "uncordoned by someone else before it was verified")
    if acted or f.has_disrupted:
        return None
    # Nothing but a drain has been done to the node, so it can be given back like any drained one.
    if f.it.deleting or f.it.skip is not None:
        reason = Reason.RELEASED if f.it.deleting else Reason.SKIPPED
        return end(f, reason, f.it.skip or "its NodeMaintenance was deleted")
    if why_still_due(f, node) and f.it.routine and not f.view.caches.owner_of(f.it):
        return end(f, Reason.INTERRUPTED, "its NodeRefresh was deleted")
    return None


def verifying(f: Facts) -> Decision:
    """Success is looked for before the deadline, which may have passed while no replica led."""
    if not (node := f.node):
        return awaiting_node(f)
    if stale := stale_view.blocker(f.view):
        return Wait(stale)
    if not f.run.done_time:
        return _verify_node(f, node)
    if not (why := why_still_due(f, node)):
        return succeed(f, _what_was_done(f))
    if f.now < (deadline := f.run.done_time + f.recovery_timeout):
        message = f"waiting until it is no longer due: {why}"
        return Wait(Blocker("StillDue", message, until=deadline, stalls=False))
    return run_failed(f, f"still due: {why}")


def _verify_node(f: Facts, node: Node) -> Decision:
    run, job, progress = f.run, f.read.job, f.read.job_progress
    if f.read.error:
        return awaiting(f, f"the API server ({f.read.error})")
    # The kubelet may report how the pod ended only after it has reported the new boot.
    if progress and progress.fault and run.waiting != TOO_LATE:
        return job_failed(
            with_status(f, f.status.with_run(exit_code=progress.exit_code)), progress.fault
        )
    if run.waiting == NOT_SEEN and progress and progress.ran:
        ran_before = progress.exit_code is not None and not f.job_started_after_reboot
        return Save(f.status.with_run(waiting="" if ran_before else TOO_LATE))
    # The kubelet may start the pod again. And a Job that the reboot killed would set off alerts.
    killed = (run.new_boot_id or run.exit_code) and run.exit_code != 0
    if job and killed and not (job.complete or job.deleting):
        return DeleteJob(job)
    if not node.ready:
        return awaiting(f, "the node to be Ready")
    if run.waiting and not (f.job_pod or _need_is_evidence(f)):
        return run_failed(f, f"it rebooted, but nothing shows that Job {run.job} had run")
    old_boot = workloads.from_old_boot(f.status, node)
    missing = daemons.missing(node, f.pods, run.daemons, f.read.daemon_sets, old_boot)
    awaited: list[tuple[str, datetime | None]] = [(what, None) for _, what in missing]
    if pod := f.job_pod:
        awaited.insert(0, (f"the Job's pod {pod.key} to end", None))
    if f.now < run.deadline:  # Being ready at the deadline is enough.
        before = {it.name: it.instances for it in f.status.daemons}
        awaited += daemons.unsteady(f.pods, run.daemons, f.read.daemon_sets, before, f.now)
    if awaited:
        again = earliest(f.now + _RECHECK, *(until for _, until in awaited))
        return awaiting(f, listing(what for what, _ in awaited), again)
    return Save(f.status.with_run(done_time=f.now))


def _need_is_evidence(f: Facts) -> bool:
    """Whether the node itself will show that the work is done, by no longer being due."""
    return f.when is not None and f.it.cause in triggers.TRIGGERS.keys() - {age.CAUSE}


def _what_was_done(f: Facts) -> str:
    if f.run.new_boot_id:
        return "rebooted"
    if f.run.exit_code:
        return f"it reports the wanted version after Job {f.run.job}"
    return f"Job {f.run.job} completed" if f.run.job else "drained"


def why_still_due(f: Facts, node: Node) -> str | None:
    subject = Subject(f.when, (f.run.action,), node, f.now) if f.when else None
    return triggers.why_still_due(subject, f.view.settings.taint_key) if subject else None


def awaiting(f: Facts, what: str, again: datetime | None = None) -> Decision:
    """The action has failed if this is still awaited at its deadline."""
    if f.now >= (deadline := f.run.deadline):
        return run_failed(f, f"timed out at {format_time(deadline)}, waiting for {what}")
    way_out = "wait; the node stays cordoned until the action has succeeded or failed"
    return Wait(
        Blocker("Acting", f"waiting for {what}", way_out, earliest(deadline, again), stalls=False)
    )


def awaiting_node(f: Facts) -> Decision:
    """A machine that is reimaged registers again. Until then it keeps its place in the budget."""
    if f.now < (deadline := f.run.deadline):
        message = f"its Node was deleted under Job {f.run.job}; waiting for it to register again"
        return Wait(Blocker("NodeGone", message, "wait", deadline, stalls=False))
    message = (
        f"its Node was deleted under Job {f.run.job}, and was not back by {format_time(deadline)}"
    )
    return fail(with_status(f, f.status.with_run(failure=message)), message, Reason.NODE_GONE)


def job_failed(f: Facts, how: str) -> Decision:
    """The logs themselves are never copied, because they can hold secrets."""
    logs = f"; see {f.run.job.logs_command}" if f.run.job else ""
    return run_failed(f, f"Job {f.run.job} {how}{logs}")


def run_failed(f: Facts, message: str) -> Decision:
    """The next action goes back through Draining, so that everything is checked again."""
    f = with_status(f, f.status.with_run(failure=message))
    wanted = f.node and not (f.it.deleting or withdrawal.why_withdrawn(f, f.node))
    if not (wanted and (action := f.escalation)):
        return fail(f, message)
    notice = Notice(
        "Escalating", f"after {f.run.action}: {message}; {action} is next", warning=True
    )
    return Save(f.status.entering(Step.DRAINING, f.now), notice)
