"""Converts what releases 041c565 and 37e7d44 stored into NodeMaintenances.

They kept a node's work in four places: a claim in the status of whoever asked for it, the Node's
`refresh-progress`, the Node's `refresh-outcomes`, and the ConfigMap `node-refresh-runs`. No other
module knows those formats.

Each new leader runs this before its reconcilers start. A record's name follows from the old data,
and the old data is removed only after the record is stored, so a run can be cut off and repeated.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from node_refresh.api.maintenance import MAINTENANCES, Maintenance, Origin, Spec, manifest_of
from node_refresh.api.maintenance_status import (
    DaemonRecord,
    JobRef,
    Outcome,
    Reason,
    Result,
    Run,
    Status,
    Step,
    WorkloadRecord,
)
from node_refresh.api.mark import LAST_REFRESHED_ANNOTATION, Mark, cordon
from node_refresh.api.refresh import REFRESHES, Refresh, Time
from node_refresh.api.spec import ActionRules, ActionType
from node_refresh.api.status_writes import OutdatedCrdError, write_maintenance_status
from node_refresh.cluster.jobs import JOBS
from node_refresh.context import Context
from node_refresh.maintenance.facts import Facts
from node_refresh.maintenance.report import reported
from node_refresh.triggers import TRIGGERS, schedule
from node_refresh.triggers.trigger import Subject
from nodekeeper_common import log
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ConfigMap, Metadata, Wire
from nodekeeper_common.backoff import backoff
from nodekeeper_common.clock import parse_time
from nodekeeper_common.concurrency import for_each
from nodekeeper_common.errors import ConflictError, NodekeeperError, NotFoundError
from nodekeeper_common.nodes.marks import PROGRESS_ANNOTATION, REFRESHING_ANNOTATION
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.nodes.writes import NodeChange, write_node

RUNS_CONFIG_MAP = "node-refresh-runs"
_OUTCOMES_ANNOTATION = "nodekeeper.io/refresh-outcomes"
_BY_HAND = "nodemaintenance/"
_NO_NODE = "unknown"
_REASONS = {
    "success": Reason.VERIFIED,
    "timeout": Reason.TIMED_OUT,
    "blocked": Reason.BLOCKED,
    "abandoned": Reason.ABANDONED,
    "gone": Reason.NODE_GONE,
}


class _Progress(Wire):
    step: str
    since: Time
    node_uid: str = ""
    cycle: str = ""
    claim: str = ""
    action: ActionType = "Uncordon"
    deadline: Time | None = None
    job: JobRef | None = None
    boot_id: str | None = None
    failure: str = ""
    daemons: dict[str, str] = {}
    daemons_boot: str = ""
    need: str = ""
    rung: int = 0
    earlier: str = ""
    curing: bool = False
    was_cordoned: bool = False
    parks: bool = False
    was_parked: bool = False


class _Outcome(Wire):
    cycle: str
    claim: str
    result: str
    detail: str = ""


class _Run(Wire):
    at: str
    claim: str = ""


class _Claim(Wire):
    name: str = ""
    uid: str = ""
    id: str = ""
    step: str = ""
    zone: str = ""
    action: str | None = None
    ended: str | None = None
    workloads: tuple[WorkloadRecord, ...] = ()
    controllers: tuple[WorkloadRecord, ...] = ()
    maintenance: str = ""
    """Only today's entries have this."""


class _Cycle(Wire):
    ended: str | None = None
    cooldown_from: str | None = None
    summary: str = ""


class _Status(Wire):
    step: str = ""
    """Only today's NodeMaintenances have this."""
    nodes: tuple[_Claim, ...] = ()
    cycle: _Cycle | None = None


class _Object(Wire):
    metadata: Metadata
    status: _Status = _Status()


def _old_status(it: _Object) -> tuple[str, _Status] | None:
    return None if it.status.step else (it.metadata.name, it.status)


_OLD_REFRESHES = resources.NODE_REFRESHES.decoded(_Object, _old_status)
_OLD_MAINTENANCES = resources.NODE_MAINTENANCES.decoded(_Object, _old_status)
_CONFIG_MAPS = resources.CONFIG_MAPS.decoded(ConfigMap, lambda it: it.data)


