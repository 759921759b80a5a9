"""Takes each marked node through the steps of its turn."""

from datetime import datetime, timedelta

from node_refresh.actions.verdicts import Release
from node_refresh.leader import Leader
from node_refresh.resources.progress import (
    Progress,
    Result,
    has_traces,
    progress_of,
    without_traces,
)
from node_refresh.resources.refresh import Step
from node_refresh.turn.acting import act
from node_refresh.turn.cure import minding_pause
from node_refresh.turn.decision import decide_turn, drain_deadline
from node_refresh.turn.draining import drain
from node_refresh.turn.parking import Parking, hold_failed
from node_refresh.turn.turn import Turn
from nodekeeper_common.errors import ApiError, ConflictError, UndoneError
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import write_node

_LONGEST_BACKOFF = timedelta(seconds=30)
_SOON = timedelta(seconds=2)


class TurnReconciler:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._turns: dict[str, Turn] = {}

    async def reconcile(self, name: str) -> datetime | None:
        leader = self._leader
        if name in leader.unconfirmed:
            return None
        node = leader.nodes.get(name)
        if not node or not (stored := progress_of(node)):
            self._forget(name)
            if node and has_traces(node):
                await write_node(leader.nodes, node, without_traces(node))
            return None
        progress = minding_pause(node, stored.corrected(leader.clock()), leader.view())
        turn = self._turn(node, progress)
        if progress.step is Step.DRAINING and progress.claim:
            await leader.catch_up_with(turn.by, progress.claim)
        request = decide_turn(node, progress, leader.view())
        if isinstance(request, Release):
            await turn.release(request)
            # A node that stays goes on draining when the pause runs out, which changes no object.
            return pause.until if progress.parks and (pause := leader.view().pause) else None
        if progress.step is Step.FAILED:
            await hold_failed(turn)
        elif progress != stored:
            await turn.advance(progress)
            return leader.clock()
        try:
            return await (drain(turn, request) if request else act(turn))
        except ConflictError:
            raise
        except ApiError as cause:
            deadline = drain_deadline(request, progress) if request else progress.deadline
            return await self._keep_deadline(turn, deadline or progress.since, cause)

    async def _keep_deadline(
        self, turn: Turn, deadline: datetime, cause: ApiError
    ) -> datetime | None:
        """An error that lasts must not hold a node past its timeout."""
        turn.note(str(cause))
        now = self._leader.clock()
        if now < deadline:
            # What is left of an undone write wakes the node, so only the controller can pace it.
            if deadline - now > _LONGEST_BACKOFF or isinstance(cause, UndoneError):
                raise cause
            return min(now + max(_SOON, timedelta(seconds=cause.retry_after)), deadline)
        if isinstance(cause, UndoneError):  # Our own writes have left the turn's Node behind.
            turn.node = self._leader.nodes.get(turn.node.name) or turn.node
        if turn.progress.step is Step.DRAINING:
            await turn.release(Release(Result.TIMEOUT, f"timed out: {cause}"))
        else:
            await turn.fail(f"timed out: {cause}")
        return None

    def _turn(self, node: Node, progress: Progress) -> Turn:
        turn = self._turns.get(node.name)
        if not (turn and turn.follow(node, progress)):
            self._forget(node.name)
            kind = Parking if progress.parks else Turn
            turn = self._turns[node.name] = kind(self._leader, node, progress)
        return turn

    def _forget(self, name: str) -> None:
        if turn := self._turns.pop(name, None):
            turn.close()
