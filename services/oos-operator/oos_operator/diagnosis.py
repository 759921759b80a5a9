"""What `nodekeeper explain`, `status` and `doctor` say about oos-operator. Read-only."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.api.permissions import Permission
from nodekeeper_common.clock import format_duration, format_time, parse_time
from nodekeeper_common.nodes.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.events import hold_in
from nodekeeper_common.service.diagnosis import Cluster, Diagnosis, Explanation, Finding
from oos_operator.control import outage_store
from oos_operator.control.outage_store import STORED_OUTAGES, StoredOutages
from oos_operator.policy.decision import Situation, decide
from oos_operator.policy.limits import Limits
from oos_operator.policy.outages import Outages, place_of, zones_of
from oos_operator.policy.verdicts import (
    BY_HAND,
    AddTaint,
    Adopt,
    ClearMark,
    Fence,
    Guard,
    Leave,
    ReadLease,
    RemoveTaint,
    Verdict,
    Wait,
    Withhold,
)
from oos_operator.resources import heartbeats, out_of_service
from oos_operator.resources.heartbeats import LEASES, Heartbeat
from oos_operator.settings import Settings

# Beyond this many, one list of all Leases is quicker than a read of each.
_MOST_READS = 25


class _Subject(Wire):
    uid: str = ""


class _Event(Wire):
    metadata: Metadata
    involved_object: _Subject
    type: str = ""
    last_timestamp: datetime | None = None


@dataclass
class _Survey:
    cluster: Cluster
    settings: Settings
    outages: Outages
    limits: Limits
    heartbeats: dict[str, Heartbeat]

    def verdict(self, node: Node) -> Verdict:
        situation = Situation(
            heartbeat=self.heartbeats.get(node.name),
            outages=self.outages.around(node),
            other_control_plane=self.limits.other_control_plane(node),
            pace_slots=self.limits.pace_slots(node, self.cluster.now),
        )
        return decide(node, situation, self.cluster.now, self.settings)

    def facts(self, node: Node) -> Iterator[str]:
        yield f"Ready is {node.ready_status or 'missing'} since {format_time(node.status_since)}"
        if heartbeat := self.heartbeats.get(node.name):
            renewed = heartbeat.renewed
            when = f"last renewed {format_time(renewed)}" if renewed else "never renewed"
            yield f"its Lease is {'live' if heartbeat.live else 'stale'}, {when}"
        for taint in node.taints:
            if taint.key in {OUT_OF_SERVICE_TAINT, out_of_service.CLOUD_SHUTDOWN_TAINT}:
                yield f"it has the taint {taint}"
        if out_of_service.is_marked(node):
            key = out_of_service.ANNOTATION
            yield f"it is annotated {key}={node.annotations[key]}"
        for zone in zones_of(node):
            down, total = self.outages.not_ready[zone], self.outages.total[zone]
            yield f"{down} of {total} nodes in {place_of(zone)} are not Ready"


async def explain(
    cluster: Cluster, settings: Settings, only: str | None = None
) -> list[Explanation]:
    nodes = [node for node in cluster.nodes if (node.name == only if only else _is_notable(node))]
    if not nodes:
        return []
    survey = await _survey(cluster, settings)
    unread = [node.name for node in nodes if only or survey.verdict(node) == ReadLease()]
    survey.heartbeats = await _heartbeats(cluster, unread)
    verdicts = [(node, survey.verdict(node)) for node in nodes]
    due = any(isinstance(verdict, Fence | AddTaint) for _, verdict in verdicts)
    events = await _last_events(cluster, only) if due else {}
    explanations = (
        _explanation(node, _as_reported(node, verdict, events.get(node.uid)), survey)
        for node, verdict in verdicts
    )
    return [each for each in explanations if only or each.state != "ok"]


def _is_notable(node: Node) -> bool:
    return not node.ready or out_of_service.is_marked(node) or node.has_taint(OUT_OF_SERVICE_TAINT)


async def _survey(cluster: Cluster, settings: Settings) -> _Survey:
    outages, limits = Outages(settings), Limits(settings)
    for node in cluster.nodes:
        outages.count(None, node)
        limits.count(None, node)
    stored = await _stored_outages(cluster, settings)
    outages.catch_up(list(cluster.nodes), stored.outages if stored else (), cluster.now)
    return _Survey(cluster, settings, outages, limits, {})


async def _stored_outages(cluster: Cluster, settings: Settings) -> StoredOutages | None:
    namespace = settings.pod_namespace
    return await cluster.client.find(STORED_OUTAGES, outage_store.NAME, namespace=namespace)


async def _heartbeats(cluster: Cluster, names: list[str]) -> dict[str, Heartbeat]:
    client, namespace = cluster.client, heartbeats.NAMESPACE
    if len(names) > _MOST_READS:
        leases = await client.list(LEASES, namespace=namespace)
    else:
        found = await asyncio.gather(*(client.find(LEASES, n, namespace=namespace) for n in names))
        leases = list(filter(None, found))
    by_name = {lease.metadata.name: lease for lease in leases}
    return {name: Heartbeat.of(by_name.get(name), cluster.now) for name in names}


async def _last_events(cluster: Cluster, only: str | None) -> dict[str, _Event]:
    fields = "source=oos-operator" + (f",involvedObject.name={only}" if only else "")
    dated = resources.EVENTS.decoded(_Event, lambda event: event if event.last_timestamp else None)
    events = await cluster.client.list(dated, namespace="default", fields=fields)
    # Within one second, a Warning is the one to hear.
    events.sort(key=lambda event: (event.last_timestamp, event.type == "Warning"))
    return {event.involved_object.uid: event for event in events}


def _as_reported(node: Node, verdict: Verdict, event: _Event | None) -> Verdict:
    """Only the operator knows about its own view and the fence endpoint. Its Events tell."""
    if not isinstance(verdict, Fence | AddTaint):
        return verdict
    if event and event.last_timestamp and event.last_timestamp >= node.status_since:
        hold = hold_in(event.metadata.annotations)
        if hold and hold.reason in {Guard.STALE_VIEW, Guard.FENCING}:
            return Guard(hold.reason).holds(hold.message)
    return verdict


def _explanation(node: Node, verdict: Verdict, survey: _Survey) -> Explanation:
    say = partial(Explanation, node=node.name, sees=tuple(survey.facts(node)))
    if node.has_taint(OUT_OF_SERVICE_TAINT):
        return _explain_tainted(node, verdict, survey.settings, say)
    say = partial(say, since=node.status_since)
    will = "add the out-of-service taint"
    if survey.settings.dry_run:
        will = f"say, as a dry run, that it would {will}"
    match verdict:
        case Wait(reason, until):
            way_out = f"bring it back; or, {BY_HAND}"
            return say(
                state="not-ready",
                will=f"{will}, if no guard objects",
                at=until,
                held_by=reason,
                way_out=_advice(way_out, node),
            )
        case Withhold(guard, message, way_out, until):
            return say(
                state="withheld",
                will=f"{will} once nothing holds it back",
                at=None if guard is Guard.LIVE_LEASE else until,
                held_by=f"{guard}: {message}",
                way_out=_advice(way_out, node),
            )
        case Fence(reason):
            hold = Guard.FENCING.holds("the fence endpoint has not confirmed that it is off")
            return say(
                state="fencing",
                will=f"{will} once the machine is powered off: {reason}",
                held_by=f"{hold.reason}: {hold.message}",
                way_out=_advice(hold.way_out, node),
            )
        case AddTaint(_, reason):
            return say(state="due", will=f"{will} now: {reason}")
        case ClearMark(reason):
            return say(state="stale-mark", will=f"clear the annotation: {reason}")
        case Leave(reason) if not node.ready:
            return say(
                state="excluded",
                will="do nothing",
                held_by=reason,
                way_out=_advice(f"change its labels; or, {BY_HAND}", node),
            )
    return say(state="ok", since=None, will="do nothing while it is Ready")


def _explain_tainted(
    node: Node, verdict: Verdict, settings: Settings, say: "partial[Explanation]"
) -> Explanation:
    taint = next(taint for taint in node.taints if taint.key == OUT_OF_SERVICE_TAINT)
    say = partial(say, since=parse_time(taint.time_added))
    will = "remove the out-of-service taint"
    match verdict:
        case RemoveTaint(reason):
            return say(state="recovering", will=f"{will} now: {reason}")
        case Wait(reason) if node.ready:
            return say(
                state="recovering",
                will=will,
                at=node.status_since + settings.recovery_threshold,
                held_by=reason,
                way_out="wait: any break starts the count again",
            )
        case Wait(reason) | Adopt(reason):
            back = format_duration(settings.recovery_threshold)
            return say(
                state="out-of-service",
                will=f"{will} once the node has been back for {back}",
                held_by=reason if isinstance(verdict, Wait) else "it is not Ready",
                way_out="reboot the machine, so that no old pod survives, or delete the Node",
            )
    return say(
        state="foreign-taint",
        will="leave the taint alone",
        held_by=f"{taint} was not added by oos-operator",
        way_out=f"once the machine is back: {_untaint(node)}",
    )


def _advice(text: str, node: Node) -> str:
    return text.format(node=node.name, taint=f"{OUT_OF_SERVICE_TAINT}=shutdown:NoExecute")


def _untaint(node: Node) -> str:
    return f"kubectl taint node {node.name} {OUT_OF_SERVICE_TAINT}-"


async def checkup(cluster: Cluster, settings: Settings, *, running: bool) -> list[Finding]:
    findings = [*_check_settings(settings), *_check_nodes(cluster, settings, running=running)]
    if (stored := await _stored_outages(cluster, settings)) and stored.problem:
        findings.append(
            Finding(
                subject=f"configmap/{stored.name}",
                problem=f"it is unreadable ({stored.problem}), so a cooldown may be cut short",
                fix=f"kubectl delete configmap -n {stored.namespace} {stored.name}",
            )
        )
    return findings


def _check_settings(settings: Settings) -> Iterator[Finding]:
    if settings.fence_url:
        return
    if settings.fence_token_file or settings.fence_ca_file:
        yield Finding(
            subject="oos-operator",
            problem="it has a fence token or CA but no FENCE_URL, so nodes are tainted unfenced",
            fix="set oos-operator.config.fenceUrl",
        )
    if not settings.require_stale_lease:
        yield Finding(
            subject="oos-operator",
            problem="without REQUIRE_STALE_LEASE or fencing, a running machine can be tainted",
            fix="set oos-operator.config.requireStaleLease=true, or set up fencing",
        )


def _check_nodes(cluster: Cluster, settings: Settings, *, running: bool) -> Iterator[Finding]:
    for node in cluster.nodes:
        ours, subject = out_of_service.our_taint(node), f"node/{node.name}"
        if ours and (not running or (settings.dry_run and not out_of_service.is_marked(node))):
            why = "is in a dry run" if running else "is not running"
            yield Finding(
                subject=subject,
                problem=f"it is out of service, and oos-operator {why}, so it will stay so",
                fix=f"let oos-operator work; or, once the machine is back: {_untaint(node)}",
            )
        elif not ours and node.ready and node.has_taint(OUT_OF_SERVICE_TAINT):
            yield Finding(
                subject=subject,
                problem="it is Ready, but has an out-of-service taint that is someone else's",
                fix=f"if it has been repaired: {_untaint(node)}",
            )


def permissions(settings: Settings) -> Iterator[Permission]:
    yield Permission(resources.LEASES, "get", heartbeats.NAMESPACE)
    outages = (settings.pod_namespace, outage_store.NAME)
    yield Permission(resources.CONFIG_MAPS, "list watch create patch", *outages)


DIAGNOSIS = Diagnosis(
    name="oos-operator",
    settings=Settings,
    permissions=permissions,
    checkup=checkup,
    explain=explain,
)
