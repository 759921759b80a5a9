"""Takes each NodeRefresh through its cycles."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import islice

from msgspec.structs import replace

from node_refresh import metrics, workloads
from node_refresh.context import Context
from node_refresh.decision import (
    Begin,
    Finish,
    Postpone,
    Retry,
    Start,
    Verdict,
    Wait,
    decide,
    expected,
)
from node_refresh.plan import rehearse
from node_refresh.pool import Pool, Surveyor, survey
from node_refresh.progress import Outcome, Result, progress_of, record
from node_refresh.refresh import (
    KOPF_FINALIZER,
    REFRESHES,
    Claim,
    OutdatedCrdError,
    Phase,
    Refresh,
    Status,
    Step,
    drop_kopf_finalizer,
    write_status,
)
from node_refresh.starter import Starter
from node_refresh.status import claimed_node, follow_nodes, reporting, result_of, turned
from nodekeeper_common.errors import ApiError, ConflictError
from nodekeeper_common.node_writes import write_node
from nodekeeper_common.text import listing

_FINDING = Wait(Phase.FINDING, "FindingNodes", "choosing the first node")
# Each has an Event of its own, or is not worth one.
_QUIET = {"ProcessingNode", "FindingNodes", "HandingOver", "ActionFailed", "CycleSucceeded"}
_MOST_NAMED = 20
# Only one awaited workload is watched, and its status can hide a pod that came and went.
_RECOUNT = timedelta(seconds=15)


@dataclass
class _Round:
    """What was found since a cycle began or was last retried. A new leader finds it again."""

    key: object = None
    blocked: dict[str, str] = field(default_factory=dict)
    told: set[str] = field(default_factory=set)
    surveyor: Surveyor = field(default_factory=Surveyor)


class Reconciler:
    def __init__(self, context: Context) -> None:
        self._context, self._starter = context, Starter(context)
        self._rounds: dict[str, _Round] = {}

    def reset(self) -> None:
        self._rounds.clear()

    async def reconcile(self, name: str) -> datetime | None:
        context = self._context
        refresh = context.refreshes.get(name)
        if refresh and KOPF_FINALIZER in refresh.finalizers and not context.settings.dry_run:
            refresh = await drop_kopf_finalizer(context.refreshes, refresh)
        if not refresh or refresh.deleting:
            self._rounds.pop(name, None)
            context.watches.close(("refresh", name))
            metrics.forget(name)
            return None
        self._show(refresh)
        try:
            if context.settings.dry_run:
                return await self._rehearse(refresh)
            wake = await self._advance(await self._follow(refresh))
        except OutdatedCrdError as cause:
            context.events.record(
                REFRESHES, refresh, "OutdatedCRD", str(cause), warning=True, once=True
            )
            raise
        except ApiError as cause:
            # Or our own status write would queue the key again at once, and skip the backoff.
            cause.retry_after = cause.retry_after or 0.01
            if not isinstance(cause, ConflictError):
                message = f"{cause}; retrying"
                context.events.record(
                    REFRESHES, refresh, "RequestFailed", message, warning=True, once=True
                )
            raise
        self._show(context.refreshes.get(name) or refresh)
        return wake

    async def _follow(self, refresh: Refresh) -> Refresh:
        """The NodeRefresh with claims that agree with the Nodes and the workloads."""
        context = self._context
        for claim in refresh.status.nodes:
            await self._close_if_unmarked(refresh, claim)
        status, ended = follow_nodes(refresh, context.nodes, context.notes, context.clock())
        status = await self._await_workloads(refresh.name, status)
        refresh = await write_status(context.refreshes, refresh, status)
        for claim, result in ended:
            metrics.count_node(refresh.name, result)
            if not claimed_node(claim, context.nodes):
                lost = result is Result.GONE
                reason, what = ("NodeGone", "vanished") if lost else ("NodeRefreshed", "deleted")
                message = f"{claim.name}: {what}"
                context.events.record(REFRESHES, refresh, reason, message, warning=lost)
        return refresh

    async def _close_if_unmarked(self, refresh: Refresh, claim: Claim) -> None:
        """End a turn whose cordon never landed, or whose mark was removed by hand.

        The write fails if the cache is behind, and makes a cordon that is still on its way fail.
        """
        context = self._context
        node = claimed_node(claim, context.nodes)
        if claim.ended or not node or not refresh.cycle or result_of(claim, node, refresh):
            return
        if (progress := progress_of(node)) and progress.claim in {claim.id, ""}:
            return
        outcome = Outcome(refresh.cycle.id, claim.id, Result.INTERRUPTED)
        if claim.step is not Step.CORDONING or claim.action:
            outcome = replace(outcome, result=Result.ABANDONED, detail="its mark was removed")
        change = record(node, refresh.name, outcome, context.refreshes.keys())
        await write_node(context.nodes, node, change)

    async def _await_workloads(self, name: str, status: Status) -> Status:
        context, first = self._context, None
        for claim in (each for each in status.nodes if each.ended):
            if lagging := await workloads.lagging(context.client, claim.workloads):
                status = status.with_claim(replace(claim, detail=listing(lagging.values())))
                first = first or next(iter(lagging))
            else:
                status = status.without_claim(claim)
        if first:
            context.watches.keep(
                ("refresh", name),
                partial(context.wake_refresh, name),
                workloads.WORKLOADS[first.kind],
                namespace=first.namespace,
                fields=f"metadata.name={first.name}",
            )
        else:
            context.watches.close(("refresh", name))
        return status

    async def _advance(self, refresh: Refresh) -> datetime | None:
        context, pool, found = self._context, Pool(), self._round(refresh)
        if cycle := refresh.cycle:
            own_node = await context.own_pod.locate() if refresh.spec.action.disrupts else None
            pool = found.surveyor.survey(
                refresh,
                cycle,
                context.fleet,
                context.settings,
                blocked=found.blocked,
                own_node=own_node,
            )
            self._tell_passed_over(refresh, pool, found)
        now = context.clock()
        verdict: Verdict | None = decide(refresh, pool, context.fleet, now, context.settings)
        if isinstance(verdict, Start) and cycle:
            candidates = verdict.candidates
            verdict = await self._starter.start(refresh, cycle, pool, candidates, found.blocked)
        if isinstance(verdict, Wait):
            await self._report(refresh, reporting(refresh, verdict, pool, now), verdict)
            if any(claim.ended for claim in refresh.status.nodes):
                return min(verdict.until or now + _RECOUNT, now + _RECOUNT)
            return verdict.until
        if isinstance(verdict, Begin | Retry | Postpone | Finish):
            await self._turn(refresh, verdict, pool, now)
        return now

    async def _turn(
        self,
        refresh: Refresh,
        verdict: Begin | Retry | Postpone | Finish,
        pool: Pool,
        now: datetime,
    ) -> None:
        """Store a turn in the cycle's life, together with the phase that follows from it."""
        context = self._context
        after, wait = refresh.with_status(turned(refresh, verdict, pool, now)), _FINDING
        if isinstance(verdict, Begin) and after.cycle:
            pool = survey(after, after.cycle, context.fleet, context.settings)
        elif isinstance(verdict, Postpone | Finish):
            following = decide(after, pool, context.fleet, now, context.settings)
            wait = following if isinstance(following, Wait) else wait
        await self._report(refresh, reporting(after, wait, pool, now), wait)
        if isinstance(verdict, Begin):
            message = f"refreshing {pool.total} nodes, since {verdict.reason}"
            context.events.record(REFRESHES, refresh, "CycleStarted", message)
        elif isinstance(verdict, Retry):
            context.events.record(REFRESHES, refresh, "Retrying", "trying the nodes that are left")
        elif isinstance(verdict, Finish):
            context.events.record(REFRESHES, refresh, "CycleSucceeded", verdict.summary)

    async def _report(self, refresh: Refresh, status: Status, wait: Wait) -> None:
        context, before = self._context, refresh.status.condition("Progressing")
        await write_status(context.refreshes, refresh, status)
        if wait.reason not in _QUIET and before.reason != wait.reason:
            warning = wait.degraded
            context.events.record(REFRESHES, refresh, wait.reason, wait.message, warning=warning)

    async def _rehearse(self, refresh: Refresh) -> datetime | None:
        context, found = self._context, self._round(refresh)
        now = context.clock()
        # A cycle that was running when DRY_RUN came on is rehearsed from its start.
        latest = refresh.status.cycle
        closed = replace(latest, ended=latest.ended or latest.began) if latest else None
        idle = refresh.with_status(replace(refresh.status, cycle=closed, nodes=()))
        verdict = decide(idle, Pool(), context.fleet, now, context.settings)
        if isinstance(verdict, Wait):
            context.events.record(REFRESHES, refresh, "DryRun", verdict.message, once=True)
            return verdict.until
        if not found.told:
            plan = await rehearse(
                context.client, idle, context.fleet, now, context.settings, most=_MOST_NAMED
            )
            for turn in plan.nodes[:_MOST_NAMED]:
                if node := context.nodes.get(turn.name):
                    context.announce(refresh.name, node, "DryRun", turn.describe(refresh.spec))
            for blocker in plan.blockers:
                context.events.record(REFRESHES, refresh, "DryRun", blocker, warning=True)
            found.told.add(refresh.name)
        return None

    def _round(self, refresh: Refresh) -> _Round:
        cycle = refresh.cycle
        key = (
            refresh.uid,
            refresh.generation,
            (cycle.id, cycle.retries) if cycle else refresh.request,
        )
        if self._rounds.get(refresh.name, _Round()).key != key:
            self._rounds[refresh.name] = _Round(key)
        return self._rounds[refresh.name]

    def _tell_passed_over(self, refresh: Refresh, pool: Pool, found: _Round) -> None:
        for name, why in islice(pool.passed_over.items(), _MOST_NAMED):
            if name not in found.told and (node := self._context.nodes.get(name)):
                found.told.add(name)
                self._context.announce(refresh.name, node, "NodePassedOver", why, warning=True)

    def _show(self, refresh: Refresh) -> None:
        metrics.show(refresh, expected(refresh, self._context.clock()))
