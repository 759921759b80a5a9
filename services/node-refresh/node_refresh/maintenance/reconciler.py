"""Takes each NodeMaintenance from its creation to its end."""

import secrets
from collections import defaultdict
from datetime import datetime, timedelta

from msgspec.structs import replace

from node_refresh.checks import maintenance_checks, readability, recovery
from node_refresh.checks.check import assess, first_hold
from node_refresh.checks.holds import NodeHold
from node_refresh.checks.own_node import ends_the_leader
from node_refresh.leader import Leader
from node_refresh.maintenance.keeping import keep
from node_refresh.maintenance.status import Report, after_turns, has_succeeded, reporting, resting
from node_refresh.resources.maintenance import MAINTENANCES, Maintenance, Stage
from node_refresh.resources.progress import outcomes_of, progress_of
from node_refresh.resources.refresh import Cycle, Refresh, Status
from node_refresh.resources.request import Request
from node_refresh.scheduling.awaiting import Awaiting
from node_refresh.scheduling.claims import Claims, close_if_unmarked
from node_refresh.scheduling.deferrals import Deferrals
from node_refresh.scheduling.status import follow_nodes
from nodekeeper_common.clock import earliest, format_time
from nodekeeper_common.nodes.node import Node

_SOON = timedelta(seconds=0.2)
_ANNOUNCED_BY_THE_TURN = {"Draining", "Drained", "Acting", "ActionFailed", "DrainUndone"}


