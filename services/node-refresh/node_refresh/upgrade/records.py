"""The NodeMaintenance that stands for each piece of old work. All of this is pure."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.api.maintenance import Maintenance, Origin, Spec
from node_refresh.api.maintenance_status import (
    DaemonRecord,
    Outcome,
    Reason,
    Result,
    Run,
    Status,
    Step,
)
from node_refresh.api.mark import LAST_REFRESHED_ANNOTATION
from node_refresh.api.refresh import Refresh
from node_refresh.api.spec import ActionRules, When
from node_refresh.checks.view import View
from node_refresh.triggers import TRIGGERS, schedule
from node_refresh.triggers.trigger import Subject
from node_refresh.upgrade import formats
from node_refresh.upgrade.formats import BY_HAND, Claim, Progress, Work
from nodekeeper_common.clock import parse_time
from nodekeeper_common.nodes.node import Node

UNKNOWN = "unknown"
"""Stands for a name or a UID that the earlier release didn't keep."""

_LONGEST_TIMEOUT = 999_999_999
_UNDONE = {"timeout": Reason.TIMED_OUT, "blocked": Reason.BLOCKED}


@dataclass(frozen=True)
class Record:
    """A NodeMaintenance to create. Its name follows from the spec and the key."""

    spec: Spec
    status: Status
    key: str


def record_of(work: Work, view: View, *, job_exists: bool = True) -> Record | None:
    """For work that has no NodeMaintenance yet. None if nothing of it needs to be remembered."""
    owner, old = _owner_of(work, view), work.progress
    actions = owner.spec.actions if owner else ()
    if old:
        asked = actions[old.rung] if 0 <= old.rung < len(actions) else None
        # The spec may be edited or gone, and a stored run says which template really ran.
        if work.runs and old.step != "Draining" and str(work.runs[-1].action) != str(asked):
            asked = work.runs[-1].action
        action = _action_of(old, asked)
        status = _in_progress(work, old, action, actions, view, job_exists=job_exists)
        # A drain whose owner is gone is simply undone, but an action must be seen through.
        if not (owner or status.runs or status.outcome):
            return None
    elif ended := _ended(work, owner, view):
        status = ended
        action = status.runs[0].action if status.runs else actions[0]
    else:
        return None
    origin = None if work.by.startswith(BY_HAND) else _origin(work, owner, view)
    spec = Spec(work.node, reason=old.need[:256] if old else "", action=action, refresh=origin)
    # The drain's rules may be from a later edit of the spec, and not allow Delete.
    if owner and (owner.spec.drain.evict or action.type != "Delete"):
        spec = replace(spec, drain=owner.spec.drain, silence=owner.spec.silence)
    return Record(spec, status, work.id)


def record_for_cooldown(owner: Refresh, old: formats.Status, now: datetime) -> Record | None:
    """A cooldown now counts from a record, and a Node that Delete removed has left no trace."""
    cycle, at = owner.status.cycle, parse_time(old.cycle.cooldown_from) if old.cycle else None
    if not (cycle and at and (cycle.deleted or owner.spec.action.type == "Delete")):
        return None
    if any(it.ended for it in old.nodes):
        return None
    if now - at >= timedelta(seconds=owner.spec.node_cooldown_seconds):
        return None
    action, message = ActionRules("Delete"), "an earlier release deleted a Node, and kept no name"
    status = Status(node_uid=UNKNOWN, runs=(Run(action, at),))
    status = _over(status, Step.FINISHED, Outcome(Result.SUCCEEDED, Reason.VERIFIED, message, at))
    # Under `when`, a cooldown can be left over from the cycle before.
    done_in = cycle.id if cycle.deleted else ""
    origin = Origin(owner.name, owner.uid, done_in, UNKNOWN, when=owner.spec.when)
    return Record(Spec(UNKNOWN, action=action, refresh=origin), status, cycle.id)


def status_of_request(
    it: Maintenance, old: formats.Status, work: Work | None, view: View, *, job_exists: bool = True
) -> Status:
    """For a NodeMaintenance that a person made. `work` is what it has claimed, if anything."""
    work, action = work or Work(it.node_name, ""), it.spec.action
    if (progress := work.progress) and not (it.is_hold and progress.failure):
        action = _action_of(progress, action)
        return _in_progress(work, progress, action, (), view, job_exists=job_exists)
    status, held = _usual(work, view), it.status.condition("Held")
    if held.status == "True":
        since = parse_time(held.last_transition_time) or view.now
        return status.entering(Step.HELD, since, cordon_time=since, hold_time=since)
    if not (action and (cycle := old.cycle)):
        return Status()
    done, ended = parse_time(cycle.cooldown_from), parse_time(cycle.ended)
    if at := done or ended:
        outcome = Outcome(Result.SUCCEEDED, Reason.VERIFIED, "done before the upgrade", at)
        if not done:
            outcome = Outcome(Result.FAILED, Reason.ABANDONED, cycle.summary or "", at)
        status = replace(status, runs=(Run(action, at),))
        return _over(status, Step.FINISHED if ended else Step.RECOVERING, outcome)
    # The old controller may have stopped before it could note in the status how the work ended.
    status_then = _after_claim(work, action, view) if work.claim else None
    return status_then if status_then and status_then.runs else Status()


