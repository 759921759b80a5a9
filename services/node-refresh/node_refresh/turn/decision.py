"""What happens next to a node that carries our mark."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.actions import ACTIONS
from node_refresh.actions.verdicts import CarryOut, Release, Verdict, Watch
from node_refresh.checks import availability, fitness, freshness
from node_refresh.checks import pods as pods_check
from node_refresh.checks.holds import NodeHold
from node_refresh.checks.view import View
from node_refresh.resources import notices
from node_refresh.resources.jobs import Job
from node_refresh.resources.pods import Pod, awaited, leaving, protections
from node_refresh.resources.progress import Progress, Result
from node_refresh.resources.refresh import Step
from node_refresh.resources.request import Request, Withdrawn, request_behind
from node_refresh.turn.cure import second_thoughts
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.clock import earliest, format_time
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.on_call import pause
from nodekeeper_common.text import listing

TIMED_OUT = Release(Result.TIMEOUT, "the drain timed out")
_WINDOW_CLOSED = "the window has closed"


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
    if progress.step is Step.PARKED:  # Asked again and again, and heeded once it no longer stays.
        return Release(Result.INTERRUPTED, "no NodeMaintenance holds it any more")
    if not node.cordoned:
        after = f" after the action failed: {progress.failure}" if progress.failure else ""
        return Release(Result.ABANDONED, f"uncordoned by someone else{after}")
    if progress.step is not Step.DRAINING:
        return None
    sick = node.name in view.sick
    # An action that went wrong may well have left the node down. That is what the next is for.
    may_be_down = progress.earlier or progress.parks
    if not may_be_down and (why := availability.why_unfit_for_a_turn(node, view, sick=sick)):
        return Release(Result.ABANDONED, f"{why} in mid-drain")
    if keys := protections(notices.take_down(node).applied_to(node).annotations):
        return Release(Result.INTERRUPTED, f"the Node is annotated {keys[0]}")
    request = request_behind(node, progress, view.pools, view.settings)
    if isinstance(request, Withdrawn):
        return Release(Result.INTERRUPTED, request.why)
    if (brake := view.brake(request.by)) and not progress.earlier:
        return Release(Result.INTERRUPTED, brake.message)
    request = replace(request, remedy=replace(request.remedy, sick=sick))
    return second_thoughts(request, progress, view) or request


def drain_deadline(request: Request, progress: Progress) -> datetime:
    return progress.since + timedelta(seconds=request.drain.timeout_seconds)


def _next_look(request: Request, progress: Progress, now: datetime) -> datetime:
    deadline = drain_deadline(request, progress)
    return min(deadline, request.window.closing(now)) if request.window else deadline


def wait_for(hold: Blocker, request: Request, progress: Progress, now: datetime) -> Watch | Release:
    """A drain that is held up to its deadline is undone."""
    if now >= drain_deadline(request, progress):
        return Release(Result.TIMEOUT, f"{TIMED_OUT.reason}: {hold.message}")
    return Watch(hold.message, earliest(hold.until, _next_look(request, progress, now)))


def decide_drain(
    request: Request, progress: Progress, pods: Sequence[Pod], view: View
) -> Release | Watch | Evict | BeginAction:
    now, disrupts = view.now, ACTIONS[request.action.type].disrupts
    # Between two actions there is no drain to undo.
    if progress.earlier and (brake := view.brake(request.by)):
        return Watch(brake.message, brake.until)
    pods = _in_the_way(request.node, progress, pods)
    answers = pods_check.judge(request, pods_check.Facts(pods, cordoned_at=progress.since), view)
    if blocking := [each.message for each in answers if isinstance(each, NodeHold)]:
        return Release(Result.BLOCKED, listing(blocking))
    remaining = leaving(pods, view.settings, since=progress.since)
    hold = freshness.hold(view) or _before_evictions(request, progress, pods, now)
    if request.window and request.window.next_open(now) > now and (remaining or hold or disrupts):
        return Release(Result.INTERRUPTED, _WINDOW_CLOSED)
    if hold:
        return wait_for(hold, request, progress, now)
    if remaining:
        if now >= drain_deadline(request, progress):
            return TIMED_OUT
        return Evict(tuple(remaining), _next_look(request, progress, now))
    if unfit := next(fitness.check(request, view), None):
        return Release(Result.BLOCKED, unfit.message)
    if not disrupts:
        return Release(Result.SUCCESS, "drained")
    if came := leaving(pods, view.settings):
        hold = Blocker("PodCameBack", came_back(came))
        if all(pod.terminating or not pod.long_running for pod in came):
            return wait_for(hold, request, progress, now)
        return Release(Result.BLOCKED, hold.message)
    return BeginAction()


def _in_the_way(node: Node, progress: Progress, pods: Sequence[Pod]) -> Sequence[Pod]:
    """On a silent node, the pod of the last action's Job can never be seen to end."""
    if node.ready_status != "Unknown" or not (job := progress.job):
        return pods
    return [pod for pod in pods if not (pod.owner and pod.owner.uid == job.uid)]


def came_back(pods: Sequence[Pod]) -> str:
    return f"the action would end what came despite the cordon: {listing(pod.key for pod in pods)}"


def _before_evictions(
    request: Request, progress: Progress, pods: Sequence[Pod], now: datetime
) -> Blocker | None:
    left = progress.since + timedelta(seconds=request.drain.leave_load_balancers_seconds)
    if now < left and notices.LOAD_BALANCER_LABEL in request.node.labels:
        return Blocker(
            "LeavingLoadBalancers", f"leaving load balancers until {format_time(left)}", until=left
        )
    if running := sorted(pod.key for pod in awaited(pods, request.drain)):
        return Blocker("WaitingForPods", f"waiting for pods to finish: {listing(running)}")
    return None


def next_to_go(pods: Sequence[Pod], no_place: Container[str]) -> list[Pod]:
    """The pods to move now. The rest wait until these are gone.

    One with no place is down from its eviction until the uncordon, so it goes last of all. Others
    may need the system-critical pods while they shut down.
    """

    def rank(pod: Pod) -> int:
        return 2 if pod.uid in no_place else int(pod.critical)

    first = min(map(rank, pods), default=0)
    return [pod for pod in pods if rank(pod) == first]


def decide_action(
    node: Node, progress: Progress, job: Job | None, now: datetime, brake: Blocker | None = None
) -> Verdict:
    if progress.step is Step.FAILED:
        return Watch(progress.failure)
    verdict = ACTIONS[progress.action].judge(node, progress, job, now)
    if isinstance(verdict, CarryOut) and progress.start_by and now >= progress.start_by:
        return Release(Result.INTERRUPTED, _WINDOW_CLOSED)
    if brake and isinstance(verdict, CarryOut):
        if brake.reason == pause.REASON:  # It could outlast the deadline of what never began.
            return Release(Result.INTERRUPTED, brake.message)
        return Watch(brake.message, earliest(brake.until, progress.deadline))
    return verdict
