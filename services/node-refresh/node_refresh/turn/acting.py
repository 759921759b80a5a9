"""The second step of a turn: from the action's beginning until it has succeeded or failed."""

from datetime import datetime

from node_refresh.actions import ACTIONS
from node_refresh.actions.verdicts import CarryOut, Fail, Release, Watch
from node_refresh.checks import freshness
from node_refresh.resources import jobs
from node_refresh.resources.refresh import Step
from node_refresh.turn.decision import decide_action
from node_refresh.turn.turn import Turn
from nodekeeper_common.errors import ConflictError, UndoneError


async def act(turn: Turn) -> datetime | None:
    leader, progress, job = turn.leader, turn.progress, None
    if (ref := progress.job) and progress.step is Step.ACTING:
        turn.watch(jobs.JOBS, f"metadata.name={ref.name}", ref.namespace)
        job = await leader.client.find(jobs.JOBS, ref.name, namespace=ref.namespace)
    view = leader.view()
    verdict = decide_action(turn.node, progress, job, view.now, view.brake or freshness.hold(view))
    match verdict:
        case Release():
            await turn.release(verdict)
        case Fail(reason):
            await turn.fail(reason)
        case Watch(reason, until):
            turn.note(reason)
            return until
        case CarryOut():
            await _carry_out(turn)
            return progress.deadline
    return None


async def _carry_out(turn: Turn) -> None:
    leader, node, progress = turn.leader, turn.node, turn.progress
    # A cache that is behind could hide an uncordon, and the pods that came with it.
    if await leader.nodes.refresh(node.name) != node:
        raise ConflictError(f"{node.name} has changed")
    try:
        await ACTIONS[progress.action].carry_out(leader.client, node, progress)
    except UndoneError as cause:
        turn.announce("WriteUndone", str(cause), warning=True)
        raise