def _in_progress(
    work: Work,
    old: Progress,
    action: ActionRules,
    actions: tuple[ActionRules, ...],
    view: View,
    *,
    job_exists: bool,
) -> Status:
    """For work whose Node has its mark. `actions` are those of its NodeRefresh."""
    node = view.caches.nodes.get(work.node)
    boot_now = node.boot_id if node else ""
    boot = old.boot_id or old.daemons_boot or boot_now
    # A run was stored just before its action began, and only under `when`.
    earlier = [it for it in work.runs if str(it.action) != str(action)]
    if old.earlier and not earlier:
        earlier = [Run(it, old.since) for it in actions[: old.rung] or (action,)]
    status = replace(
        _usual(work, view),
        was_cordoned=old.was_cordoned,
        boot_id=boot or None,
        daemons=tuple(DaemonRecord(name, boot) for name in old.daemons),
        runs=tuple(earlier),
        cordon_time=old.since,
        hold_time=old.since if old.was_parked and not old.failure else None,
    )
    if earlier:
        status = status.with_run(failure=old.earlier)
    if old.step in {"Draining", "Parked"}:
        if earlier:
            done = old.since if old.curing else None
            status = status.with_run(job=old.job, daemons=tuple(old.daemons), done_time=done)
        return status.entering(Step.HELD if old.step == "Parked" else Step.DRAINING, old.since)
    start = next((it.start_time for it in work.runs if it not in earlier), old.since)
    run = Run(action, start, old.job, boot, daemons=tuple(old.daemons), failure=old.failure)
    if old.step != "Acting":
        runs = (*status.runs, run) if old.rung >= 0 else ()
        outcome = Outcome(Result.FAILED, Reason.ACTION_FAILED, old.failure, old.since)
        return status.entering(Step.FAILED, old.since, runs=runs, outcome=outcome)
    if old.curing:
        step, run = Step.VERIFYING, replace(run, done_time=old.since)
    elif old.boot_id and boot_now not in {"", old.boot_id} and not job_exists:
        # The old controller deleted the Job once it had seen the reboot.
        step, run = Step.VERIFYING, replace(run, start_time=old.since, new_boot_id=boot_now)
    else:
        step, run = Step.ACTING, replace(run, start_time=old.since)
    return status.entering(step, old.since, runs=(*status.runs, run))


