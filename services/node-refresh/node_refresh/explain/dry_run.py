"""Stands in for the reconciler of NodeRefreshes in a dry run."""

from datetime import datetime

from msgspec.structs import replace

from node_refresh.api.refresh import REFRESHES, Refresh
from node_refresh.blockers import Blocker
from node_refresh.context import Context
from node_refresh.explain.outlook import Outlook
from node_refresh.explain.plan import NodePlan, plan_of
from node_refresh.refresh.decision import decide, expected
from nodekeeper_common.clock import earliest
from nodekeeper_common.runtime.events import Audit
from nodekeeper_common.text import listing

_MOST_NAMED = 20


class DryRun:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._told: dict[str, object] = {}

    async def reconcile(self, name: str) -> datetime | None:
        context = self._context
        refresh = context.refreshes.get(name)
        if not refresh or refresh.deleting:
            self._told.pop(name, None)
            context.metrics.forget(name)
            return None
        view = context.view()
        refresh = refresh.with_possible_times(view.now)
        # A cycle that was open when DRY_RUN came on is described from its start.
        if cycle := refresh.cycle:
            refresh = refresh.with_status(
                replace(refresh.status, cycle=replace(cycle, ended=cycle.began))
            )
        context.metrics.show(refresh, expected(refresh, view.now), view, context.clock)
        pool = view.pool(refresh)
        if isinstance(verdict := decide(refresh, view), Blocker):
            context.events.emit(REFRESHES, refresh, "DryRun", verdict.text, once=True)
            return earliest(verdict.until, pool.next_change)
        asked = (refresh.uid, refresh.generation, refresh.refresh_now, set(pool.candidates))
        if self._told.get(name) != asked:
            await self._tell(refresh, await Outlook.of(refresh, view, context.reader))
            self._told[name] = asked
        return pool.next_change

    async def _tell(self, refresh: Refresh, outlook: Outlook) -> None:
        plan = await plan_of(outlook, most=_MOST_NAMED)
        for each in plan.nodes:
            self._context.announce_for(
                refresh, each.name, "DryRun", _describe(each, plan.action), Audit()
            )
        for blocker in plan.blockers:
            self._context.events.emit(REFRESHES, refresh, "DryRun", blocker, warning=True)


def _describe(node: NodePlan, action: str) -> str:
    if node.blockers:
        return f"would not be refreshed now: {listing(node.blockers)}"
    pods = listing(move.pod for move in node.pods) or "no pods"
    why = f", since {node.due}" if node.due else ""
    return (
        f"would be cordoned, drained of {pods}, and given the action {node.action or action}{why}"
    )
