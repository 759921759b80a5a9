"""Takes each marked node from its cordon to its release."""

from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from node_refresh import jobs, metrics
from node_refresh.context import Context
from node_refresh.drain import Drain
from node_refresh.node_decision import (
    BeginAction,
    CarryOut,
    Evict,
    Fail,
    Release,
    Watch,
    decide_action,
    decide_drain,
    decide_holding,
    drain_deadline,
)
from node_refresh.pods import PODS, Pod, leaving, on_node
from node_refresh.progress import Progress, Result, advance, holder_of, progress_of, release
from node_refresh.refresh import Refresh, Step
from node_refresh.standby import NO_STANDBY
from nodekeeper_common.errors import ApiError, ConflictError
from nodekeeper_common.node_writes import write_node
from nodekeeper_common.nodes import NODES, Node
from nodekeeper_common.store import Store

_LONGEST_BACKOFF = timedelta(seconds=30)
_SOON = timedelta(seconds=2)
_EVENTS = {
    Result.SUCCESS: "NodeRefreshed",
    Result.TIMEOUT: "DrainTimedOut",
    Result.BLOCKED: "NodeBlocked",
}


class NodeReconciler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._drains: dict[str, Drain] = {}
        self._pods: dict[str, Store[Pod]] = {}

    def reset(self) -> None:
        self._drains.clear()
        self._pods.clear()

    async def reconcile(self, name: str) -> datetime | None:
        context = self._context
        node = context.nodes.get(name)
        if not node or not (progress := progress_of(node)):
            self._forget(name)
            return None
        holder = holder_of(node) or ""
        refresh = context.refreshes.get(holder)
        if progress.step is Step.DRAINING and progress.claim and not _claims(refresh, progress):
            refresh = await context.refreshes.refresh(holder)  # That cache may be behind this one.
        halted = bool(context.fleet.failures(holder))
        if verdict := decide_holding(node, progress, refresh, context.settings, halted=halted):
            await self._release(node, progress, verdict)
            return None
        draining = refresh if progress.step is Step.DRAINING else None
        try:
            if draining:
                return await self._drain(node, progress, draining)
            return await self._act(node, progress)
        except ConflictError:
            raise
        except ApiError as cause:
            deadline = drain_deadline(progress, draining) if draining else progress.deadline
            return await self._keep_deadline(node, progress, deadline or progress.since, cause)

    async def _keep_deadline(
        self, node: Node, progress: Progress, deadline: datetime, cause: ApiError
    ) -> datetime | None:
        """An error that lasts must not hold a node past its timeout."""
        self._note(node, str(cause))
        now = self._context.clock()
        if deadline - now > _LONGEST_BACKOFF:
            raise cause
        if now < deadline:
            return min(now + max(_SOON, timedelta(seconds=cause.retry_after)), deadline)
        if progress.step is Step.DRAINING:
            await self._release(node, progress, Release(Result.TIMEOUT, f"timed out: {cause}"))
        else:
            await self._fail(node, progress, f"timed out: {cause}")
        return None

    async def _drain(self, node: Node, progress: Progress, refresh: Refresh) -> datetime | None:
        context, settings = self._context, self._context.settings
        drain = self._drains.get(node.name)
        if not drain or drain.claim != progress.claim:
            self._forget(node.name)
            drain = self._drains[node.name] = Drain(context, node, progress)
        pods = list(self._pods.get(node.name, ()))
        verdict = decide_drain(node, progress, refresh, pods, context.clock(), settings)
        if not isinstance(verdict, Evict):
            # Only a successful list, never a cache, says that a node is empty.
            pods = await context.client.list(PODS, fields=on_node(node.name))
            verdict = decide_drain(node, progress, refresh, pods, context.clock(), settings)
        match verdict:
            case Evict(remaining, until):
                self._pods[node.name] = context.watches.keep(
                    ("node", node.name),
                    partial(context.wake_node, node.name),
                    PODS,
                    fields=on_node(node.name),
                )
                retry_at = await drain.move(refresh, remaining)
                self._note(node, drain.describe(remaining))
                return min(retry_at or until, until)
            case BeginAction():
                return await self._begin_action(node, progress, refresh)
            case Release(Result.TIMEOUT, reason):
                in_the_way = drain.describe(leaving(pods, settings, since=progress.since))
                verdict = Release(Result.TIMEOUT, f"{reason} on {in_the_way}")
        await self._release(node, progress, verdict)
        if verdict.result is Result.SUCCESS:
            self._time_drain(refresh, progress)
        return None

    async def _begin_action(
        self, node: Node, progress: Progress, refresh: Refresh
    ) -> datetime | None:
        context, action = self._context, refresh.spec.action
        if await context.own_pod.locate() == node.name:  # We became the leader in mid-drain.
            if not await context.hand_over(refresh.name, node):
                await self._release(node, progress, Release(Result.BLOCKED, NO_STANDBY))
            return None
        job = None
        if action.type == "Job":
            namespace = context.settings.job_namespace
            job = (await jobs.prepare(context.client, namespace, node, progress, refresh)).ref
        await context.amend_claim(
            refresh.name, progress.claim, lambda claim: replace(claim, action=action.type)
        )
        if context.fleet.failures(refresh.name):  # It failed elsewhere during those requests.
            return context.clock()
        now = context.clock()
        acting = replace(
            progress,
            step=Step.ACTING,
            since=now,
            deadline=now + timedelta(seconds=action.timeout_seconds),
            job=job,
            boot_id=node.boot_id if action.expect_reboot else None,
        )
        await write_node(context.nodes, node, advance(acting))
        self._forget(node.name)
        self._time_drain(refresh, progress)
        what = f"running Job {job}" if job else "deleting the Node"
        context.announce(refresh.name, node, "ActionStarted", f"drained; {what}")
        return now

    async def _act(self, node: Node, progress: Progress) -> datetime | None:
        context, job = self._context, None
        if (ref := progress.job) and progress.step is Step.ACTING:
            context.watches.keep(
                ("node", node.name),
                partial(context.wake_node, node.name),
                jobs.JOBS,
                namespace=ref.namespace,
                fields=f"metadata.name={ref.name}",
            )
            job = await context.client.find(jobs.JOBS, ref.name, namespace=ref.namespace)
        match verdict := decide_action(node, progress, job, context.clock()):
            case Release():
                await self._release(node, progress, verdict)
            case Fail(reason):
                await self._fail(node, progress, reason)
            case Watch(reason, until):
                self._note(node, reason)
                return until
            case CarryOut() if not context.settings.dry_run:
                await self._carry_out(node, progress)
        return progress.deadline if isinstance(verdict, CarryOut) else None

    async def _carry_out(self, node: Node, progress: Progress) -> None:
        context = self._context
        # A cache that is behind could hide an uncordon, and the pods that came with it.
        if await context.nodes.refresh(node.name) != node:
            raise ConflictError(f"{node.name} has changed")
        if progress.job:
            await jobs.start(context.client, progress.job)
        else:
            version = node.resource_version
            await context.client.delete(NODES, node.name, uid=node.uid, resource_version=version)

    async def _fail(self, node: Node, progress: Progress, reason: str) -> None:
        context, holder = self._context, holder_of(node) or ""
        failed = replace(progress, step=Step.FAILED, since=context.clock(), failure=reason)
        await write_node(context.nodes, node, advance(failed))
        self._forget(node.name)
        metrics.count_node(holder, metrics.ACTION_FAILED)
        message = f"{reason}; it stays cordoned until you run kubectl uncordon {node.name}"
        context.announce(holder, node, "ActionFailed", message, warning=True)

    async def _release(self, node: Node, progress: Progress, verdict: Release) -> None:
        context, result = self._context, verdict.result
        existing = context.refreshes.keys()
        change = release(node, progress, result, verdict.reason, existing, context.clock())
        await write_node(context.nodes, node, change)
        self._forget(node.name)
        context.announce(
            holder_of(node) or "",
            node,
            _EVENTS.get(result, "NodeReleased"),
            verdict.reason + ("; uncordoned" if node.cordoned else ""),
            warning=result is not Result.SUCCESS,
        )
        if progress.action == "Job" and result is not Result.SUCCESS:
            name = jobs.job_name(node, progress)
            await jobs.discard_unstarted(context.client, context.settings.job_namespace, name)

    def _time_drain(self, refresh: Refresh, progress: Progress) -> None:
        metrics.time_drain(refresh.name, (self._context.clock() - progress.since).total_seconds())

    def _note(self, node: Node, note: str) -> None:
        if self._context.notes.get(node.name) != note:
            self._context.notes[node.name] = note
            self._context.wake_refresh(holder_of(node) or "")

    def _forget(self, name: str) -> None:
        self._context.watches.close(("node", name))
        for memory in (self._drains, self._pods, self._context.notes):
            memory.pop(name, None)


def _claims(refresh: Refresh | None, progress: Progress) -> bool:
    return refresh is not None and refresh.claim(progress.claim) is not None
