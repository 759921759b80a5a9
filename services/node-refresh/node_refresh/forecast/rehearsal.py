"""Stands in for the reconciler of NodeRefreshes in a dry run."""

from collections import defaultdict
from datetime import datetime

from msgspec.structs import replace

from node_refresh.checks.holds import Wait
from node_refresh.forecast.outlook import Outlook
from node_refresh.forecast.plan import NodePlan, plan_of
from node_refresh.leader import Leader
from node_refresh.resources.refresh import REFRESHES, Refresh
from node_refresh.scheduling.decision import decide, expected
from node_refresh.scheduling.stored_times import corrected
from node_refresh.scheduling.survey import Survey
from node_refresh.scheduling.tally import Tally
from nodekeeper_common.clock import earliest
from nodekeeper_common.text import listing

_MOST_NAMED = 20


class Rehearsal:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._told: dict[str, object] = {}
        self._tallies = defaultdict[str, Tally](Tally)

    async def reconcile(self, name: str) -> datetime | None:
        leader = self._leader
        refresh = leader.refreshes.get(name)
        if not refresh or refresh.deleting:
            self._told.pop(name, None)
            self._tallies.pop(name, None)
            leader.metrics.forget(name)
            return None
        refresh = corrected(refresh, leader.clock())
        leader.metrics.show(refresh, expected(refresh, leader.clock()))
        needs = (view := leader.view()).needs(refresh)
        leader.show_needs(name, self._tallies[name].count(refresh, view))
        # A cycle that was running when DRY_RUN came on is rehearsed from its start.
        latest = refresh.status.cycle
        closed = replace(latest, ended=latest.ended or latest.began) if latest else None
        idle = refresh.with_status(replace(refresh.status, cycle=closed, nodes=()))
        if isinstance(verdict := decide(idle, Survey(), view), Wait):
            leader.events.emit(REFRESHES, refresh, "DryRun", verdict.text, once=True)
            return earliest(verdict.until, needs.next)
        if self._told.get(name) != (
            asked := (refresh.uid, refresh.generation, refresh.refresh_now, set(needs.due))
        ):
            await self._tell(idle)
            self._told[name] = asked
        return needs.next

    async def _tell(self, refresh: Refresh) -> None:
        leader = self._leader
        await leader.own_pod.locate()
        outlook = await Outlook.of(refresh, leader.view(), leader.reader())
        plan = await plan_of(outlook, most=_MOST_NAMED)
        for each in plan.nodes:
            if node := leader.nodes.get(each.name):
                leader.announce(refresh.name, node, "DryRun", describe(each, plan.action))
        for blocker in plan.blockers:
            leader.events.emit(REFRESHES, refresh, "DryRun", blocker, warning=True)


def describe(node: NodePlan, action: str) -> str:
    if node.blockers:
        return f"would not be refreshed now: {listing(node.blockers)}"
    pods = listing(move.pod for move in node.pods) or "no pods"
    why = f", since {node.due}" if node.due else ""
    return (
        f"would be cordoned, drained of {pods}, and given the action {node.action or action}{why}"
    )