def _action_of(old: Progress, asked: ActionRules | None) -> ActionRules:
    """The old mark has only the action's type, so the rest comes from whoever asked for it."""
    action = asked
    if not action or action.type != old.action:
        action = ActionRules(old.action, template=UNKNOWN if old.action == "Job" else "")
    if old.step != "Acting" or old.curing or not old.deadline:
        return action
    seconds = min(max((old.deadline - old.since) // timedelta(seconds=1), 1), _LONGEST_TIMEOUT)
    reboots = action.type == "Job" and old.boot_id is not None
    return replace(action, timeout_seconds=seconds, expect_reboot=reboots)


def _ended(work: Work, owner: Refresh | None, view: View) -> Status | None:
    """For work whose Node no longer has its mark."""
    if work.claim and owner:
        claimed = (it for it in owner.spec.actions if it.type == work.claim.action)
        return _after_claim(work, next(claimed, owner.spec.action), view)
    if old := work.outcome:
        status = _after_outcome(work, old, owner.spec.action if owner else None, view)
        latest = owner and owner.status.cycle and owner.status.cycle.id == old.cycle
        guards = work.runs and status.runs
        counts = (latest and old.result != "interrupted") or (owner and old.failed)
        return status if guards or counts else None
    if not work.runs:
        return None
    # Only the loop guard needs this one. With no UID, it doesn't count against the Node.
    message, at = "an earlier release ran this, and kept no result", work.runs[-1].start_time
    status = Status(node_uid=UNKNOWN, runs=tuple(work.runs))
    return _over(status, Step.FINISHED, Outcome(Result.SKIPPED, Reason.INTERRUPTED, message, at))


def _after_claim(work: Work, action: ActionRules, view: View) -> Status | None:
    """The claim was kept until the node's workloads had recovered."""
    claim, node = work.claim or Claim(), _node_of(work, view)
    if node and work.outcome:
        return _after_outcome(work, work.outcome, action, view)
    if not claim.action:
        return None
    at = parse_time(claim.ended) or view.now
    status = replace(_usual(work, view), runs=tuple(work.runs) or (Run(action, at),))
    if not node and claim.action == "Delete":
        outcome = Outcome(Result.SUCCEEDED, Reason.VERIFIED, "deleted", at)
        return _over(status, Step.RECOVERING, outcome)
    reason = Reason.ACTION_FAILED if node else Reason.NODE_GONE
    message = f"its Node {'lost its mark' if node else 'was deleted'} during its action"
    return status.entering(Step.FAILED, at, outcome=Outcome(Result.FAILED, reason, message, at))


def _after_outcome(
    work: Work, old: formats.Outcome, action: ActionRules | None, view: View
) -> Status:
    node, runs = view.caches.nodes.get(work.node), tuple(work.runs)
    at = runs[-1].start_time if runs else view.now
    if old.result == "success":
        result, reason = Result.SUCCEEDED, Reason.VERIFIED
        at = parse_time(node.annotations.get(LAST_REFRESHED_ANNOTATION) if node else None) or at
    elif old.failed:
        result, reason = Result.FAILED, Reason.ACTION_FAILED
    elif old.result == "abandoned":
        result, reason = Result.SKIPPED, Reason.ABANDONED
    else:  # Work that ended in any other way was called off before its action began.
        result, reason, runs = Result.SKIPPED, _UNDONE.get(old.result, Reason.INTERRUPTED), ()
    begun = result is not Result.SKIPPED or (
        reason is Reason.ABANDONED and work.claim and work.claim.action
    )
    if action and begun and not runs:
        runs = (Run(action, at),)
    outcome = Outcome(result, reason, old.detail or "ended before the upgrade", at)
    status = replace(_usual(work, view), runs=runs)
    return _over(status, Step.RECOVERING if work.claim else Step.FINISHED, outcome)


def _over(status: Status, step: Step, outcome: Outcome) -> Status:
    """The time of the cordon is not known. A guess could make a canary's soak pass for over."""
    return status.entering(step, outcome.time, outcome=outcome, release_time=outcome.time)


def _usual(work: Work, view: View) -> Status:
    claim, node = work.claim or Claim(), _node_of(work, view)
    return Status(
        node_uid=claim.uid or (node.uid if node else UNKNOWN),
        zone=claim.zone or (node.zone if node else "") or None,
        control_plane=bool(node and node.is_control_plane),
        pools=tuple(it.name for it in view.refreshes_of(node)) if node else _pool_of(work),
        workloads=(*claim.workloads, *claim.controllers),
    )


def _pool_of(work: Work) -> tuple[str, ...]:
    return (work.by,) if work.by and not work.by.startswith(BY_HAND) else ()


def _node_of(work: Work, view: View) -> Node | None:
    node = view.caches.nodes.get(work.node)
    return None if node and work.claim and work.claim.uid != node.uid else node


def _owner_of(work: Work, view: View) -> Refresh | None:
    """The loop guard never knew who ran an action, so any NodeRefresh that has it will do."""
    if work.by:
        return view.caches.refreshes.get(work.by)
    node, action = view.caches.nodes.get(work.node), str(work.runs[0].action)

    def likelihood(it: Refresh) -> tuple[object, ...]:
        # A NodeRefresh with a target version counts only the runs that had the same target.
        versions = bool(it.spec.when and it.spec.when.node_info_differs)
        return bool(node and it.spec.matches(node)), versions, it.name

    guarded = (it for it in view.caches.refreshes if it.spec.when)
    likely = (it for it in guarded if action in map(str, it.spec.actions))
    return max(likely, key=likelihood, default=None)


def _origin(work: Work, owner: Refresh | None, view: View) -> Origin:
    # The loop guard counts only the records that have a `when`, so one is made up if need be.
    when = (owner.spec.when if owner else None) or (When(True) if work.runs else None)
    if not owner:
        return Origin(work.by or UNKNOWN, UNKNOWN, work.cycle, UNKNOWN, when=when)
    cause, node = schedule.CAUSE, _node_of(work, view)
    if when:
        subject = Subject(when, owner.spec.actions, node, view.now) if node else None
        causes = (it for it, needs in TRIGGERS.items() if subject and any(needs(subject)))
        cause = next(causes, UNKNOWN)
    return Origin(
        owner.name,
        owner.uid,
        work.cycle,
        cause,
        owner.generation,
        owner.refresh_now,
        when,
        exhausted=bool(work.progress and work.progress.rung < 0),
    )
