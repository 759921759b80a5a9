"""What happens next to a node that carries our mark."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.actions import ACTIONS
from node_refresh.actions.verdicts import CarryOut, Release, Verdict, Watch
from node_refresh.checks import fitness, freshness
from node_refresh.checks import pods as pods_check
from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources.jobs import Job
from node_refresh.resources.pods import Pod, leaving
from node_refresh.resources.progress import Progress, Result
from node_refresh.resources.refresh import Step
from node_refresh.resources.request import Request, Withdrawn, request_behind
from nodekeeper_common.clock import earliest
from nodekeeper_common.holds import Hold
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.on_call import pause
from nodekeeper_common.text import listing


@dataclass(frozen=True)
class Evict:
    pods: tuple[Pod, ...]
    until: datetime


@dataclass(frozen=True)
class BeginAction:
    pass


def decide_turn(node: Node, progress: Progress, view: View) -> Release | Request | None:
    """Let the node go before its time, or drain it for this request. None: its action has begun.

    A brake undoes drains, and lets an action that has begun be seen through.
    """
    if progress.node_uid != node.uid:
        return Release(Result.GONE, "its mark was copied from another Node")
    if progress.step is Step.DRAINING and not progress.claim:
        return Release(Result.INTERRUPTED, "its mark was not set by node-refresh")
    if not node.cordoned:
        after = f" after the action failed: {progress.failure}" if progress.failure else ""
        return Release(Result.ABANDONED, f"uncordoned by someone else{after}")
    if progress.step is not Step.DRAINING:
        return None
    if why := replace(node, cordoned=False).why_unavailable(view.settings.taint_key):
        return Release(Result.ABANDONED, f"{why} in mid-drain")
    request = request_behind(node, progress, view.pools, view.settings)
    if isinstance(request, Withdrawn):
        return Release(Result.INTERRUPTED, request.why)
    return Release(Result.INTERRUPTED, view.brake.message) if view.brake else request


def drain_deadline(request: Request, progress: Progress) -> datetime:
    return progress.since + timedelta(seconds=request.drain.timeout_seconds)


def wait_for(hold: Hold, deadline: datetime, now: datetime) -> Watch | Release:
    """A drain that is held up to its deadline is undone."""
    if now >= deadline:
        return Release(Result.TIMEOUT, f"the drain timed out: {hold.message}")
    return Watch(hold.message, earliest(hold.until, deadline))


def decide_drain(
    request: Request, progress: Progress, pods: Sequence[Pod], view: View
) -> Release | Watch | Evict | BeginAction:
    answers = pods_check.judge(request, pods_check.Facts(pods, cordoned_at=progress.since), view)
    if blocking := [each.message for each in answers if isinstance(each, NodeHold)]:
        return Release(Result.BLOCKED, listing(blocking))
    remaining = leaving(pods, view.settings, since=progress.since)
    deadline = drain_deadline(request, progress)
    if remaining and view.now >= deadline:
        return Release(Result.TIMEOUT, "the drain timed out")
    if stale := freshness.hold(view):
        return wait_for(stale, deadline, view.now)
    if remaining:
        return Evict(tuple(remaining), deadline)
    if unfit := next(fitness.check(request, view), None):
        return Release(Result.BLOCKED, unfit.message)
    if ACTIONS[request.action.type].disrupts:
        return BeginAction()
    return Release(Result.SUCCESS, "drained")


def decide_action(
    node: Node, progress: Progress, job: Job | None, now: datetime, brake: Hold | None = None
) -> Verdict:
    if progress.step is Step.FAILED:
        return Watch(progress.failure)
    verdict = ACTIONS[progress.action].judge(node, progress, job, now)
    if brake and isinstance(verdict, CarryOut):
        if brake.reason == pause.REASON:  # It could outlast the deadline of what never began.
            return Release(Result.INTERRUPTED, brake.message)
        return Watch(brake.message, earliest(brake.until, progress.deadline))
    return verdict
