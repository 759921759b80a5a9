"""Keeps a parked node cordoned and marked for as long as any NodeMaintenance asks for it."""

import secrets

from msgspec.structs import replace

from node_refresh.leader import Leader
from node_refresh.resources.maintenance import Maintenance
from node_refresh.resources.progress import Progress, progress_of
from node_refresh.resources.refresh import Claim, Cycle, Step
from node_refresh.resources.request import Request
from node_refresh.turn.parking import is_orphaned
from nodekeeper_common.nodes.marks import REFRESHING_ANNOTATION
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange, write_node


async def keep(leader: Leader, it: Maintenance, cycle: Cycle, node: Node) -> bool:
    """Whether it had to mend anything. No check is asked: the node's turn has begun long since."""
    parkers, progress = leader.pools.parkers_of(node.name), progress_of(node)
    if progress and not progress.parks:
        return False
    if progress and node.cordoned and progress.node_uid == node.uid:
        orphaned = not progress.failure and is_orphaned(node, progress, leader.pools)
        if not (orphaned and _leads(it, parkers)):
            return False
        await _claim(leader, it, node, progress)
        await write_node(leader.nodes, node, NodeChange(annotations={REFRESHING_ANNOTATION: it.by}))
        return True
    entitled = [each for each in parkers if each.has_parked or (progress and progress.was_parked)]
    if not _leads(it, entitled):
        return False
    again = Progress(
        Step.DRAINING,
        leader.clock(),
        node_uid=node.uid,
        cycle=cycle.id,
        claim=secrets.token_hex(6),
        was_cordoned=node.cordoned and (not progress or progress.was_cordoned),
        parks=True,
        was_parked=True,
    )
    await _claim(leader, it, node, again)
    await leader.cordon(Request.of(it, node), again)
    message = f"cordoned again, as it is still held; to end that, nodekeeper release {node.name}"
    leader.announce(it.by, node, "NodeCordoned", message, warning=bool(progress))
    return True


def _leads(it: Maintenance, among: list[Maintenance]) -> bool:
    """There may be none: `it` can be deleted while its reconciler waits for the API."""
    return bool(among) and it.uid == among[0].uid


async def _claim(leader: Leader, it: Maintenance, node: Node, progress: Progress) -> None:
    claim = Claim(node.name, node.uid, progress.claim, progress.step, zone=node.zone)
    await leader.write_maintenance(it, replace(it.status, nodes=(claim,)))
