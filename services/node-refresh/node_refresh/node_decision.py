"""What happens next to a node that carries our mark."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.jobs import Job
from node_refresh.pods import Pod, blockers, leaving
from node_refresh.progress import Progress, Result
from node_refresh.refresh import Refresh, Step
from node_refresh.settings import Settings
from node_refresh.spec import Action
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes import Node
from nodekeeper_common.text import listing

TERMINATION_FINALIZER = "karpenter.sh/termination"


@dataclass(frozen=True)
class Release:
    """Uncordon and remove the mark."""

    result: Result
    reason: str


@dataclass(frozen=True)
class Evict:
    pods: tuple[Pod, ...]
    until: datetime


@dataclass(frozen=True)
class BeginAction:
    pass


@dataclass(frozen=True)
class CarryOut:
    """The action is stored as begun, and the Job's start or the Node's deletion is still to do."""


@dataclass(frozen=True)
class Watch:
    reason: str
    until: datetime | None = None


@dataclass(frozen=True)
class Fail:
    """The node stays cordoned, and the cycle stops."""

    reason: str


def why_unfit(node: Node, action: Action) -> str | None:
    """Why this action can't work on this node."""
    if action.type == "Delete" and TERMINATION_FINALIZER not in node.finalizers:
        return f"it lacks the finalizer {TERMINATION_FINALIZER}, so Delete would strand its machine"
    if action.expect_reboot and not node.boot_id:
        return "it reports no bootID, so a reboot could not be seen"
    return None


def decide_holding(
    node: Node, progress: Progress, refresh: Refresh | None, settings: Settings, *, halted: bool
) -> Release | None:
    """Whether to let the node go before its time. `halted`: another node's action has failed."""
    if progress.node_uid != node.uid:
        return Release(Result.GONE, "its mark was copied from another Node")
    if not node.cordoned:
        after = f" after the action failed: {progress.failure}" if progress.failure else ""
        return Release(Result.ABANDONED, f"uncordoned by someone else{after}")
    if progress.step is not Step.DRAINING:
        return None
    if why := replace(node, cordoned=False).why_unavailable(settings.taint_key):
        return Release(Result.ABANDONED, f"{why} in mid-drain")
    if why := _why_interrupted(node, progress, refresh, settings):
        return Release(Result.INTERRUPTED, why)
    if halted:
        return Release(Result.INTERRUPTED, "the action failed on another node")
    return None


def _why_interrupted(
    node: Node, progress: Progress, refresh: Refresh | None, settings: Settings
) -> str | None:
    if refresh is None or refresh.deleting:
        return "its NodeRefresh was deleted"
    if not refresh.claim(progress.claim):
        return f"NodeRefresh {refresh.name} no longer claims it"
    if settings.dry_run:
        return "DRY_RUN is on"
    if not (refresh.spec.matches(node) and settings.selects(node)):
        return refresh.problem or "it is no longer selected"
    if refresh.spec.action.type != progress.action:
        return "the action was changed"
    return None


def drain_deadline(progress: Progress, refresh: Refresh) -> datetime:
    return progress.since + timedelta(seconds=refresh.spec.drain.timeout_seconds)


def decide_drain(
    node: Node,
    progress: Progress,
    refresh: Refresh,
    pods: Sequence[Pod],
    now: datetime,
    settings: Settings,
) -> Release | Evict | BeginAction:
    spec = refresh.spec
    if blocking := blockers(pods, spec, settings, since=progress.since):
        return Release(Result.BLOCKED, listing(blocking))
    if remaining := leaving(pods, settings, since=progress.since):
        if now < (deadline := drain_deadline(progress, refresh)):
            return Evict(tuple(remaining), deadline)
        return Release(Result.TIMEOUT, "the drain timed out")
    if why := why_unfit(node, spec.action):
        return Release(Result.BLOCKED, why)
    return BeginAction() if spec.action.disrupts else Release(Result.SUCCESS, "drained")


def decide_action(
    node: Node, progress: Progress, job: Job | None, now: datetime
) -> Release | Fail | Watch | CarryOut:
    """Success is looked for before the deadline, which may have passed while no replica led."""
    if progress.step is Step.FAILED:
        return Watch(progress.failure)
    if progress.action == "Delete":
        if not node.deleted and TERMINATION_FINALIZER not in node.finalizers:
            return Fail(f"it lost the finalizer {TERMINATION_FINALIZER}, and was not deleted")
        return _await("the Node to go", progress, now, pending=not node.deleted)
    job = job if job and progress.job and job.uid == progress.job.uid else None
    if progress.boot_id is None:
        verdict = _decide_job(progress, job, now)
    else:
        verdict = _decide_reboot(node, progress, job, now)
    if isinstance(verdict, Release) and not node.ready:
        return _await("the node to be Ready", progress, now)
    return verdict


def _decide_job(
    progress: Progress, job: Job | None, now: datetime
) -> Release | Fail | Watch | CarryOut:
    if job is None:
        return Fail(f"Job {progress.job} was deleted before it was seen to complete")
    if job.failure:
        return Fail(f"Job {progress.job} failed: {job.failure}")
    if not job.complete:
        return _await(f"Job {progress.job} to complete", progress, now, pending=not job.started)
    return Release(Result.SUCCESS, f"Job {progress.job} completed")


def _decide_reboot(
    node: Node, progress: Progress, job: Job | None, now: datetime
) -> Release | Fail | Watch | CarryOut:
    pending = job is not None and not job.started
    if node.boot_id in {"", progress.boot_id}:
        # The reboot may well kill the Job, so its failure is only mentioned.
        failed = f" (Job {progress.job} failed: {job.failure})" if job and job.failure else ""
        return _await(f"a reboot{failed}", progress, now, pending=pending)
    if pending:
        return Fail(f"it rebooted by itself, before Job {progress.job} had started")
    return Release(Result.SUCCESS, "rebooted")


def _await(
    what: str, progress: Progress, now: datetime, *, pending: bool = False
) -> Fail | Watch | CarryOut:
    deadline = progress.deadline or progress.since
    if now >= deadline:
        return Fail(f"timed out at {format_time(deadline)}, waiting for {what}")
    return CarryOut() if pending else Watch(f"waiting for {what}", deadline)
