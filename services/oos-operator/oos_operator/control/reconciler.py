"""Gathers a node's situation, has it decided, and carries out the verdict."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from nodekeeper_common import log
from nodekeeper_common.api.client import Client
from nodekeeper_common.clock import Clock, earliest, format_time
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.on_call import pause
from nodekeeper_common.on_call.pause import Pause, pause_among
from nodekeeper_common.runtime.events import Events
from nodekeeper_common.runtime.informer import Informer
from oos_operator import announcements
from oos_operator.control.lease_reader import LeaseReader
from oos_operator.control.maintenance_watch import MaintenanceWatch
from oos_operator.control.workload_reader import read_workloads
from oos_operator.control.writer import Writer
from oos_operator.fencing.fencer import Fencer
from oos_operator.policy.decision import decide
from oos_operator.policy.dry_run import DryRun, unless_dry_run, unless_paused
from oos_operator.policy.limits import Limits
from oos_operator.policy.outages import Outages
from oos_operator.policy.recovery import LEASE_INTERVAL
from oos_operator.policy.situation import Situation
from oos_operator.policy.transitions import Transitions
from oos_operator.policy.verdicts import (
    AddTaint,
    Fence,
    Guard,
    Leave,
    PowerOn,
    ReadLease,
    ReadWorkloads,
    Verdict,
    Wait,
    Withhold,
)
from oos_operator.policy.withheld import Withheld
from oos_operator.resources import out_of_service
from oos_operator.resources.heartbeats import Heartbeat
from oos_operator.resources.workloads import Workloads
from oos_operator.settings import Settings


@dataclass(kw_only=True)
class Reconciler:
    client: Client
    nodes: Informer[Node]
    pauses: Informer[Pause]
    maintenances: MaintenanceWatch
    leases: LeaseReader
    transitions: Transitions
    outages: Outages
    limits: Limits
    withheld: Withheld
    fencer: Fencer
    writer: Writer
    events: Events
    clock: Clock
    settings: Settings
    _heartbeats: dict[str, Heartbeat] = field(default_factory=dict)
    """The last Lease that was read for each node that is down or out of service."""

    async def reconcile(self, name: str) -> datetime | None:
        await self.writer.keep_mark(name)
        node, verdict = self._decide(name)
        if node and self._may_taint(node, verdict):
            # The pause is read afresh, because its watch may have stalled without an error.
            await self.pauses.refresh(pause.NAME, self.settings.pod_namespace)
            node, verdict = self._decide(name)
        if node and self._may_taint(node, verdict) and self.settings.fences:
            # A fence request, unlike a write, can't fail on a stale resourceVersion. So the Node
            # is read afresh too.
            if (fresh := await self.nodes.refresh(name)) is None:
                return None
            if int(fresh.resource_version) < int(node.resource_version):
                # etcd was restored, and the cache has yet to notice.
                return self.clock() + LEASE_INTERVAL
            node, verdict = self._decide(name)
        # Anything may change during a read, so everything is gathered again after each.
        heartbeat = workloads = None
        if node and isinstance(verdict, ReadLease):
            node, verdict = self._decide(name, heartbeat := await self._read_lease(node))
        if node and isinstance(verdict, ReadWorkloads):
            workloads = await read_workloads(self.client, node)
            node, verdict = self._decide(name, heartbeat, workloads)
        if node and self._begins_to_switch(node, verdict):
            # A lagging watch may hide a new hold, and the API server's cache may still show the
            # pods of a node that has been drained.
            await self.maintenances.refresh()
            if workloads or self.maintenances.open_for(name):
                workloads = await read_workloads(self.client, node, cached=False)
            node, verdict = self._decide(name, heartbeat, workloads)
        # There is no await from here to the write or the fence request, so no other worker can
        # take the same slot of a limit.
        effect = unless_dry_run(verdict, self.settings)
        self._track(name, node, effect, heartbeat)
        wake = await self._carry_out(node, effect) if node else None
        if isinstance(effect, Withhold) and self.maintenances.cache.problem:
            # No handler is called when that watch recovers by finding that the CRD is absent.
            wake = earliest(wake, self.clock() + LEASE_INTERVAL)
        return earliest(wake, self.writer.unconfirmed_until(name))

    async def _read_lease(self, node: Node) -> Heartbeat | None:
        heartbeat = await self.leases.read(node)
        if heartbeat:
            heartbeat = heartbeat.following(self._heartbeats.get(node.name))
            if not out_of_service.is_out_of_service(node):
                # Renewals from before the taint don't count towards the recovery.
                heartbeat = replace(heartbeat, renewed_for=timedelta())
            self._heartbeats[node.name] = heartbeat
        return heartbeat

    def _decide(
        self, name: str, heartbeat: Heartbeat | None = None, workloads: Workloads | None = None
    ) -> tuple[Node | None, Verdict]:
        now = self.clock()
        self.writer.settle(name, now)
        node = self.nodes.get(name)
        if node is None:
            return None, Leave("it is gone")
        recoveries = filter(None, (self.nodes.recovered_at, self.leases.recovered_at))
        sources = (self.nodes, self.leases, self.pauses, self.maintenances.cache)
        situation = Situation(
            transition=self.transitions.of(node, now),
            disconnected=any(source.problem for source in sources),
            reconnected_at=max(recoveries, default=None),
            heartbeat=heartbeat,
            outages=self.outages.around(node),
            other_control_plane=self.limits.other_control_plane(node, self.writer.presumed()),
            rate_limit_slots=self.limits.rate_limit_slots(node, now, self.writer.presumed()),
            workloads=workloads,
            maintenances=self.maintenances.open_for(name),
            maintenance_closed=self.maintenances.closed_at(name),
            has_bmc=self.fencer.bmcs.get(name) is not None,
            fenced=self.fencer.confirms(node, now),
            powering_on=self.fencer.is_powering_on(node),
        )
        verdict = decide(node, situation, now, self.settings)
        return node, unless_paused(verdict, pause_among(self.pauses, now))

    def _may_taint(self, node: Node, verdict: Verdict) -> bool:
        due = isinstance(verdict, ReadLease | ReadWorkloads | Fence | AddTaint)
        return due and not out_of_service.our_taint(node)

    def _begins_to_switch(self, node: Node, verdict: Verdict) -> bool:
        if isinstance(verdict, PowerOn):
            return not self.fencer.is_powering_on(node)
        return isinstance(verdict, Fence) and not out_of_service.is_being_fenced(node)

    def _track(
        self, name: str, node: Node | None, verdict: Verdict | DryRun, heartbeat: Heartbeat | None
    ) -> None:
        guard = verdict.reason if isinstance(verdict, Withhold) else None
        self.withheld.note(name, Guard.FENCING if isinstance(verdict, Fence) else guard)
        if isinstance(verdict, AddTaint | Withhold) and guard is not Guard.LIVE_LEASE:
            self.fencer.halt(name)
        elif not isinstance(verdict, Fence | PowerOn):
            self.fencer.forget(name)
        running = node and (node.ready or (heartbeat and heartbeat.live))
        if running or not (node and out_of_service.is_out_of_service(node)):
            self.fencer.end_power_on(name, node if running else None)
        if not node or (node.ready and not out_of_service.is_marked(node)):
            self._heartbeats.pop(name, None)

    async def _carry_out(self, node: Node, verdict: Verdict | DryRun) -> datetime | None:
        match verdict:
            case Leave():
                pass
            case ReadLease() | ReadWorkloads():
                return self.clock()
            case Wait(reason, until):
                # A tainted node is looked at every few seconds, and its Event has said why.
                quiet = out_of_service.is_marked(node) and not node.ready
                say = log.debug if quiet else log.info
                say("waiting", node=node.name, reason=reason, until=until and format_time(until))
                return until
            case Withhold():
                announcements.withheld(self.events, node, verdict)
                return verdict.until
            case DryRun(intended):
                announcements.dry_run(self.events, node, intended)
            case Fence() if out_of_service.is_being_fenced(node):
                self.fencer.power_off(node)
            case PowerOn() if self.fencer.is_powering_on(node):
                self.fencer.power_on(node)
            case PowerOn():
                # A fence and a power-on are stored before they are sent, so that the next leader
                # knows of them. The write wakes the node, and one of the cases above sends it.
                self.fencer.begin_power_on(node, now := self.clock())
                await self.writer.write(node, verdict, now)
            case _:
                await self.writer.write(node, verdict, self.clock())
        return None
