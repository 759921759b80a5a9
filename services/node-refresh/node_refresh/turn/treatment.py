"""The writes around an action: its run before it, and the wait or the next action after it."""

from datetime import timedelta

from node_refresh.actions import ACTIONS
from node_refresh.actions.verdicts import Release
from node_refresh.resources.request import Request
from node_refresh.resources.runs import store_run
from node_refresh.turn.cure import awaiting_cure, escalated, refresh_of, second_thoughts
from node_refresh.turn.turn import Turn
from nodekeeper_common.errors import ConflictError


async def store(turn: Turn, request: Request) -> None:
    """For the loop guard, before the action: a crash in between must not allow a second run."""
    leader = turn.leader
    async with leader.storing:  # Or parallel turns would only conflict with each other.
        view = leader.view()
        if not ((refresh := refresh_of(turn.node, view)) and refresh.spec.when):
            return
        if second_thoughts(request, turn.progress, view):
            raise ConflictError(f"the action on {turn.node.name} was called off meanwhile")
        whens = filter(None, (each.spec.when for each in leader.refreshes))
        await store_run(
            leader.client,
            leader.runs,
            leader.settings.pod_namespace,
            node=turn.node.name,
            action=request.action,
            claim=turn.progress.claim,
            now=view.now,
            keep=timedelta(seconds=max(when.min_interval_seconds for when in whens)),
        )


async def drained(turn: Turn, request: Request, verdict: Release) -> None:
    """For a turn whose drain is all there is."""
    if request.remedy.spent:
        await turn.fail(f"drained, since {turn.progress.need} and no action is left to try")
    else:
        await store(turn, request)
        await succeed(turn, verdict)


async def succeed(turn: Turn, verdict: Release) -> None:
    if waiting := awaiting_cure(turn.node, turn.progress, turn.leader.view()):
        await turn.advance(waiting)
    else:
        await turn.release(verdict)


async def escalate_or_fail(turn: Turn, failure: str) -> None:
    leader, node, progress = turn.leader, turn.node, turn.progress
    await leader.catch_up_with(turn.by, progress.claim)
    refresh = refresh_of(node, view := leader.view())
    if not (refresh and (following := escalated(node, progress, failure, view))):
        await turn.fail(failure)
        return
    await turn.advance(following)
    action = refresh.spec.actions[following.rung]
    turn.announce("Escalating", f"{following.earlier}; {action} is next", warning=True)
    await ACTIONS[progress.action].discard(leader.client, node, progress, leader.settings)