class MaintenanceReconciler:
    def __init__(self, leader: Leader) -> None:
        self._leader, self._claims, self._awaiting = leader, Claims(leader), Awaiting(leader)
        self._deferrals = defaultdict[str, dict[object, Deferrals]](dict)

    async def reconcile(self, by: str) -> datetime | None:
        leader = self._leader
        if not isinstance(it := leader.pools.maker(by), Maintenance) or it.over:
            self._deferrals.pop(by, None)
            self._awaiting.forget(by)
            return None
        if leader.settings.brake:
            leader.events.would(MAINTENANCES, it, f"cordon and drain {it.node_name}")
            return None
        if hold := next(readability.check(it, leader.view()), None):
            self._tell(it, hold.reason, hold.message, warning=True)
            return None
        if it.node_name in leader.unconfirmed:
            return leader.clock() + _SOON
        if not it.cycle:
            cycle = Cycle(secrets.token_hex(6), leader.clock())
            it = await self._store(it, replace(it.status, cycle=cycle))
            self._tell(it, "MaintenanceRequested", it.purpose)
        it = await self._follow(it)
        if not (report := await self._advance(it)):
            return leader.clock()
        await self._report(it, report)
        ahead = None if it.is_overdue(leader.clock()) else it.expected_end
        return earliest(report.until, ahead, self._awaiting.next_look(it))

    async def _follow(self, it: Maintenance) -> Maintenance:
        """With claims that agree with the Node and the workloads. It is stored with the report."""
        leader = self._leader
        for claim in it.status.nodes:
            await close_if_unmarked(leader, it, claim)
        now, node = leader.clock(), leader.nodes.get(it.node_name)
        status, ended = follow_nodes(it, leader.nodes, leader.notes, now)
        if status.cycle and not it.has_parked:
            outcome = outcomes_of(node).get(it.by) if node else None
            cycle = after_turns(status.cycle, ended, outcome.detail if outcome else "", now)
            status = replace(status, cycle=cycle)
        if status.cycle and has_succeeded(status.cycle):
            status = await self._awaiting.follow(it.by, status)
        else:
            status = replace(status, nodes=tuple(each for each in status.nodes if not each.ended))
        return it.with_status(status)

    async def _advance(self, it: Maintenance) -> Report | None:
        """None if it has made a change, and is to be looked at again."""
        leader, cycle = self._leader, it.status.cycle
        node = leader.nodes.get(it.node_name)
        if not cycle or cycle.ended:
            return Report(Stage.FAILED, "ActionAbandoned", (cycle and cycle.summary) or "")
        if has_succeeded(cycle):
            if not (wait := next(recovery.check(it, leader.view()), None)):
                return Report(Stage.COMPLETE, "MaintenanceComplete", f"{it.node_name} is done")
            stage = Stage.FAILED if wait.degraded else Stage.SETTLING
            return Report(stage, wait.reason, wait.message, wait.until)
        if not node:
            return Report(Stage.PENDING, "NodeNotFound", f"there is no Node {it.node_name}")
        if it.parks and await keep(leader, it, cycle, node):
            return None
        progress = progress_of(node)
        ours = progress and (it.claim(progress.claim) or (it.parks and progress.parks))
        if progress and ours and node.cordoned and progress.node_uid == node.uid:
            return Report.of_turn(it, progress, leader.notes.get(node.name, ""))
        if it.status.nodes:
            return Report(Stage.PENDING, "Releasing", f"{node.name} was uncordoned by someone else")
        return resting(it, cycle, leader.clock()) or await self._start(it, cycle, node)

    async def _start(self, it: Maintenance, cycle: Cycle, node: Node) -> Report | None:
        leader = self._leader
        await leader.own_pod.locate()
        view, request = leader.view(), Request.of(it, node)
        in_turn, version = view.in_turn, view.pools.version  # As they are before the reads.
        guarded: Refresh = view.pools.under_its_pools(it)
        of_itself, of_its_node = maintenance_checks(urgent=it.urgent)
        if hold := first_hold(of_itself, guarded, view) or first_hold(of_its_node, request, view):
            return Report.waiting(hold)
        deferrals = self._deferrals_of(it)
        if not (hold := deferrals.standing(None, view).get(node.uid)):
            reader = leader.reader()
            if waits := (await assess(of_itself, guarded, view, reader, stop=True)).holds:
                return Report.waiting(waits[0])
            found = await assess(of_its_node, request, view, reader, stop=True)
            if not (hold := next(iter(found.holds), None)):
                if ends_the_leader(request, view.own_node):
                    await leader.hand_over(it.by, node)
                    return Report(Stage.PENDING, "HandingOver", "a standby takes over", view.now)
                stored = await self._store(it, it.status)
                hold = await self._claims.take(
                    stored, cycle, None, request, found.cautions, in_turn
                )
                if not hold:
                    return None
                view = leader.view()  # The rest is to make up for costly reads, and they passed.
            deferrals.add([(node, hold)], view, version, leader.clock())
        return self._deferred(hold, deferrals)

    def _deferred(self, hold: NodeHold, deferrals: Deferrals) -> Report:
        view, report = self._leader.view(), Report.waiting(hold)
        again = deferrals.next_look(view) or view.now
        return Report(report.stage, report.reason, report.message, again)

    def _deferrals_of(self, it: Maintenance) -> Deferrals:
        """What was found under an earlier spec does not count."""
        key = (it.uid, it.generation)
        if key not in self._deferrals[it.by]:
            self._deferrals[it.by] = {key: Deferrals()}
        return self._deferrals[it.by][key]

    async def _report(self, it: Maintenance, report: Report) -> None:
        now, before = self._leader.clock(), it.status
        if report.stage is Stage.COMPLETE and before.cycle:
            it = it.with_status(replace(before, cycle=replace(before.cycle, ended=now)))
        await self._store(it, reporting(it, report, now))
        news = report.reason != before.condition("Progressing").reason
        if news and report.reason not in _ANNOUNCED_BY_THE_TURN:
            self._tell(it, report.reason, report.message, warning=report.stage is Stage.FAILED)
        if it.expected_end and it.is_overdue(now) and before.condition("Overdue").status != "True":
            message = f"it was expected to end by {format_time(it.expected_end)} ({it.purpose})"
            self._tell(it, "MaintenanceOverdue", message, warning=True)

    async def _store(self, it: Maintenance, status: Status) -> Maintenance:
        return await self._leader.write_maintenance(it, status)

    def _tell(self, it: Maintenance, reason: str, message: str, *, warning: bool = False) -> None:
        self._leader.events.emit(
            MAINTENANCES, it, reason, message, warning=warning, once=True, node=it.node_name
        )
