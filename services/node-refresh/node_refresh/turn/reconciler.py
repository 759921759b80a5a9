"""Takes each marked node from its cordon to its release."""

from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from node_refresh import metrics
from node_refresh.actions import ACTIONS
from node_refresh.actions.verdicts import CarryOut, Fail, Release, Watch
from node_refresh.checks.own_node import ends_the_leader
from node_refresh.checks.standby import NO_STANDBY
from node_refresh.leader import Leader
from node_refresh.resources import jobs
from node_refresh.resources.pods import PODS, Pod, leaving, on_node
from node_refresh.resources.progress import (
    Progress,
    Result,
    advance,
    claimant_of,
    progress_of,
    release,
)
from node_refresh.resources.refresh import Step
from node_refresh.resources.request import Request
from node_refresh.turn.decision import (
    BeginAction,
    Evict,
    decide_action,
    decide_drain,
    decide_turn,
    drain_deadline,
)
from node_refresh.turn.drain import Drain
from nodekeeper_common.errors import ApiError, ConflictError
from nodekeeper_common.holds import Hold
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import write_node
from nodekeeper_common.runtime.store import Store

_LONGEST_BACKOFF = timedelta(seconds=30)
_SOON = timedelta(seconds=2)
_EVENTS = {
    Result.SUCCESS: "NodeRefreshed",
    Result.TIMEOUT: "DrainTimedOut",
    Result.BLOCKED: "NodeBlocked",
}


