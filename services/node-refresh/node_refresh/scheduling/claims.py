"""Starts a node's turn: claims it, asks the checks once more, and cordons it."""

import secrets
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from node_refresh.checks import (
    NODE_CHECKS,
    POOL_CHECKS,
    QUEUE_CHECKS,
    loop_guard,
    maintenance_checks,
)
from node_refresh.checks.check import first_hold
from node_refresh.checks.holds import Caution, NodeHold, blocked
from node_refresh.leader import Leader
from node_refresh.resources.maintenance import Maintenance
from node_refresh.resources.progress import Outcome, Progress, Result, progress_of, with_outcome
from node_refresh.resources.refresh import REFRESHES, Claim, Cycle, Refresh, Step, write_status
from node_refresh.resources.request import Request
from node_refresh.scheduling.decision import busy
from node_refresh.scheduling.status import claimed_node, reporting, result_of
from node_refresh.scheduling.survey import Survey
from nodekeeper_common.errors import ApiError, ConflictError
from nodekeeper_common.nodes.writes import write_node
from nodekeeper_common.text import listing


class Claims:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader

    async def take(
        self,
        refresh: Refresh,
        cycle: Cycle,
        found: Survey | None,
        request: Request,
        cautions: Sequence[Caution],
        in_turn: Collection[str],
    ) -> NodeHold | None:
        """Returns a hold if the API server refuses the cordon for good.

        `in_turn` is the nodes whose drains the checks have allowed for. A NodeMaintenance has no
        survey.
        """
        leader, node = self._leader, request.node
        claim = Claim(node.name, node.uid, secrets.token_hex(6), Step.CORDONING, zone=node.zone)
        if not await self._claim(refresh, found, request, claim, in_turn):
            return None
        progress = Progress(
            Step.DRAINING,
            leader.clock(),
            node_uid=node.uid,
            cycle=cycle.id,
            claim=claim.id,
            retries=cycle.retries,
            action=request.action.type,
            need=request.remedy.need,
            rung=request.remedy.rung,
            was_cordoned=node.cordoned,
            parks=request.parks,
        )
        try:
            await leader.cordon(request, progress)
        except ApiError as cause:
            # After any other error the cordon may yet land, so the claim has to stay.
            if not cause.refused and not isinstance(cause, ConflictError):
                raise
            await self._withdraw(refresh, claim)
            if cause.refused:
                return blocked(f"the cordon was refused: {cause}", "let node-refresh cordon it")
            raise
        why = f", since {progress.need}" if progress.need else ""
        leader.announce(request.by, node, "NodeCordoned", f"cordoned{why}; draining")
        if again := request.remedy.again:
            leader.announce(request.by, node, loop_guard.REASON, again, warning=True)
        for reason in dict.fromkeys(each.reason for each in cautions):
            what = listing(each.message for each in cautions if each.reason == reason)
            leader.announce(request.by, node, reason, f"{what}; trying all the same", warning=True)
        return None

    async def _claim(
        self,
        refresh: Refresh,
        found: Survey | None,
        request: Request,
        claim: Claim,
        in_turn: Collection[str],
    ) -> bool:
        leader = self._leader
        async with leader.claiming:
            if self._is_held(refresh, request, claim, in_turn):
                return False
            claimed = refresh.with_status(refresh.status.with_claim(claim))
            status = claimed.status
            if found:
                status = reporting(claimed, busy(status.nodes), found, leader.clock())
            await write_status(leader.cache_of(refresh.by), refresh, status)
            # Claim first, then read everyone's: of two claims, whoever wrote them and whatever
            # became of the answers, the later one sees the earlier.
            for each in await leader.client.list(REFRESHES):
                leader.refreshes.absorb(each)
            await leader.read_maintenances()
            await leader.read_pause()
            if self._is_held(refresh, request, claim, in_turn):
                await self._withdraw(refresh, claim)
                return False
        return True

    def _is_held(
        self, refresh: Refresh, request: Request, claim: Claim, in_turn: Collection[str]
    ) -> bool:
        """Anything in the caches may have changed during the reads and writes."""
        view = self._leader.view(deciding=claim.id)
        if not view.in_turn.issubset(in_turn):  # Its pods may take the room that ours were given.
            return True
        on_maker, on_node = POOL_CHECKS, [*QUEUE_CHECKS, *NODE_CHECKS]
        if isinstance(refresh, Maintenance):
            on_maker, on_node = maintenance_checks(urgent=refresh.urgent)
        return bool(first_hold(on_maker, refresh, view) or first_hold(on_node, request, view))

    async def _withdraw(self, refresh: Refresh, claim: Claim) -> None:
        cache = self._leader.cache_of(refresh.by)
        if latest := cache.get(refresh.name):
            await write_status(cache, latest, latest.status.without_claim(claim))


async def close_if_unmarked(leader: Leader, refresh: Refresh, claim: Claim) -> None:
    """End a turn whose cordon never landed, or whose mark was removed by hand.

    The write fails if the cache is behind, and makes a cordon that is still on its way fail.
    """
    node = claimed_node(claim, leader.nodes)
    if claim.ended or not node or not refresh.cycle or result_of(claim, node, refresh):
        return
    if (progress := progress_of(node)) and progress.claim in {claim.id, ""}:
        return
    outcome = Outcome(refresh.cycle.id, claim.id, Result.INTERRUPTED)
    if claim.step is not Step.CORDONING or claim.action:
        outcome = replace(outcome, result=Result.ABANDONED, detail="its mark was removed")
    change = with_outcome(node, refresh.by, outcome, leader.pools.maker_names())
    await write_node(leader.nodes, node, change)
