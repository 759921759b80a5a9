"""The operator's verdicts, from one look at the cluster."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from nodekeeper_common.api import resources
from nodekeeper_common.api.leases import LEASES
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.clock import format_time
from nodekeeper_common.concurrency import read_each
from nodekeeper_common.nodes.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.on_call.pause import read_pause
from nodekeeper_common.runtime.events import blocker_in
from nodekeeper_common.service.diagnosis import Cluster
from nodekeeper_common.text import listing
from oos_operator.control import outage_store
from oos_operator.control.outage_store import STORED_OUTAGES, StoredOutages
from oos_operator.control.workload_reader import read_workloads
from oos_operator.policy.decision import decide
from oos_operator.policy.dry_run import unless_paused
from oos_operator.policy.limits import Limits
from oos_operator.policy.outages import Outages, place_of, zones_of
from oos_operator.policy.situation import Situation
from oos_operator.policy.transitions import Transition, Transitions
from oos_operator.policy.verdicts import (
    AddTaint,
    Fence,
    Guard,
    NothingToFailOver,
    ReadLease,
    ReadWorkloads,
    Verdict,
    Wait,
    Withhold,
)
from oos_operator.resources import bmc_report, heartbeats, out_of_service
from oos_operator.resources.heartbeats import Heartbeat
from oos_operator.resources.maintenances import Maintenance, list_open_maintenances
from oos_operator.resources.workloads import Workloads
from oos_operator.settings import Settings

# Beyond this many, one list of all Leases is quicker than a read of each.
_MOST_READS = 25
# These guards lift by themselves, at the time in the verdict's `until`.
_TEMPORARY = {Guard.COOLDOWN, Guard.RATE_LIMIT, Guard.PAUSED}
_ANNOTATIONS = (
    out_of_service.ANNOTATION,
    out_of_service.BOOT_ANNOTATION,
    out_of_service.FENCING_ANNOTATION,
    out_of_service.POWERED_ON_ANNOTATION,
)


class _Subject(Wire):
    uid: str = ""


class _Event(Wire):
    metadata: Metadata
    involved_object: _Subject
    type: str = ""
    last_timestamp: datetime | None = None


class _Condition(Wire):
    type: str = ""
    reason: str = ""
    message: str = ""


class _Status(Wire):
    conditions: tuple[_Condition, ...] = ()


class _Node(Wire):
    status: _Status = _Status()

    def ready_message(self) -> str:
        ready = next(
            (each for each in self.status.conditions if each.type == "Ready"), _Condition()
        )
        return ": ".join(filter(None, (ready.reason, ready.message)))


# The slim Node leaves out the condition's message, which is long and changes often.
_READY_MESSAGES = resources.NODES.decoded(_Node, _Node.ready_message)


@dataclass
class Snapshot:
    cluster: Cluster
    settings: Settings
    outages: Outages
    limits: Limits
    heartbeats: dict[str, Heartbeat] = field(default_factory=dict)
    workloads: dict[str, Workloads] = field(default_factory=dict)
    maintenances: dict[str, list[Maintenance]] = field(default_factory=dict)
    bmc_problems: dict[str, str] = field(default_factory=dict)
    events: dict[str, _Event] = field(default_factory=dict)
    pause: Blocker | None = None
    ready_message: str | None = None
    """Why the node is not Ready. It is read only when a single node is explained."""

    def since(self, node: Node) -> datetime:
        return Transition.of(node, self.cluster.now).since

    def forecast(self, node: Node) -> tuple[Verdict, datetime]:
        """The verdict that waiting will lead to if nothing else changes, and when."""
        moment = self.cluster.now
        verdict = self.verdict(node)
        while not out_of_service.is_out_of_service(node) and (end := _end_of_wait(verdict)):
            if end <= moment:
                break
            moment, verdict = end, self.verdict(node, end)
        return verdict, moment

    def verdict(self, node: Node, moment: datetime | None = None) -> Verdict:
        now = moment or self.cluster.now
        situation = Situation(
            transition=Transition.of(node, self.cluster.now),
            heartbeat=self.heartbeats.get(node.name),
            outages=self.outages.around(node),
            other_control_plane=self.limits.other_control_plane(node),
            rate_limit_slots=self.limits.rate_limit_slots(node, self.cluster.now),
            workloads=self.workloads.get(node.name),
            maintenances=tuple(self.maintenances.get(node.name, ())),
            # We can't read the file. If it lacks this node, `bmc_problems` says so.
            has_bmc=self.settings.fence_redfish_file is not None,
        )
        ended = self.pause and self.pause.until and self.pause.until <= now
        verdict = decide(node, situation, now, self.settings)
        verdict = unless_paused(verdict, None if ended else self.pause)
        if isinstance(verdict, Fence | AddTaint) and (reported := self._reported(node)):
            return reported
        if isinstance(verdict, Fence) and (problem := self.bmc_problems.get(node.name)):
            return Guard.FENCING.withholds(problem)
        return verdict

    def _reported(self, node: Node) -> Withhold | None:
        """Only the operator's Events show whether its watches work and how its fence is going."""
        event = self.events.get(node.uid)
        if event and event.last_timestamp and event.last_timestamp >= self.since(node):
            blocker = blocker_in(event.metadata.annotations)
            if blocker and blocker.reason in {Guard.STALE_VIEW, Guard.FENCING}:
                return Guard(blocker.reason).withholds(blocker.message)
        return None

    def facts(self, node: Node) -> Iterator[str]:
        yield f"Ready is {node.ready_status or 'missing'} since {format_time(node.status_since)}"
        if self.ready_message:
            yield f"its Ready condition says {self.ready_message}"
        if heartbeat := self.heartbeats.get(node.name):
            renewed = heartbeat.renewed and min(heartbeat.renewed, self.cluster.now)
            when = f"last renewed by {format_time(renewed)}" if renewed else "never renewed"
            yield f"its Lease is {'live' if heartbeat.live else 'stale'}, {when}"
        for taint in node.taints:
            if taint.key in {OUT_OF_SERVICE_TAINT, out_of_service.CLOUD_SHUTDOWN_TAINT}:
                yield f"it has the taint {taint}"
        for key in _ANNOTATIONS:
            if key in node.annotations:
                yield f"it is annotated {key}={node.annotations[key]}"
        for maintenance in self.maintenances.get(node.name, ()):
            yield f"the NodeMaintenance {maintenance.name} is open"
        if pods := self.workloads.get(node.name, Workloads()).applications:
            yield f"it has the pods {listing(pod.key for pod in pods)}"
        if problem := self.bmc_problems.get(node.name):
            yield f"it could not be fenced: {problem}"
        for zone in zones_of(node):
            down, total = self.outages.not_ready[zone], self.outages.total[zone]
            yield f"{down} of {total} nodes in {place_of(zone)} are not Ready"


