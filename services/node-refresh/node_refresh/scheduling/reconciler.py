"""Takes each NodeRefresh through its cycles."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice

from msgspec.structs import replace

from node_refresh.actions import ACTIONS
from node_refresh.checks import canary, loop_guard, readability, repair
from node_refresh.checks.holds import NodeHold, Standing, Wait
from node_refresh.checks.own_node import ends_the_leader
from node_refresh.checks.view import View
from node_refresh.leader import Leader
from node_refresh.resources.progress import Result
from node_refresh.resources.refresh import (
    KOPF_FINALIZER,
    REFRESHES,
    Cycle,
    OutdatedCrdError,
    Refresh,
    Status,
    write_status,
)
from node_refresh.scheduling import canaries, soak
from node_refresh.scheduling.awaiting import Awaiting
from node_refresh.scheduling.choice import choose
from node_refresh.scheduling.claims import Claims, close_if_unmarked
from node_refresh.scheduling.decision import (
    Begin,
    CycleStep,
    Finish,
    Postpone,
    Retry,
    Start,
    Verdict,
    decide,
    expected,
)
from node_refresh.scheduling.deferrals import Deferrals
from node_refresh.scheduling.status import (
    after_step,
    claimed_node,
    follow_nodes,
    reporting,
)
from node_refresh.scheduling.stored_times import corrected
from node_refresh.scheduling.survey import Survey, Surveyor, survey
from node_refresh.scheduling.tally import Tally
from nodekeeper_common.clock import earliest
from nodekeeper_common.errors import ApiError, ConflictError
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.finalizers import remove_finalizer

_FINDING = Wait("FindingNodes", "choosing the first node")
# Each has an Event of its own, or is not worth one.
_QUIET = {"ProcessingNode", "FindingNodes", "HandingOver", "ActionFailed", "CycleSucceeded"}
# A cycle that is busy with other nodes would never mention these.
_TOLD = {loop_guard.REASON, repair.VETOED, repair.TOO_MANY}
_MOST_NAMED = 20
_REMIND = timedelta(minutes=30)


@dataclass
class _Round:
    """What was found since a cycle began or was last retried. A new leader finds it again."""

    key: object = None
    tried: dict[str, NodeHold] = field(default_factory=dict)
    deferrals: Deferrals = field(default_factory=Deferrals)
    told: set[str] = field(default_factory=set)
    surveyor: Surveyor = field(default_factory=Surveyor)


class Reconciler:
    def __init__(self, leader: Leader) -> None:
        self._leader, self._claims = leader, Claims(leader)
        self._awaiting = Awaiting(leader)
        self._rounds: dict[str, _Round] = {}
        self._tallies = defaultdict[str, Tally](Tally)

    async def reconcile(self, name: str) -> datetime | None:
        leader = self._leader
        if refresh := leader.refreshes.get(name):
            refresh = await remove_finalizer(leader.refreshes, refresh, KOPF_FINALIZER)
        if not refresh or refresh.deleting:
            self._rounds.pop(name, None)
            self._tallies.pop(name, None)
            self._awaiting.forget(name)
            leader.metrics.forget(name)
            return None
        self._show(refresh)
        if hold := next(readability.check(refresh, leader.view()), None):
            # Any status that we wrote would take the place of what we could not read.
            leader.events.emit(REFRESHES, refresh, hold.reason, hold.text, warning=True, once=True)
            return leader.clock() + _REMIND
        if any(claim.name in leader.unconfirmed for claim in refresh.status.nodes):
            return None
        try:
            refresh = await self._follow(refresh)
            status, ask_again = await soak.follow(refresh, leader.probes, leader.clock())
            refresh = await write_status(leader.refreshes, refresh, status)
            wake = earliest(await self._advance(refresh), ask_again)
        except OutdatedCrdError as cause:
            leader.events.emit(
                REFRESHES, refresh, "OutdatedCRD", str(cause), warning=True, once=True
            )
            raise
        except ApiError as cause:
            if not isinstance(cause, ConflictError):
                message = f"{cause}; retrying"
                leader.events.emit(
                    REFRESHES, refresh, "RequestFailed", message, warning=True, once=True
                )
            raise
        self._show(leader.refreshes.get(name) or refresh)
        return wake

    async def _follow(self, refresh: Refresh) -> Refresh:
        """The NodeRefresh with claims that agree with the Nodes and the workloads."""
        leader = self._leader
        status = corrected(refresh, leader.clock()).status
        refresh = await write_status(leader.refreshes, refresh, status)
        for claim in refresh.status.nodes:
            await close_if_unmarked(leader, refresh, claim)
        view = leader.view()
        status, ended = follow_nodes(
            refresh, leader.nodes, leader.notes, view.now, view.written_off
        )
        status = replace(status, due=self._tallies[refresh.name].count(refresh, view))
        status = await self._awaiting.follow(refresh.name, status)
        refresh = await write_status(leader.refreshes, refresh, status)
        for claim, result in ended:
            leader.metrics.count_node(refresh.name, result)
            if not claimed_node(claim, leader.nodes):
                lost = result is Result.GONE
                reason, what = ("NodeGone", "vanished") if lost else ("NodeRefreshed", "deleted")
                message = f"{claim.name}: {what}"
                leader.events.emit(
                    REFRESHES, refresh, reason, message, warning=lost, node=claim.name
                )
        return refresh

    async def _advance(self, refresh: Refresh) -> datetime | None:
        leader, found, round_ = self._leader, Survey(), self._round(refresh)
        if refresh.cycle and any(ACTIONS[each.type].disrupts for each in refresh.spec.actions):
            await leader.own_pod.locate()
        view = leader.view()
        if cycle := refresh.cycle:
            tried = round_.deferrals.standing(refresh, view) | round_.tried
            found = round_.surveyor.survey(refresh, cycle, view, tried, round_.deferrals.asked())
            self._tell_left_out(refresh, found, round_)
        now = view.now
        verdict: Verdict | None = decide(refresh, found, view)
        if verdict == Start(()):
            verdict = await self._see_soak_through(refresh, found, view)
        elif isinstance(verdict, Start) and cycle:
            verdict = await self._start(refresh, cycle, found, verdict, view)
        if isinstance(verdict, Wait):
            await self._report(refresh, reporting(refresh, verdict, found, now), verdict)
            looks = (self._awaiting.next_look(refresh), round_.deferrals.next_look(view))
            return earliest(verdict.until, found.until, view.needs(refresh).next, *looks)
        if isinstance(verdict, CycleStep):
            await self._step(refresh, verdict, found, now)
        return now

    async def _see_soak_through(self, refresh: Refresh, found: Survey, view: View) -> Wait | Finish:
        wait = (await choose(refresh, Start(()), view, self._leader.reader())).wait
        return wait if wait and wait.reason != canary.APPROVAL else Finish(found.summary)

    async def _start(
        self, refresh: Refresh, cycle: Cycle, found: Survey, start: Start, view: View
    ) -> Wait | None:
        leader, deferrals = self._leader, self._round(refresh).deferrals
        in_turn, version = view.in_turn, view.pools.version  # As they are before the reads.
        choice = await choose(refresh, start, view, reader := leader.reader())
        for node, hold in deferrals.add(choice.waiting, view, version, leader.clock()):
            leader.announce(refresh.name, node, hold.reason, hold.message, warning=True)
        for node, hold in choice.blocked:
            self._set_aside(refresh, node, hold)
        if not (request := choice.request):
            return choice.wait
        node = request.node
        deferrals.drop(node)
        if ends_the_leader(request, leader.own_pod.node):
            if await leader.hand_over(refresh.name, node):
                message = f"handing over to a standby, which will refresh {node.name}"
                return Wait("HandingOver", message)
            return None
        leader.rooms.keep(node, reader.known_room(node.name), view.now)
        refresh = refresh.with_status(canaries.starting(refresh, node, choice.pods))
        if refusal := await self._claims.take(
            refresh, cycle, found, request, choice.cautions, in_turn
        ):
            self._set_aside(refresh, node, refusal)
        return None

    def _set_aside(self, refresh: Refresh, node: Node, hold: NodeHold) -> None:
        self._round(refresh).tried[node.uid] = hold
        self._round(refresh).deferrals.drop(node)
        self._leader.metrics.count_node(refresh.name, Result.BLOCKED)
        self._leader.announce(refresh.name, node, hold.reason, hold.message, warning=True)

    async def _step(
        self,
        refresh: Refresh,
        verdict: CycleStep,
        found: Survey,
        now: datetime,
    ) -> None:
        """Store a step in the cycle's life, together with the phase that follows from it."""
        leader = self._leader
        after, wait = refresh.with_status(after_step(refresh, verdict, found, now)), _FINDING
        if isinstance(verdict, Begin) and after.cycle:
            found = survey(after, after.cycle, leader.view())
        elif isinstance(verdict, Postpone | Finish):
            following = decide(after, found, leader.view())
            wait = following if isinstance(following, Wait) else wait
        await self._report(refresh, reporting(after, wait, found, now), wait)
        if isinstance(verdict, Begin):
            message = f"refreshing {found.total} nodes, since {verdict.reason}"
            leader.events.emit(REFRESHES, refresh, "CycleStarted", message)
        elif isinstance(verdict, Retry):
            leader.events.emit(REFRESHES, refresh, "Retrying", "trying the nodes that are left")
        elif isinstance(verdict, Finish):
            reason = "CycleSucceeded" if verdict.succeeded else "CycleEnded"
            leader.events.emit(REFRESHES, refresh, reason, verdict.summary)

    async def _report(self, refresh: Refresh, status: Status, wait: Wait) -> None:
        leader, before = self._leader, refresh.status.condition("Progressing")
        await write_status(leader.refreshes, refresh, status)
        if wait.reason not in _QUIET and before.reason != wait.reason:
            warning = wait.degraded
            leader.events.emit(REFRESHES, refresh, wait.reason, wait.text, warning=warning)

    def _round(self, refresh: Refresh) -> _Round:
        cycle = refresh.cycle
        key = (
            refresh.uid,
            refresh.generation,
            (cycle.id, cycle.retries) if cycle else refresh.refresh_now,
        )
        if self._rounds.get(refresh.name, _Round()).key != key:
            self._rounds[refresh.name] = _Round(key)
        return self._rounds[refresh.name]

    def _tell_left_out(self, refresh: Refresh, found: Survey, round_: _Round) -> None:
        for name, why in islice(found.reasons(Standing.PASSED_OVER).items(), _MOST_NAMED):
            if name not in round_.told and (node := self._leader.nodes.get(name)):
                round_.told.add(name)
                self._leader.announce(refresh.name, node, "NodePassedOver", why, warning=True)
        held = ((name, hold) for name, hold in found.holds.items() if hold.reason in _TOLD)
        for name, hold in islice(held, _MOST_NAMED):
            key = f"{name}/{hold.reason}/{hold.until}"
            if key not in round_.told and (node := self._leader.nodes.get(name)):
                round_.told.add(key)
                self._leader.announce(refresh.name, node, hold.reason, hold.message, warning=True)

    def _show(self, refresh: Refresh) -> None:
        now = self._leader.clock()
        refresh = corrected(refresh, now)
        self._leader.metrics.show(refresh, expected(refresh, now))
        self._leader.show_needs(refresh.name, refresh.status.due)
