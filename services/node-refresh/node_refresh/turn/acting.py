"""The second step of a turn: from the action's beginning until it has succeeded or failed."""

from datetime import datetime

from msgspec.structs import replace

from node_refresh.actions import ACTIONS
from node_refresh.actions.verdicts import CarryOut, Fail, Release, Stop, Watch
from node_refresh.checks import daemons
from node_refresh.resources import jobs
from node_refresh.resources.progress import Result
from node_refresh.resources.refresh import Step
from node_refresh.turn import treatment
from node_refresh.turn.clearance import assess_action
from node_refresh.turn.cure import put_off
from node_refresh.turn.turn import Turn
from nodekeeper_common.errors import ConflictError


async def act(turn: Turn) -> datetime | None:
    leader, progress, view = turn.leader, turn.progress, turn.leader.view()
    if progress.step is Step.ACTING:
        turn.watch_pods()
        if ref := progress.job:
            turn.watch(jobs.JOBS, f"metadata.name={ref.name}", ref.namespace)
    verdict = await assess_action(turn.node, progress, view, leader.reader())
    match verdict:
        case Release(Result.SUCCESS):
            await treatment.succeed(turn, verdict)
        case Release(Result.INTERRUPTED) if progress.earlier and view.brake(turn.by):
            await turn.advance(put_off(progress, view))
        case Release():
            await turn.release(verdict)
        case Fail(reason):
            await treatment.escalate_or_fail(turn, reason)
        case Watch(reason, until):
            turn.note(reason)
            await _note_restarts(turn)
            return until
        case CarryOut():
            await _carry_out(turn)
            return progress.deadline
        case Stop():
            await ACTIONS[progress.action].stop(leader.client, progress)
            return view.now
    return None


async def _note_restarts(turn: Turn) -> None:
    """A patch may restart pods before its reboot, and that run must not pass for the new boot's."""
    progress = turn.progress
    if (
        progress.step is Step.ACTING
        and not progress.curing
        and progress.boot_id == turn.node.boot_id
    ):
        ready = daemons.ready_among(turn.seen_pods())
        runs = {key: ready.get(key, run) for key, run in progress.daemons.items()}
        if runs != progress.daemons:
            await turn.advance(replace(progress, daemons=runs))


async def _carry_out(turn: Turn) -> None:
    leader, node, progress = turn.leader, turn.node, turn.progress
    # A cache that is behind could hide an uncordon.
    if await leader.nodes.refresh(node.name) != node:
        raise ConflictError(f"{node.name} has changed")
    await leader.read_pause()
    if (view := leader.view()).brake(turn.by) or view.stale:
        raise ConflictError(f"the action on {node.name} was held meanwhile")
    with turn.warning_if_undone():
        await ACTIONS[progress.action].carry_out(leader.client, node, progress)