class TurnReconciler:
    def __init__(self, leader: Leader, brake: Hold | None) -> None:
        self._leader, self._brake = leader, brake
        self._drains: dict[str, Drain] = {}
        self._pods: dict[str, Store[Pod]] = {}

    async def reconcile(self, name: str) -> datetime | None:
        leader = self._leader
        node = leader.nodes.get(name)
        if not node or not (progress := progress_of(node)):
            self._forget(name)
            return None
        if progress.step is Step.DRAINING and progress.claim:
            await leader.catch_up_with(claimant_of(node) or "", progress.claim)
        request = decide_turn(node, progress, leader.view(), self._brake)
        if isinstance(request, Release):
            await self._release(node, progress, request)
            return None
        try:
            if request:
                return await self._drain(request, progress)
            return await self._act(node, progress)
        except ConflictError:
            raise
        except ApiError as cause:
            deadline = drain_deadline(request, progress) if request else progress.deadline
            return await self._keep_deadline(node, progress, deadline or progress.since, cause)

    async def _keep_deadline(
        self, node: Node, progress: Progress, deadline: datetime, cause: ApiError
    ) -> datetime | None:
        """An error that lasts must not hold a node past its timeout."""
        self._note(node, str(cause))
        now = self._leader.clock()
        if deadline - now > _LONGEST_BACKOFF:
            raise cause
        if now < deadline:
            return min(now + max(_SOON, timedelta(seconds=cause.retry_after)), deadline)
        if progress.step is Step.DRAINING:
            await self._release(node, progress, Release(Result.TIMEOUT, f"timed out: {cause}"))
        else:
            await self._fail(node, progress, f"timed out: {cause}")
        return None

    async def _drain(self, request: Request, progress: Progress) -> datetime | None:
        leader, node = self._leader, request.node
        drain = self._drains.get(node.name)
        if not drain or drain.claim != progress.claim:
            self._forget(node.name)
            drain = self._drains[node.name] = Drain(leader, node, progress)
        pods = list(self._pods.get(node.name, ()))
        verdict = decide_drain(request, progress, pods, leader.view())
        if not isinstance(verdict, Evict):
            # Only a successful list, never a cache, says that a node is empty.
            pods = await leader.client.list(PODS, fields=on_node(node.name))
            verdict = decide_drain(request, progress, pods, leader.view())
        match verdict:
            case Evict(remaining, until):
                self._pods[node.name] = leader.watches.keep(
                    ("node", node.name),
                    partial(leader.wake_node, node.name),
                    PODS,
                    fields=on_node(node.name),
                )
                retry_at = await drain.move(request, remaining)
                self._note(node, drain.describe(remaining))
                return min(retry_at or until, until)
            case BeginAction():
                return await self._begin_action(request, progress)
            case Release(Result.TIMEOUT, reason):
                in_the_way = drain.describe(leaving(pods, leader.settings, since=progress.since))
                verdict = Release(Result.TIMEOUT, f"{reason} on {in_the_way}")
        await self._release(node, progress, verdict)
        if verdict.result is Result.SUCCESS:
            self._time_drain(request, progress)
        return None

    async def _begin_action(self, request: Request, progress: Progress) -> datetime | None:
        leader, node, rules = self._leader, request.node, request.action
        if ends_the_leader(request, await leader.own_pod.locate()):  # We took over in mid-drain.
            if not await leader.hand_over(request.by, node):
                await self._release(node, progress, Release(Result.BLOCKED, NO_STANDBY.message))
            return None
        action = ACTIONS[rules.type]
        prepared = await action.prepare(leader.client, request, progress, leader.settings)
        await leader.amend_claim(
            request.by, progress.claim, lambda claim: replace(claim, action=rules.type)
        )
        now = leader.clock()
        # During those requests the action may have failed on another node.
        if isinstance(decide_turn(node, progress, leader.view(), self._brake), Release):
            return now
        deadline = now + timedelta(seconds=rules.timeout_seconds)
        acting = replace(prepared, step=Step.ACTING, since=now, deadline=deadline)
        await write_node(leader.nodes, node, advance(acting))
        self._forget(node.name)
        self._time_drain(request, progress)
        leader.announce(request.by, node, "ActionStarted", f"drained; {action.describe(acting)}")
        return now

    async def _act(self, node: Node, progress: Progress) -> datetime | None:
        leader, job = self._leader, None
        if (ref := progress.job) and progress.step is Step.ACTING:
            leader.watches.keep(
                ("node", node.name),
                partial(leader.wake_node, node.name),
                jobs.JOBS,
                namespace=ref.namespace,
                fields=f"metadata.name={ref.name}",
            )
            job = await leader.client.find(jobs.JOBS, ref.name, namespace=ref.namespace)
        match verdict := decide_action(node, progress, job, leader.clock(), self._brake):
            case Release():
                await self._release(node, progress, verdict)
            case Fail(reason):
                await self._fail(node, progress, reason)
            case Watch(reason, until):
                self._note(node, reason)
                return until
            case CarryOut():
                await self._carry_out(node, progress)
                return progress.deadline
        return None

    async def _carry_out(self, node: Node, progress: Progress) -> None:
        leader = self._leader
        # A cache that is behind could hide an uncordon, and the pods that came with it.
        if await leader.nodes.refresh(node.name) != node:
            raise ConflictError(f"{node.name} has changed")
        await ACTIONS[progress.action].carry_out(leader.client, node, progress)

    async def _fail(self, node: Node, progress: Progress, reason: str) -> None:
        leader, claimant = self._leader, claimant_of(node) or ""
        failed = replace(progress, step=Step.FAILED, since=leader.clock(), failure=reason)
        await write_node(leader.nodes, node, advance(failed))
        self._forget(node.name)
        leader.metrics.count_node(claimant, metrics.ACTION_FAILED)
        message = f"{reason}; it stays cordoned until you run kubectl uncordon {node.name}"
        leader.announce(claimant, node, "ActionFailed", message, warning=True)

    async def _release(self, node: Node, progress: Progress, verdict: Release) -> None:
        leader, result = self._leader, verdict.result
        existing = leader.refreshes.keys()
        change = release(node, progress, result, verdict.reason, existing, leader.clock())
        await write_node(leader.nodes, node, change)
        self._forget(node.name)
        leader.announce(
            claimant_of(node) or "",
            node,
            _EVENTS.get(result, "NodeReleased"),
            verdict.reason + ("; uncordoned" if node.cordoned else ""),
            warning=result is not Result.SUCCESS,
        )
        if result is not Result.SUCCESS:
            await ACTIONS[progress.action].discard(leader.client, node, progress, leader.settings)

    def _time_drain(self, request: Request, progress: Progress) -> None:
        seconds = (self._leader.clock() - progress.since).total_seconds()
        self._leader.metrics.time_drain(request.by, seconds)

    def _note(self, node: Node, note: str) -> None:
        if self._leader.notes.get(node.name) != note:
            self._leader.notes[node.name] = note
            self._leader.wake_refresh(claimant_of(node) or "")

    def _forget(self, name: str) -> None:
        self._leader.watches.close(("node", name))
        for memory in (self._drains, self._pods, self._leader.notes):
            memory.pop(name, None)
