"""The turn of a NodeMaintenance with no action: the usual drain, and then no release."""

from msgspec.structs import replace

from node_refresh.actions.verdicts import Release
from node_refresh.resources.pods import leaving
from node_refresh.resources.pools import Pools
from node_refresh.resources.progress import Progress, Result, claimant_of
from node_refresh.resources.refresh import Step
from node_refresh.turn.turn import Turn
from nodekeeper_common.nodes.node import Node


def is_orphaned(node: Node, progress: Progress, pools: Pools) -> bool:
    """Whether the NodeMaintenance in its mark is gone."""
    owner = pools.maker(claimant_of(node) or "")
    return not (owner and not owner.deleting and owner.claim(progress.claim))


def stays(node: Node, progress: Progress, pools: Pools) -> bool:
    """Whether it is kept, in spite of what would undo any other drain."""
    if not (parkers := pools.parkers_of(node.name)):
        return False
    if progress.was_parked or any(each.has_parked for each in parkers):
        return True
    if not (node.cordoned and progress.node_uid == node.uid):
        return False
    # To give back a node that is down would only let oos-operator fence it.
    return not node.ready or is_orphaned(node, progress, pools)


async def hold_failed(turn: Turn) -> None:
    """A failed node is drained already. It is held as it is, and is still failed afterwards."""
    leader, name, progress = turn.leader, turn.node.name, turn.progress
    if progress.parks and not leader.pools.parkers_of(name):
        await leader.read_maintenances()  # The cache may lack one that has just been made.
    held = bool(leader.pools.parkers_of(name))
    if progress.claim and held != progress.parks and not leader.settings.brake:
        await turn.advance(replace(progress, parks=held, was_parked=held))
        reason, what = ("NodeHeld", "held") if held else ("NodeReleased", "no longer held")
        turn.announce(reason, f"{what}; it stays cordoned, since its action has failed")


class Parking(Turn):
    async def release(self, verdict: Release) -> None:
        leader, node, progress = self.leader, self.node, self.progress
        if not stays(node, progress, leader.pools):
            await leader.read_maintenances()  # The cache may lack one that has just been made.
        if verdict.result is Result.SUCCESS:
            await self._park()
        elif not stays(node, progress, leader.pools):
            await super().release(verdict)
        elif progress.step is Step.DRAINING and node.cordoned and progress.node_uid == node.uid:
            await self._keep_trying(verdict)

    async def _park(self) -> None:
        now = self.leader.clock()
        await self.advance(replace(self.progress, step=Step.PARKED, since=now, was_parked=True))
        self.announce("NodeHeld", "drained; it stays cordoned until it is released")

    async def _keep_trying(self, verdict: Release) -> None:
        leader, progress = self.leader, self.progress
        pods = await self.read_pods()
        if progress.was_parked and not leaving(pods, leader.settings, since=progress.since):
            await self._park()  # Such as a new Node during a pause, with nothing to evict.
        elif verdict.result is Result.TIMEOUT:
            await self.advance(replace(progress, since=leader.clock()))
            self.announce("DrainTimedOut", f"{verdict.reason}; it stays cordoned", warning=True)
        else:
            self.watch_pods()
            self.note(verdict.reason)
