"""The first step of a turn: from the cordon until the action begins, or the node is released."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.actions import ACTIONS
from node_refresh.actions.verdicts import Release, Watch
from node_refresh.checks import daemons
from node_refresh.checks.own_node import ends_the_leader
from node_refresh.checks.standby import NO_STANDBY
from node_refresh.resources.pods import Pod, leaving
from node_refresh.resources.progress import Result
from node_refresh.resources.refresh import Step
from node_refresh.resources.request import Request
from node_refresh.turn import treatment
from node_refresh.turn.clearance import hold_action
from node_refresh.turn.decision import TIMED_OUT, BeginAction, Evict, decide_drain, decide_turn
from node_refresh.turn.turn import Turn
from nodekeeper_common.clock import earliest


async def drain(turn: Turn, request: Request) -> datetime | None:
    leader, progress = turn.leader, turn.progress
    pods = turn.seen_pods()
    verdict = decide_drain(request, progress, pods, leader.view())
    if not isinstance(verdict, Evict | Watch):
        pods = await turn.read_pods()
        verdict = decide_drain(request, progress, pods, leader.view())
    if isinstance(verdict, BeginAction):
        verdict = await hold_action(request, progress, leader.view(), leader.reader()) or verdict
    match verdict:
        case Watch(reason, until):
            turn.watch_pods()
            turn.note(reason)
            return until
        case Evict(remaining, until):
            turn.watch_pods()
            retry_at = await turn.drain.move(request, remaining)
            turn.note(turn.drain.describe(remaining))
            return earliest(retry_at, until)
        case BeginAction():
            return await _begin_action(turn, request, pods)
        case Release() if verdict == TIMED_OUT:
            left = turn.drain.describe(leaving(pods, leader.settings, since=progress.since))
            verdict = Release(Result.TIMEOUT, f"{verdict.reason} on {left}")
        case Release(Result.SUCCESS):
            await treatment.drained(turn, request, verdict)
            _time_drain(turn)
            return None
    await turn.release(verdict)
    return None


async def _begin_action(turn: Turn, request: Request, pods: list[Pod]) -> datetime | None:
    leader, node, progress, rules = turn.leader, turn.node, turn.progress, request.action
    if ends_the_leader(request, await leader.own_pod.locate()):  # We took over in mid-drain.
        if not await leader.hand_over(request.by, node):
            await turn.release(Release(Result.BLOCKED, NO_STANDBY.message))
        return None
    action = ACTIONS[rules.type]
    with turn.warning_if_undone():
        prepared = await action.prepare(leader.client, request, progress, leader.settings)
    await leader.amend_claim(
        request.by, progress.claim, lambda claim: replace(claim, action=rules.type)
    )
    await treatment.store(turn, request)
    await leader.read_pause()
    view = leader.view()
    # During those requests the action may have failed on another node, or the window closed.
    given_up = isinstance(decide_turn(node, progress, view), Release)
    if given_up or decide_drain(request, progress, pods, view) != BeginAction():
        return view.now
    acting = replace(
        prepared,
        step=Step.ACTING,
        since=view.now,
        deadline=view.now + timedelta(seconds=rules.timeout_seconds),
        timeout_seconds=rules.timeout_seconds,
        start_by=request.window.closing(view.now) if request.window else None,
        curing=False,
        daemons=progress.daemons | daemons.ready_among(pods),
        daemons_boot=node.boot_id,
    )
    await turn.advance(acting)
    if not progress.earlier:
        _time_drain(turn)
    turn.announce("ActionStarted", f"drained; {action.describe(acting)}")
    return view.now


def _time_drain(turn: Turn) -> None:
    seconds = (turn.leader.clock() - turn.progress.since).total_seconds()
    turn.leader.metrics.time_drain(turn.by, seconds)
