"""What follows an action: the wait for the cure, the next action, or failure. Pure."""

from datetime import timedelta

from msgspec.structs import replace

from node_refresh.actions.verdicts import Fail, Release, Watch
from node_refresh.checks import repair
from node_refresh.checks.view import View
from node_refresh.resources.progress import Progress, Result, claimant_of
from node_refresh.resources.refresh import Refresh, Step
from node_refresh.resources.request import Request, Withdrawn, request_behind
from node_refresh.triggers.needs import uncured
from node_refresh.triggers.remedy import barred, next_rung
from nodekeeper_common.nodes.node import Node


def refresh_of(node: Node, view: View) -> Refresh | None:
    return view.pools.refreshes.get(claimant_of(node) or "")


def second_thoughts(request: Request, progress: Progress, view: View) -> Release | None:
    """Why a drain that began out of need should not go on to its action."""
    node, refresh = request.node, refresh_of(request.node, view)
    if not (refresh and refresh.spec.when):
        return None
    if progress.curing and not _why_uncured(node, progress, view):
        return Release(Result.SUCCESS, "cured before the next action began")
    if not (progress.earlier or node.name in view.needs(refresh).due):
        return Release(Result.INTERRUPTED, "it is no longer due")
    if progress.rung in barred(refresh.spec, node, view.pools.runs, view.now, claim=progress.claim):
        return Release(Result.INTERRUPTED, f"{request.action} has run on it already")
    hold = next(repair.check(request, view), None)
    return Release(Result.INTERRUPTED, hold.message) if hold else None


def awaiting_cure(node: Node, progress: Progress, view: View) -> Progress | None:
    """The progress of a node whose action has succeeded, if it can't be given back yet."""
    if (
        progress.curing
        or not (refresh := refresh_of(node, view))
        or not _why_uncured(node, progress, view)
    ):
        return None
    seconds = refresh.spec.workload_ready_timeout_seconds
    return replace(
        progress,
        step=Step.ACTING,
        curing=True,
        since=view.now,
        deadline=view.now + timedelta(seconds=seconds),
        timeout_seconds=seconds,
        start_by=None,
    )


def decide_cure(node: Node, progress: Progress, view: View) -> Release | Watch | Fail:
    if not (why := _why_uncured(node, progress, view)):
        return Release(Result.SUCCESS, "no longer due")
    if progress.deadline and view.now < progress.deadline:
        return Watch(f"waiting until it is no longer due: {why}", progress.deadline)
    return Fail(f"still due: {why}")


def escalated(node: Node, progress: Progress, failure: str, view: View) -> Progress | None:
    """The progress with the next action, if there is one.

    It goes back to draining, so that all that is asked before an action is asked again.
    """
    refresh = refresh_of(node, view)
    request = request_behind(node, progress, view.pools, view.settings)
    if not refresh or isinstance(request, Withdrawn) or request.remedy.spent:
        return None
    if not (rung := next_rung(refresh.spec, node, view.pools.runs, view.now, after=progress.rung)):
        return None
    return replace(
        progress,
        step=Step.DRAINING,
        since=view.now,
        rung=rung,
        action=refresh.spec.actions[rung].type,
        earlier=f"after {request.action}: {failure}",
        deadline=None,
        start_by=None,
        boot_id=None,
    )


def mended_by_hand(node: Node, progress: Progress, view: View) -> bool:
    if node.cordoned or not (progress.need and (refresh := refresh_of(node, view))):
        return False
    return node.name not in view.needs(refresh).due


def minding_pause(node: Node, progress: Progress, view: View) -> Progress:
    """Between two actions a pause undoes nothing, so it must not use up the drain's time either."""
    between = progress.step is Step.DRAINING and progress.earlier
    if not between or progress.paused == bool(view.brake(claimant_of(node))):
        return progress
    return replace(progress, paused=not progress.paused, since=view.now)


def put_off(progress: Progress, view: View) -> Progress:
    """The progress of a next action that was stored as begun, but may not be carried out now."""
    return replace(
        progress, step=Step.DRAINING, since=view.now, deadline=None, start_by=None, boot_id=None
    )


def _why_uncured(node: Node, progress: Progress, view: View) -> str | None:
    if not (refresh := refresh_of(node, view)):
        return None
    if refresh.problem and progress.need:
        return refresh.problem  # Whether it is cured can't be told.
    when = refresh.spec.when
    return uncured(when, node, view.now, view.settings) if when else None