async def run(context: Context) -> None:
    """Returns once everything is converted. Until then no node is touched."""
    problems = log.Problems()
    for failures in count(1):
        try:
            await _Upgrade(context).convert()
            return
        except NodekeeperError as cause:
            if not isinstance(cause, ConflictError):
                problems.report(
                    None, "cannot convert what an earlier release stored; retrying", cause
                )
            for refresh in context.refreshes if isinstance(cause, OutdatedCrdError) else ():
                context.events.emit(
                    REFRESHES, refresh, "OutdatedCRD", str(cause), warning=True, once=True
                )
            await asyncio.sleep(backoff(failures, first=0.05, longest=10))


def _decode(text: str | None, kind: Any) -> Any:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text or "", type=kind)
    return None


@dataclass
class _Upgrade:
    context: Context
    claims: dict[str, _Claim] = field(default_factory=dict)
    """By id."""
    runs: dict[str, dict[str, _Run]] = field(default_factory=dict)
    """By node, and then by action."""
    converted: set[str] = field(default_factory=set)
    """The ids of the claims that have a record."""

    async def convert(self) -> None:
        context, client = self.context, self.context.client
        # The last leader's final writes must be in the caches before anything is decided.
        for refresh in await client.list(REFRESHES):
            context.refreshes.absorb(refresh)
        for maintenance in await client.list(MAINTENANCES):
            context.maintenances.absorb(maintenance)
        pools = dict(await client.list(_OLD_REFRESHES))
        by_hand = {name: it for name, it in await client.list(_OLD_MAINTENANCES) if it.cycle}
        claims = (claim for it in (*pools.values(), *by_hand.values()) for claim in it.nodes)
        self.claims = {it.id: it for it in claims if not it.maintenance}
        for claim in self.claims.values():
            await context.nodes.refresh(claim.name or _NO_NODE)
        namespace = context.settings.pod_namespace
        stored = await client.find(_CONFIG_MAPS, RUNS_CONFIG_MAP, namespace=namespace)
        self.runs = {
            node: _decode(text, dict[str, _Run]) or {} for node, text in (stored or {}).items()
        }

        for node in list(context.caches.marked):
            await self._convert_mark(node)
        for name, status in by_hand.items():
            await self._convert_request(name, status)
        for name, status in pools.items():
            await self._convert_claims(name, status)
        with_outcomes = [it for it in context.nodes if _OUTCOMES_ANNOTATION in it.annotations]
        await for_each(with_outcomes, self._convert_outcomes)
        await for_each(list(self.runs), self._convert_runs)
        if stored is not None:
            with suppress(NotFoundError):
                await client.delete(_CONFIG_MAPS, RUNS_CONFIG_MAP, namespace=namespace)
        # These go last, because they say which of the runs above never began.
        await for_each(with_outcomes, self._remove_outcomes)

    async def _convert_mark(self, node: Node) -> None:
        """For a node in the middle of its work."""
        context, now = self.context, self.context.clock()
        by, text = (node.annotations.get(it) for it in (REFRESHING_ANNOTATION, PROGRESS_ANNOTATION))
        if by is None or text is None or _decode(text, Mark):
            return
        if not (old := _decode(text, _Progress)):
            if any(it.has_node for it in context.caches.open_on(node.name)):
                return
            failure = f"{PROGRESS_ANNOTATION} was unreadable, so an action may have begun"
            old = _Progress("Failed", now, node.uid, claim="unreadable", failure=failure)
        if old.node_uid != node.uid:  # A backup of another Node brought it.
            return
        owner = context.refreshes.get(by)
        it = (
            context.maintenances.get(by.removeprefix(_BY_HAND)) if by.startswith(_BY_HAND) else None
        )
        status = await self._status_in_progress(node, old, owner, it.spec.action if it else None)
        if not it and (owner or status.runs or status.outcome):
            action = _action(owner, old, None)
            origin = self._origin(owner, by, old.cycle, node, exhausted=old.rung < 0)
            spec = _spec(
                node.name, owner, action, None if by.startswith(_BY_HAND) else origin, old.need
            )
            it = await self._create(spec, (node.uid, old.claim))
        if it:
            await self._store(it, status)
        self.converted.add(old.claim)
        # If whoever asked is gone, this names no record, and the reconciler undoes the drain.
        mark = Mark(it.name if it else "deleted", node.uid, old.was_cordoned)
        if status.runs and old.action != "Uncordon":
            last = status.runs[-1]
            mark = replace(
                mark,
                since=last.start_time,
                deadline=last.deadline,
                timeout_seconds=last.action.timeout_seconds,
            )
        added = cordon(node, mark, by, autoscalers=False, balancers=False)
        annotations = {PROGRESS_ANNOTATION: added.annotations[PROGRESS_ANNOTATION]}
        await write_node(context.nodes, node, NodeChange(annotations=annotations))

    async def _status_in_progress(
        self, node: Node, old: _Progress, owner: Refresh | None, asked: ActionRules | None
    ) -> Status:
        action, claim = _action(owner, old, asked), self.claims.get(old.claim, _Claim())
        earlier = self._runs_of(node.name, old.claim, but=str(action))
        boot = old.boot_id or old.daemons_boot or node.boot_id
        if old.earlier and not earlier and owner:  # Without `when`, no run was stored.
            earlier = [
                Run(it, old.since, failure=old.earlier) for it in owner.spec.actions[: old.rung]
            ]
        current = Run(action, old.since, old.job, boot, daemons=tuple(old.daemons))
        status = replace(
            self._status_of(node, claim, old.since),
            was_cordoned=old.was_cordoned,
            boot_id=boot,
            daemons=tuple(DaemonRecord(name, boot) for name in old.daemons),
            runs=tuple(earlier),
            hold_time=old.since if old.was_parked and not old.failure else None,
        )
        if old.step in {"Draining", "Parked"}:
            if old.earlier and earlier:
                status = status.with_run(job=old.job, failure=old.earlier)
            return status.entering(Step.HELD if old.step == "Parked" else Step.DRAINING, old.since)
        if old.step != "Acting":
            runs = (*earlier, replace(current, failure=old.failure)) if old.rung >= 0 else ()
            outcome = Outcome(Result.FAILED, Reason.ACTION_FAILED, old.failure, old.since)
            return status.entering(Step.FAILED, old.since, runs=runs, outcome=outcome)
        step = Step.ACTING
        if old.curing:
            step, current = Step.VERIFYING, replace(current, done_time=old.since)
        elif old.job and old.boot_id and node.boot_id not in {"", old.boot_id}:
            # The old controller deleted the Job once it had seen the reboot.
            job = await self.context.client.find(JOBS, old.job.name, namespace=old.job.namespace)
            if not job or job.deleting:
                step, current = Step.VERIFYING, replace(current, new_boot_id=node.boot_id)
        return status.entering(step, old.since, runs=(*earlier, current))

    async def _convert_request(self, name: str, old: _Status) -> None:
        """For a NodeMaintenance whose Node does not have its mark."""
        if not (it := self.context.maintenances.get(name)) or it.status.since or not old.cycle:
            return
        node, now = self.context.nodes.get(it.node_name), self.context.clock()
        claim, held = next(iter(old.nodes), _Claim()), it.status.condition("Held")
        done, ended = parse_time(old.cycle.cooldown_from), parse_time(old.cycle.ended)
        status = self._status_of(node, claim, it.created)
        if held.status == "True":
            since = parse_time(held.last_transition_time) or now
            status = status.entering(Step.HELD, since, hold_time=since)
        elif at := done or ended:
            result, reason = (
                (Result.SUCCEEDED, Reason.VERIFIED) if done else (Result.FAILED, Reason.ABANDONED)
            )
            outcome = Outcome(result, reason, old.cycle.summary or "done", at)
            runs = (Run(it.spec.action, at),) if it.spec.action else ()
            step = Step.FINISHED if ended else Step.RECOVERING
            status = status.entering(step, at, outcome=outcome, runs=runs, release_time=at)
        elif claim.action and it.spec.action:
            status = self._lost(status, it.spec.action, node, claim)
        else:
            status = Status(since=now)
        await self._store(it, status)

    async def _convert_claims(self, name: str, old: _Status) -> None:
        """For the nodes whose workloads are recovering, or that went while no controller ran."""
        context, owner = self.context, self.context.refreshes.get(name)
        claims = [it for it in old.nodes if not it.maintenance and it.id not in self.converted]
        if not (owner and claims and (cycle := owner.status.cycle)):
            return
        counted = 0
        for claim in (it for it in claims if it.name):
            node = context.nodes.get(claim.name)
            node = node if node and node.uid == claim.uid else None
            ended = _outcomes(node).get(name) if node else None
            status = self._status_of(node, claim, parse_time(claim.ended) or context.clock())
            action = next(
                (it for it in owner.spec.actions if it.type == claim.action), owner.spec.action
            )
            if node and ended and ended.claim == claim.id:
                status = self._ended(status, Step.RECOVERING, node, ended, action)
            elif claim.action:
                status = self._lost(status, action, node, claim)
                counted += bool(claim.ended and claim.action == "Delete" and not node)
            else:
                continue
            spec = _spec(claim.name, owner, action, self._origin(owner, name, cycle.id, node))
            await self._store(await self._create(spec, (claim.uid, claim.id)), status)
            self.converted.add(claim.id)
        body = {"status": {"nodes": [], "cycle": {"deleted": max(cycle.deleted - counted, 0)}}}
        await context.refreshes.patch(owner, body, subresource="status")

    async def _convert_outcomes(self, node: Node) -> None:
        """For a node that the latest cycle has dealt with already."""
        for name, old in _outcomes(node).items():
            owner = self.context.refreshes.get(name)
            cycle = owner.status.cycle if owner else None
            if not (owner and cycle and cycle.id == old.cycle and old.result in _REASONS):
                continue
            if old.claim not in self.converted:
                spec = _spec(
                    node.name, owner, owner.spec.action, self._origin(owner, name, old.cycle, node)
                )
                status = self._status_of(node, _Claim(), self.context.clock())
                status = self._ended(status, Step.FINISHED, node, old, owner.spec.action)
                await self._store(await self._create(spec, (node.uid, old.claim)), status)
                self.converted.add(old.claim)

    async def _convert_runs(self, name: str) -> None:
        """For the loop guard, which also remembers earlier cycles and deleted Nodes."""
        node, now = self.context.nodes.get(name), self.context.clock()
        called_off = (
            {
                it.claim
                for it in _outcomes(node).values()
                if it.result not in {"success", "abandoned"}
            }
            if node
            else set()
        )
        guarded = [it for it in self.context.refreshes if it.spec.when]
        for claim in {it.claim for it in self.runs[name].values()} - self.converted - called_off:
            if not (guarded and (runs := self._runs_of(name, claim))):
                continue
            owner = next(
                (it for it in guarded if str(runs[0].action) in map(str, it.spec.actions)),
                guarded[0],
            )
            at = min(runs[-1].start_time, now)
            outcome = Outcome(
                Result.SKIPPED,
                Reason.INTERRUPTED,
                "an earlier release ran this, and kept no result",
                at,
            )
            status = Status(node_uid=_NO_NODE, runs=tuple(runs), outcome=outcome, release_time=at)
            spec = _spec(name, owner, runs[0].action, self._origin(owner, owner.name, "", node))
            await self._store(
                await self._create(spec, (name, claim)), status.entering(Step.FINISHED, at)
            )

    async def _remove_outcomes(self, node: Node) -> None:
        if latest := self.context.nodes.get(node.name):
            await write_node(
                self.context.nodes, latest, NodeChange(annotations={_OUTCOMES_ANNOTATION: None})
            )

    def _status_of(self, node: Node | None, claim: _Claim, since: datetime) -> Status:
        return Status(
            node_uid=claim.uid or (node.uid if node else _NO_NODE),
            zone=claim.zone or None,
            control_plane=bool(node and node.is_control_plane),
            pools=tuple(it.name for it in self.context.view().refreshes_of(node)) if node else (),
            workloads=(*claim.workloads, *claim.controllers),
            cordon_time=since,
        )

    def _ended(
        self, status: Status, step: Step, node: Node, old: _Outcome, action: ActionRules
    ) -> Status:
        reason, at = _REASONS.get(old.result, Reason.INTERRUPTED), self.context.clock()
        result = Result.SKIPPED
        if reason is Reason.VERIFIED:
            result, at = (
                Result.SUCCEEDED,
                parse_time(node.annotations.get(LAST_REFRESHED_ANNOTATION)) or at,
            )
        elif "after the action failed" in old.detail:
            result, reason = Result.FAILED, Reason.ACTION_FAILED
        runs = self._runs_of(node.name, old.claim) if old.result in {"success", "abandoned"} else []
        runs = runs or ([Run(action, at)] if result is not Result.SKIPPED else [])
        outcome = Outcome(result, reason, old.detail or "done before the upgrade", at)
        return status.entering(
            step, at, outcome=outcome, runs=tuple(runs), release_time=at, cordon_time=at
        )

    def _lost(
        self, status: Status, action: ActionRules, node: Node | None, claim: _Claim
    ) -> Status:
        """An action had begun, and its Node is gone or has lost its mark."""
        at = parse_time(claim.ended) or self.context.clock()
        status = replace(status, runs=(Run(action, at),))
        if not node and action.type == "Delete":
            outcome = Outcome(Result.SUCCEEDED, Reason.VERIFIED, "deleted", at)
            return status.entering(Step.RECOVERING, at, outcome=outcome, release_time=at)
        reason, what = (
            (Reason.ACTION_FAILED, "lost its mark") if node else (Reason.NODE_GONE, "was deleted")
        )
        outcome = Outcome(Result.FAILED, reason, f"its Node {what} during its action", at)
        return status.entering(Step.FAILED, at, outcome=outcome)

    def _runs_of(self, node: str, claim: str, but: str = "") -> list[Run]:
        def runs() -> Iterator[Run]:
            for name, old in self.runs.get(node, {}).items():
                kind, _, template = name.partition(" ")
                if old.claim == claim and name != but and (at := parse_time(old.at)):
                    with suppress(msgspec.ValidationError):
                        yield Run(
                            msgspec.convert({"type": kind, "template": template}, ActionRules), at
                        )

        return sorted(runs(), key=lambda it: it.start_time)

    def _origin(
        self,
        owner: Refresh | None,
        name: str,
        cycle: str,
        node: Node | None,
        *,
        exhausted: bool = False,
    ) -> Origin:
        if not owner:
            return Origin(name, _NO_NODE, cycle)
        when, cause = owner.spec.when, schedule.CAUSE
        if when:
            subject = (
                Subject(when, owner.spec.actions, node, self.context.clock()) if node else None
            )
            cause = next(
                (it for it, needs in TRIGGERS.items() if subject and any(needs(subject))), "when"
            )
        return Origin(
            name,
            owner.uid,
            cycle,
            cause,
            owner.generation,
            owner.refresh_now,
            when,
            exhausted=exhausted,
        )

    async def _create(self, spec: Spec, key: object) -> Maintenance:
        client, manifest = self.context.client, manifest_of(spec, key)
        try:
            it = await client.create(MAINTENANCES, manifest)
        except ConflictError:
            it = await client.get(MAINTENANCES, manifest["metadata"]["name"])
        if spec.refresh and not it.spec.refresh:
            await client.patch(MAINTENANCES, it.name, {"metadata": {"finalizers": None}})
            await client.delete(MAINTENANCES, it.name, uid=it.uid)
            raise OutdatedCrdError(MAINTENANCES.kind, "spec.refresh")
        self.context.maintenances.absorb(it)
        return it

    async def _store(self, it: Maintenance, status: Status) -> None:
        if it.status.since:  # An earlier run has converted it, and it may have moved on since.
            return
        view = self.context.view()
        status = replace(status.with_possible_times(view.now), conditions=it.status.conditions)
        await write_maintenance_status(
            self.context.maintenances, it, reported(Facts(it.with_status(status), view))
        )
        log.info("converted an earlier release's work", maintenance=it.name, step=status.step.value)


def _outcomes(node: Node) -> Mapping[str, _Outcome]:
    return _decode(node.annotations.get(_OUTCOMES_ANNOTATION), dict[str, _Outcome]) or {}


def _action(owner: Refresh | None, old: _Progress, asked: ActionRules | None) -> ActionRules:
    """The old mark has only the action's type, so the rest comes from whoever asked for it."""
    actions = owner.spec.actions if owner else ()
    action = asked or (actions[old.rung] if 0 <= old.rung < len(actions) else None)
    if not action or action.type != old.action:
        action = ActionRules(old.action, template="unknown" if old.action == "Job" else "")
    if old.step != "Acting" or old.curing or not old.deadline:
        return action
    seconds = min(max((old.deadline - old.since) // timedelta(seconds=1), 1), 999_999_999)
    return replace(action, timeout_seconds=seconds, expect_reboot=old.boot_id is not None)


def _spec(
    node: str, owner: Refresh | None, action: ActionRules, origin: Origin | None, need: str = ""
) -> Spec:
    spec = Spec(node, reason=need[:256], action=action, refresh=origin)
    return replace(spec, drain=owner.spec.drain, silence=owner.spec.silence) if owner else spec
