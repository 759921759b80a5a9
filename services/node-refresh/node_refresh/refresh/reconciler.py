"""Takes each NodeRefresh through its cycles."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import islice

from node_refresh.api.maintenance import MAINTENANCES
from node_refresh.api.refresh import KOPF_FINALIZER, REFRESHES, Phase, Refresh, Status
from node_refresh.api.status_writes import OutdatedCrdError, write_refresh_status
from node_refresh.blockers import Blocker, Severity
from node_refresh.checks import POOL_CHECKS, canary, health
from node_refresh.checks.check import first_blocker, run_checks
from node_refresh.checks.view import View
from node_refresh.context import Context
from node_refresh.pools.standing import Standing
from node_refresh.refresh import audit, canaries, decision
from node_refresh.refresh.children import child_manifest
from node_refresh.refresh.choice import Choice, Chooser, without_common_hours
from node_refresh.refresh.decision import Begin, ChooseNode, Finish, FinishAfterSoak, Verdict
from node_refresh.refresh.status import beginning, finishing, reporting
from node_refresh.stalls import StallTimer
from node_refresh.triggers.schedule import next_cycle
from nodekeeper_common.clock import earliest
from nodekeeper_common.errors import ApiError, ConflictError
from nodekeeper_common.runtime.events import Audience, Audit
from nodekeeper_common.runtime.finalizers import remove_finalizer
from nodekeeper_common.runtime.term import Term
from nodekeeper_common.text import listing

_FINDING = Blocker("FindingNodes", "choosing the next node", stalls=False, audience=Audience.EVENT)
# These have an Event of their own, or are not worth one.
_WITHOUT_EVENT = {
    "ProcessingNode",
    "FindingNodes",
    "ActionFailed",
    "CycleSucceeded",
    "WaitingForWorkloads",
}
# While nodes come and go quickly, the status is written at most this often.
_BETWEEN_WRITES = timedelta(seconds=1)
# This prevents a tight loop if the admission keeps deleting a node's NodeMaintenance.
_BETWEEN_CREATIONS = timedelta(seconds=0.1)
_MOST_TOLD = 20


@dataclass
class _Memory:
    """About one spec of one NodeRefresh, in one cycle. A new leader works it out again."""

    key: object
    chooser: Chooser = field(default_factory=Chooser)
    stall: StallTimer = field(default_factory=StallTimer)
    told: dict[str, str] = field(default_factory=dict)
    """For each node, the reason of the last blocker that an Event has reported."""
    written: datetime | None = None
    created: dict[str, datetime] = field(default_factory=dict)
    """The name of the latest NodeMaintenance, and when it may be created again."""


class RefreshReconciler:
    def __init__(self, context: Context, term: Term) -> None:
        self._context = context
        self._memories: dict[str, _Memory] = {}
        audit.follow(context, term)

    async def reconcile(self, name: str) -> datetime | None:
        context = self._context
        if refresh := context.refreshes.get(name):
            refresh = await remove_finalizer(context.refreshes, refresh, KOPF_FINALIZER)
        if not refresh or refresh.deleting:
            self._memories.pop(name, None)
            context.metrics.forget(name)
            return None
        try:
            return await self._reconcile(refresh)
        finally:
            self._show(context.refreshes.get(name) or refresh)

    async def _reconcile(self, refresh: Refresh) -> datetime | None:
        context = self._context
        context.metrics.begin(refresh.name)
        if refresh.unreadable and (blocker := first_blocker(POOL_CHECKS, refresh, context.view())):
            # Any status that we wrote would replace the one that we could not read.
            context.events.emit(
                REFRESHES, refresh, blocker.reason, blocker.text, warning=True, once=True
            )
            return None
        try:
            return await self._advance(refresh)
        except OutdatedCrdError as cause:
            context.events.emit(
                REFRESHES, refresh, "OutdatedCRD", str(cause), warning=True, once=True
            )
            raise
        except ApiError as cause:
            if not isinstance(cause, ConflictError):
                message = f"{cause}; retrying"
                context.events.emit(
                    REFRESHES,
                    refresh,
                    "RequestFailed",
                    message,
                    warning=True,
                    once=True,
                    audience=Audience.HISTORY,
                )
            raise

    async def _advance(self, stored: Refresh) -> datetime | None:
        context = self._context
        refresh, ask_again = await self._follow(stored)
        view, memory = context.view(), self._memory(refresh)
        decided_at = view.now
        verdict = decision.decide(refresh, view)
        if isinstance(verdict, ChooseNode | FinishAfterSoak):
            verdict = await self._choose(refresh, verdict, view)
            view = context.view()
        if isinstance(verdict, Begin | Finish):
            await self._turn_cycle(refresh, verdict, view)
        if not isinstance(verdict, Blocker):
            return view.now
        blocker = self._with_hours(refresh, verdict, view)
        self._tell_left_out(refresh, view)
        stalled, stalls_at = memory.stall.note(
            blocker, (refresh.cycle and refresh.cycle.id, refresh.status.progress), view.now
        )
        if stalled:
            message = f"no node has started for an hour: {blocker.message}"
            context.events.emit(REFRESHES, refresh, "Stalled", message, warning=True)
        write_at = await self._report(refresh, reporting(refresh, blocker, view), blocker)
        looks = (
            memory.chooser.next_look,
            view.pool(refresh).next_change,
            ask_again,
            stalls_at,
            write_at,
        )
        # A time that has passed since the decision still needs its look.
        return earliest(blocker.until, *(it for it in looks if it and it > decided_at))

    async def _follow(self, stored: Refresh) -> tuple[Refresh, datetime | None]:
        """Stores what has become of the canaries. Returns when to ask about their health."""
        context, again = self._context, None
        refresh = canaries.following(stored.with_possible_times(context.clock()), context.view())
        if health.watches_soak(refresh):
            readings = await context.monitoring.read(refresh.spec.health_checks, fresh=False)
            refresh = canaries.noting_health(refresh, health.blocker(readings), context.clock())
            again = min(it.until for it in readings)
        return await write_refresh_status(context.refreshes, stored, refresh.status), again

    async def _choose(
        self, refresh: Refresh, verdict: ChooseNode | FinishAfterSoak, view: View
    ) -> Verdict:
        context, cycle = self._context, refresh.cycle
        blockers = (await run_checks(POOL_CHECKS, refresh, view, context.reader)).blockers
        if cycle and isinstance(verdict, FinishAfterSoak):
            # If the cycle ended unapproved, each node that fell due later would be a canary.
            others = len(view.pool(refresh).members) > len(canary.canaries(refresh))
            asks = others and view.now < next_cycle(refresh, view.now).at
            soaking = [it for it in blockers if asks or it.reason != canary.APPROVAL]
            return (
                soaking[0]
                if soaking
                else Finish(decision.summary(view.pool(refresh), cycle, {}), True)
            )
        if blockers or not cycle:
            work = decision.in_progress(refresh, view)
            return (
                decision.busy(work, blockers[0])
                if work and not blockers[0].degraded
                else blockers[0]
            )
        choice = await self._memory(refresh).chooser.choose(
            refresh, view, context.reader, context.clock
        )
        self._tell_refused(refresh, choice)
        if choice.standing and (again := await self._create_child(refresh, choice.standing, view)):
            return replace(_FINDING, until=again)
        if choice.standing or not choice.complete:
            return verdict
        return decision.when_none_can_start(refresh, cycle, choice.refused, view)

    async def _create_child(
        self, refresh: Refresh, standing: Standing, view: View
    ) -> datetime | None:
        """If the admission has just deleted the same one, this returns when to try again."""
        context, manifest = self._context, child_manifest(refresh, standing, view)
        memory, name = self._memory(refresh), manifest["metadata"]["name"]
        if view.now < (again := memory.created.get(name, view.now)):
            return again
        try:
            child = await context.client.create(MAINTENANCES, manifest)
        except ConflictError:  # An earlier request was stored, and its answer was lost.
            await context.maintenances.refresh(name)
            raise
        if not child.spec.refresh:
            await context.client.delete(MAINTENANCES, child.name, uid=child.uid)
            raise OutdatedCrdError(MAINTENANCES.kind, "spec.refresh")
        context.maintenances.absorb(child)
        memory.created = {name: view.now + _BETWEEN_CREATIONS}
        if standing.again:
            context.announce(child, "DueAgain", standing.again, warning=True)
        if standing.attempts:
            context.announce(child, "Retrying", f"its drain was undone {standing.attempts} times")
        return None

    async def _turn_cycle(self, stored: Refresh, verdict: Begin | Finish, view: View) -> None:
        """Stores the beginning or the end of a cycle, with the phase that follows from it."""
        context = self._context
        if isinstance(verdict, Finish) and stored.cycle:
            refresh = finishing(stored, stored.cycle, verdict, view)
        else:
            refresh = beginning(stored, view.now)
        view = context.view()
        following = decision.decide(refresh, view)
        blocker = following if isinstance(following, Blocker) else _FINDING
        await self._report(stored, reporting(refresh, blocker, view), blocker)
        if isinstance(verdict, Finish):
            reason = "CycleSucceeded" if verdict.succeeded else "CycleEnded"
            context.events.emit(
                REFRESHES,
                refresh,
                reason,
                verdict.summary,
                audience=Audience.CHAT if verdict.succeeded else None,
            )
        elif refresh.cycle:
            _, total = view.pool(refresh).progress(refresh.cycle)
            message = f"refreshing {total} nodes, since {verdict.reason}"
            context.events.emit(REFRESHES, refresh, "CycleStarted", message)

    async def _report(self, stored: Refresh, status: Status, blocker: Blocker) -> datetime | None:
        """Returns when to store a status that was held back for now."""
        context, memory, before = self._context, self._memory(stored), stored.status
        if status == before:
            return None
        soon = memory.written + _BETWEEN_WRITES if memory.written else None
        same = (status.cycle, status.observed_generation) == (
            before.cycle,
            before.observed_generation,
        )
        flowing = {status.phase, before.phase} <= {Phase.PROCESSING, Phase.COOLDOWN}
        if soon and context.clock() < soon and same and flowing:
            return soon
        await write_refresh_status(context.refreshes, stored, status)
        memory.written = context.clock()
        audit.note_spec(context, stored)
        if (
            blocker.reason not in _WITHOUT_EVENT
            and blocker.reason != before.condition("Progressing").reason
        ):
            context.events.emit(
                REFRESHES,
                stored,
                blocker.reason,
                blocker.text,
                warning=blocker.degraded,
                audience=blocker.audience,
            )
        return None

    def _with_hours(self, refresh: Refresh, blocker: Blocker, view: View) -> Blocker:
        """Hours that leave no gap are reported at once, and not only when the window opens."""
        found = without_common_hours(refresh, view)
        for each in found[:_MOST_TOLD]:
            self._context.tell_pod(each, refresh.name)
        if not found or blocker.degraded or blocker.phase not in {Phase.IDLE, Phase.FINDING}:
            return blocker
        message = listing((it.message for it in found), limit=3)
        return replace(
            found[0],
            message=message,
            phase=blocker.phase,
            until=blocker.until,
            next=blocker.next,
            pod=None,
        )

    def _tell_refused(self, refresh: Refresh, choice: Choice) -> None:
        for name, blockers in islice(choice.newly_refused.items(), _MOST_TOLD * 10):
            for blocker in blockers[:_MOST_TOLD]:
                self._context.tell_pod(blocker, refresh.name)
            self._tell(
                refresh,
                name,
                replace(blockers[0], message=listing((it.message for it in blockers), limit=3)),
            )
        troubled = (
            (name, it)
            for name, it in choice.refused.items()
            if it.degraded or it.severity is Severity.BLOCKED
        )
        for name, blocker in islice(troubled, _MOST_TOLD):
            self._tell(refresh, name, blocker)

    def _tell_left_out(self, refresh: Refresh, view: View) -> None:
        """A cycle that is busy with other nodes would otherwise never mention these."""
        pool = view.pool(refresh)
        for group in (pool.passed_over, pool.stuck) if refresh.cycle else ():
            for it in islice(group.values(), _MOST_TOLD):
                # A record that blocks a node has had its own Event.
                if it.blocker and not (it.record and it.blocker.severity is not Severity.WAITING):
                    self._tell(refresh, it.name, it.blocker)

    def _tell(self, refresh: Refresh, node: str, blocker: Blocker) -> None:
        context, told = self._context, self._memory(refresh).told
        if told.get(node) == blocker.reason:
            return
        told[node] = blocker.reason
        if blocker.severity is Severity.BLOCKED:
            context.metrics.count_node(refresh.name, "blocked")
        by = Audit(by=f"NodeRefresh {refresh.name}", action=str(refresh.spec.action))
        context.announce_for(
            refresh, node, blocker.reason, blocker.text, by, warning=True, audience=blocker.audience
        )

    def _memory(self, refresh: Refresh) -> _Memory:
        key = (refresh.uid, refresh.generation, refresh.cycle and refresh.cycle.id)
        known = self._memories.get(refresh.name)
        if not known or known.key != key:
            known = self._memories[refresh.name] = _Memory(key)
        return known

    def _show(self, refresh: Refresh) -> None:
        view = self._context.view()
        expected = decision.expected(refresh.with_possible_times(view.now), view.now)
        self._context.metrics.show(refresh, expected, view, self._context.clock)
