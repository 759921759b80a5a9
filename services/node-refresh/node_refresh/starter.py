"""Starts a node: looks at its pods, claims it, confirms the budgets, and cordons it."""

import asyncio
import secrets
from collections.abc import Sequence
from datetime import timedelta

from node_refresh import metrics
from node_refresh.context import Context
from node_refresh.decision import Wait, busy
from node_refresh.fleet import Budgets
from node_refresh.pool import Pool
from node_refresh.preflight import Inspector, why_unequipped
from node_refresh.progress import Progress, Result, cordon
from node_refresh.refresh import REFRESHES, Claim, Cycle, Phase, Refresh, Step, write_status
from node_refresh.standby import NO_STANDBY
from node_refresh.status import reporting
from nodekeeper_common.errors import ApiError, ConflictError
from nodekeeper_common.node_writes import write_node
from nodekeeper_common.nodes import Node
from nodekeeper_common.text import listing

# Permissions can't be watched.
_RECHECK = timedelta(seconds=30)


class Starter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._claiming = asyncio.Lock()

    async def start(
        self,
        refresh: Refresh,
        cycle: Cycle,
        pool: Pool,
        candidates: Sequence[Node],
        blocked: dict[str, str],
    ) -> Wait | None:
        """Start one node, or say what to wait for. Nodes that can't be drained join `blocked`."""
        context, spec = self._context, refresh.spec
        if why := await why_unequipped(context.client, spec, context.settings):
            until = context.clock() + _RECHECK
            return Wait(Phase.FAILED, "NotEnabled", why, until, way_out=why, degraded=True)
        inspector = Inspector(context.client, spec, context.settings)
        for node in candidates:
            own = spec.action.disrupts and node.name == context.own_pod.node
            if own and (refresh.status.nodes or len(pool.queue) > 1):
                return None if node is not candidates[0] else _own_node_waits(refresh, node)
            inspection = await inspector.inspect(node)
            if inspection.blockers:
                why = listing(inspection.blockers, limit=3)
            elif own and await context.hand_over(refresh.name, node):
                message = f"handing over to a standby, which will refresh {node.name}"
                return Wait(Phase.FINDING, "HandingOver", message)
            elif own:
                why = NO_STANDBY
            elif not (why := await self._take(refresh, cycle, pool, node, inspection.warnings)):
                return None
            blocked[node.uid] = why
            metrics.count_node(refresh.name, Result.BLOCKED)
            context.announce(refresh.name, node, "NodeBlocked", why, warning=True)
            if context.refreshes.get(refresh.name) != refresh:
                break
        return None

    async def _take(
        self, refresh: Refresh, cycle: Cycle, pool: Pool, node: Node, warnings: Sequence[str]
    ) -> str | None:
        """Returns why, if the API server refuses the cordon for good."""
        context = self._context
        claim = Claim(node.name, node.uid, secrets.token_hex(6), Step.CORDONING)
        async with self._claiming:
            if not self._has_room(refresh, node, claim):
                return None
            claimed = refresh.with_status(refresh.status.with_claim(claim))
            status = reporting(claimed, busy(claimed.status.nodes), pool, context.clock())
            await write_status(context.refreshes, refresh, status)
            # Claim first, then read everyone's: of two claims, whoever wrote them and whatever
            # became of the answers, the later one sees the earlier.
            for each in await context.client.list(REFRESHES):
                context.refreshes.absorb(each)
            if not self._has_room(refresh, node, claim):
                await self._withdraw(refresh, claim)
                return None
        progress = Progress(
            Step.DRAINING,
            context.clock(),
            node_uid=node.uid,
            cycle=cycle.id,
            claim=claim.id,
            retries=cycle.retries,
            action=refresh.spec.action.type,
        )
        try:
            await write_node(context.nodes, node, cordon(refresh.name, progress))
        except ApiError as cause:
            # After any other error the cordon may yet land, so the claim has to stay.
            if not cause.refused and not isinstance(cause, ConflictError):
                raise
            await self._withdraw(refresh, claim)
            if cause.refused:
                return f"the cordon was refused: {cause}"
            raise
        context.announce(refresh.name, node, "NodeCordoned", "cordoned; draining")
        if warnings:
            message = f"{listing(warnings)}; trying all the same"
            context.announce(refresh.name, node, "BudgetClosed", message, warning=True)
        return None

    def _has_room(self, refresh: Refresh, node: Node, claim: Claim) -> bool:
        context, fleet = self._context, self._context.fleet
        budgets = Budgets(refresh, fleet, context.clock(), but=claim.id)
        if budgets.why_no_room() or budgets.why_no_room_for(node):
            return False
        # The node that was to take its pods may have been cordoned or claimed since the survey.
        taken = {node.name, *fleet.holders()}
        return any(
            other.name not in taken and not other.why_unavailable(context.settings.taint_key)
            for other in fleet.members(refresh.spec)
        )

    async def _withdraw(self, refresh: Refresh, claim: Claim) -> None:
        refreshes = self._context.refreshes
        if latest := refreshes.get(refresh.name):
            await write_status(refreshes, latest, latest.status.without_claim(claim))


def _own_node_waits(refresh: Refresh, node: Node) -> Wait:
    if refresh.status.nodes:
        return busy(refresh.status.nodes)
    return Wait(Phase.FINDING, "OwnNodeLast", f"{node.name} runs this controller, and goes last")