def _end_of_wait(verdict: Verdict) -> datetime | None:
    if isinstance(verdict, Withhold):
        return verdict.until if verdict.reason in _TEMPORARY else None
    if isinstance(verdict, NothingToFailOver):
        return None
    return verdict.until if isinstance(verdict, Wait) else None


async def take_snapshot(
    cluster: Cluster, settings: Settings, nodes: list[Node], *, in_full: bool
) -> Snapshot:
    """With `in_full`, which is for a single node, also read details that are only shown."""
    snapshot = Snapshot(cluster, settings, Outages(settings, Transitions()), Limits(settings))
    for node in cluster.nodes:
        snapshot.outages.count(None, node)
        snapshot.limits.count(None, node)
    snapshot.pause = await read_pause(cluster.client, settings.pod_namespace, cluster.now)
    stored = await stored_outages(cluster, settings)
    snapshot.outages.catch_up(list(cluster.nodes), stored.outages if stored else (), cluster.now)
    for maintenance in await list_open_maintenances(cluster.client):
        snapshot.maintenances.setdefault(maintenance.node, []).append(maintenance)

    def needing(read: Verdict) -> dict[str, Node]:
        return {node.name: node for node in nodes if snapshot.forecast(node)[0] == read}

    unread = [node.name for node in nodes] if in_full else list(needing(ReadLease()))
    snapshot.heartbeats = await _heartbeats(cluster, unread)
    due = needing(ReadWorkloads())
    snapshot.workloads = await read_each(
        due, lambda name: read_workloads(cluster.client, due[name])
    )
    if problems := await bmc_problems(cluster, settings):
        snapshot.bmc_problems = problems.nodes
    only = nodes[0].name if in_full else None
    if any(isinstance(snapshot.verdict(node), Fence | AddTaint) for node in nodes):
        snapshot.events = await _last_events(cluster, only)
    if only and not nodes[0].ready:
        snapshot.ready_message = await cluster.client.find(_READY_MESSAGES, only)
    return snapshot


async def stored_outages(cluster: Cluster, settings: Settings) -> StoredOutages | None:
    namespace = settings.pod_namespace
    return await cluster.client.find(STORED_OUTAGES, outage_store.NAME, namespace=namespace)


async def bmc_problems(cluster: Cluster, settings: Settings) -> bmc_report.Problems | None:
    """None if there are BMCs, and the operator has not reported on them."""
    if not settings.fence_redfish_file:
        return bmc_report.Problems()
    reports, namespace = bmc_report.BMC_REPORTS, settings.pod_namespace
    report = await cluster.client.find(reports, bmc_report.NAME, namespace=namespace)
    return report.problems if report else None


async def _heartbeats(cluster: Cluster, names: list[str]) -> dict[str, Heartbeat]:
    client, namespace = cluster.client, heartbeats.NAMESPACE
    if len(names) > _MOST_READS:
        leases = await client.list(LEASES, namespace=namespace)
    else:
        found = await asyncio.gather(*(client.find(LEASES, n, namespace=namespace) for n in names))
        leases = list(filter(None, found))
    by_name = {lease.metadata.name: lease for lease in leases}
    lead = client.clock_lead()
    return {name: Heartbeat.of(by_name.get(name), cluster.now, lead) for name in names}


async def _last_events(cluster: Cluster, only: str | None) -> dict[str, _Event]:
    fields = "source=oos-operator,reason!=BmcCheckFailed"
    fields += f",involvedObject.name={only}" if only else ""
    dated = resources.EVENTS.decoded(_Event, lambda event: event if event.last_timestamp else None)
    events = await cluster.client.list(dated, namespace="default", fields=fields)
    # Timestamps have whole seconds. Of two Events in one second, the Warning counts as the last.
    events.sort(key=lambda event: (event.last_timestamp, event.type == "Warning"))
    return {event.involved_object.uid: event for event in events}
