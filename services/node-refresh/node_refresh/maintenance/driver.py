"""Asks the step table about one NodeMaintenance, and carries out what it decides."""

from dataclasses import replace as with_fields
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from node_refresh.actions import job as job_action
from node_refresh.api.maintenance import Maintenance
from node_refresh.api.maintenance_status import Status, Step
from node_refresh.api.status_writes import write_maintenance_status
from node_refresh.blockers import Blocker
from node_refresh.cluster.jobs import JOBS
from node_refresh.context import Context
from node_refresh.maintenance import decisions as do
from node_refresh.maintenance.evictions import Evictions
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.gather import gather
from node_refresh.maintenance.node_writes import write_whole
from node_refresh.maintenance.report import reported
from node_refresh.maintenance.steps import decide
from node_refresh.stalls import StallTimer
from nodekeeper_common.clock import earliest, format_time
from nodekeeper_common.errors import ApiError, ConflictError, UndoneError
from nodekeeper_common.nodes.node import NODES
from nodekeeper_common.runtime.events import Audience
from nodekeeper_common.text import listing

# A status write costs the API server more than an eviction, so most drains get none for a message
# that only counts their pods down.
_BETWEEN_MESSAGES, _BETWEEN_COUNTS = timedelta(seconds=1), timedelta(seconds=5)
_COUNTING = {"Draining", "WaitingForWorkloads"}
_MOST_DECISIONS = 50
_MOST_NAMED = 40


class Driver:
    def __init__(self, context: Context, it: Maintenance) -> None:
        self._context = context
        self._stored = self._it = it
        """The second has the decisions that are not stored yet."""
        self._notices: list[do.Notice] = []
        self._written: datetime | None = None
        self._evictions = Evictions(context)
        self._stall = StallTimer()

    async def advance(self, it: Maintenance) -> tuple[Maintenance, datetime | None]:
        """Goes on until the work has to wait. Returns the stored object, and when to look again."""
        self._stored = self._it = it
        self._notices.clear()
        for _ in range(_MOST_DECISIONS):
            read, error = await gather(self._it, self._context)
            read = with_fields(read, refusals=self._evictions.describe())
            f = Facts(self._it, self._context.view(), read)
            match decision := decide(f):
                case do.Save():
                    self._note(decision)
                case do.Rest():
                    await self._store()
                    return self._stored, None
                case do.Wait() | do.Evict() | do.StepDown():
                    wake = await self._wait(f, decision)
                    if error:
                        raise error
                    return self._stored, wake
                case _:
                    await self._store()
                    await self._carry_out(f, decision)
        await self._store()
        raise ConflictError(f"NodeMaintenance {it.name} keeps changing")

    def close(self) -> None:
        self._context.watches.close(self._it.uid)

    def _note(self, save: do.Save) -> None:
        """Steps that follow each other at once share one write."""
        before, self._it = self._it.status, self._it.with_status(save.status)
        if before.step is Step.DRAINING and save.status.step is not Step.DRAINING:
            if moved := self._evictions.moved:
                self._notices.append(
                    do.Notice("PodsMoved", f"moved {listing(moved, limit=_MOST_NAMED)}")
                )
            self._evictions = Evictions(self._context)
        if save.notice:
            self._notices.append(save.notice)

    async def _store(self, blocker: Blocker | None = None) -> datetime | None:
        """Returns when to store a new message that was held back for now."""
        context, before = self._context, self._stored.status
        edited = self._it.finished and self._stored.generation != before.observed_generation
        if self._it.status == before and not (blocker or edited):
            return None
        f = Facts(self._it, context.view())
        status = reported(f, blocker)
        counts_down = blocker and blocker.reason in _COUNTING and not self._evictions.refused
        pause = _BETWEEN_COUNTS if counts_down else _BETWEEN_MESSAGES
        soon = self._written + pause if self._written else f.now
        if status != before and f.now < soon and _differs_only_in_words(status, before):
            return soon
        if status != before:
            self._stored = self._it = await write_maintenance_status(
                context.maintenances, self._stored, status
            )
            self._written = context.clock()
            self._report(before)
        return None

    def _report(self, before: Status) -> None:
        context, it = self._context, self._stored
        if it.by_hand and not before.phase:
            context.announce(it, "MaintenanceRequested", it.purpose)
        while self._notices:
            notice = self._notices.pop(0)
            context.announce(
                it, notice.reason, notice.message, warning=notice.warning, audience=notice.audience
            )
            if notice.counts_as:
                context.metrics.count_node(it.mark_name, notice.counts_as)
        if len(it.status.runs) == 1 and not before.runs and it.status.cordon_time:
            context.metrics.time_drain(
                it.mark_name, it.status.runs[0].start_time - it.status.cordon_time
            )
        was, now = (each.condition("Overdue").status == "True" for each in (before, it.status))
        if it.expected_end and now and not was:
            message = f"it was expected to end by {format_time(it.expected_end)} ({it.purpose})"
            context.announce(it, "MaintenanceOverdue", message, warning=True)

    async def _wait(self, f: Facts, decision: do.Wait | do.Evict | do.StepDown) -> datetime | None:
        context, it = self._context, self._it
        if isinstance(decision, do.StepDown):
            await self._store()
            message = f"handing over to {decision.standby.name}, since this node runs the leader"
            context.announce(it, "HandingOver", message)
            context.step_down()
            return f.now + _BETWEEN_MESSAGES
        blocker, retry = decision.blocker, None
        if isinstance(decision, do.Evict) and f.node:
            await self._store()
            try:
                retry = await self._evictions.move(f, f.node, decision.pods)
            except ApiError as cause:
                await self._report_error(cause)
                raise
            blocker = with_fields(blocker, message=self._evictions.describe())
        self._watch_job(f)
        context.tell_pod(blocker, it.mark_name)
        stalled, stalls_at = self._stall.note(blocker, it.step, f.now)
        if stalled:
            context.announce(it, "Stalled", f"blocked for an hour: {blocker.text}", warning=True)
        overdue_at = None if it.is_overdue(f.now) else it.expected_end
        return earliest(await self._store(blocker), blocker.until, retry, stalls_at, overdue_at)

    def _watch_job(self, f: Facts) -> None:
        context, it = self._context, self._it
        if (it.step.is_in_action or f.job_may_run) and (ref := f.run.job):
            wake, fields = partial(context.wake_node, it.node_name), f"metadata.name={ref.name}"
            context.watches.keep(it.uid, wake, JOBS, namespace=ref.namespace, fields=fields)
        else:
            context.watches.close(it.uid)

    async def _carry_out(self, f: Facts, decision: do.Decision) -> None:
        try:
            await self._request(f, decision)
        except ConflictError:
            raise
        except ApiError as cause:
            if isinstance(decision, do.WriteNode) and decision.if_refused and cause.refused:
                self._note(decision.if_refused(str(cause)))
                return
            if isinstance(cause, UndoneError) and not isinstance(decision, do.WriteNode):
                self._context.announce(self._it, "WriteUndone", str(cause), warning=True, once=True)
            await self._report_error(cause)
            raise

    async def _report_error(self, cause: ApiError) -> None:
        self._written = None
        self._context.announce(
            self._it,
            "RequestFailed",
            f"{cause}; retrying",
            warning=True,
            once=True,
            audience=Audience.HISTORY,
        )
        await self._store(Blocker("RequestFailed", f"{cause}; retrying"))

    async def _request(self, f: Facts, decision: do.Decision) -> None:
        context, client, node = self._context, self._context.client, f.node
        match decision:
            case do.WriteNode(change, notice) if node:
                await write_whole(context.nodes, node, change)
                if notice:
                    context.announce(
                        self._it, notice.reason, notice.message, warning=notice.warning
                    )
            case do.CreateJob() if ref := f.run.job:
                job = await job_action.create(client, self._it, ref, f.run.action)
                self._note(do.Save(self._it.status.with_run(job=replace(ref, uid=job.uid))))
            case do.StartJob(job):
                await job_action.start(client, job)
            case do.DeleteJob(job):
                await job_action.delete(client, job)
            case do.DeleteNode() if node:
                try:
                    await client.delete(
                        NODES, node.name, uid=node.uid, resource_version=node.resource_version
                    )
                finally:
                    await context.nodes.refresh(node.name)


def _differs_only_in_words(new: Status, old: Status) -> bool:
    def essence(status: Status) -> object:
        return replace(status, conditions=()), [
            (it.type, it.status, it.observed_generation) for it in status.conditions
        ]

    return essence(new) == essence(old)
