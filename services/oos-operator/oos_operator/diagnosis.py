"""What `nodekeeper explain`, `status` and `doctor` say about oos-operator. Read-only."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from nodekeeper_common import resources
from nodekeeper_common.clock import format_duration, format_time, parse_time
from nodekeeper_common.diagnosis import Cluster, Explanation, Finding
from nodekeeper_common.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes import Node
from nodekeeper_common.records import Wire
from oos_operator import heartbeats, marks, outage_record
from oos_operator.decision import Situation, decide
from oos_operator.heartbeats import LEASES, Heartbeat
from oos_operator.limits import Limits
from oos_operator.outage_record import OUTAGE_RECORDS, OutageRecord
from oos_operator.outages import Outages, place_of, zones_of
from oos_operator.settings import Settings
from oos_operator.verdicts import (
    AddTaint,
    Adopt,
    ClearMark,
    Fence,
    Hold,
    Leave,
    ReadLease,
    RemoveTaint,
    Verdict,
    Wait,
    Withhold,
)

# Beyond this many, one list of all Leases is quicker than a read of each.
_MOST_READS = 25
_BY_HAND = "once you know that the machine is off: kubectl taint node {node} {taint}"
_WAYS_OUT = {
    Hold.STALE_VIEW: "restore the operator's access to the API server; its /readyz says what fails",
    Hold.LIVE_LEASE: "the machine is running: repair it, drain it, or power it off",
    Hold.CONTROL_PLANE: f"bring the other node back or delete it; or, {_BY_HAND}",
    Hold.MASS_OUTAGE: f"look at the network first; or, {_BY_HAND}",
    Hold.COOLDOWN: f"wait; or, {_BY_HAND}",
    Hold.FENCING: f"see that the fence endpoint answers 200; or, {_BY_HAND}",
    Hold.PACE: f"wait, or set up fencing; or, {_BY_HAND}",
}


class _Subject(Wire):
    uid: str = ""


class _Event(Wire):
    involved_object: _Subject
    type: str = ""
    message: str = ""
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
            if taint.key in {OUT_OF_SERVICE_TAINT, marks.CLOUD_SHUTDOWN_TAINT}:
                yield f"it has the taint {taint}"
        if marks.is_marked(node):
            yield f"it is annotated {marks.ANNOTATION}={node.annotations[marks.ANNOTATION]}"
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
    return not node.ready or marks.is_marked(node) or node.has_taint(OUT_OF_SERVICE_TAINT)


async def _survey(cluster: Cluster, settings: Settings) -> _Survey:
    outages, limits = Outages(settings), Limits(settings)
    for node in cluster.nodes:
        outages.count(None, node)
        limits.count(None, node)
    record = await _record(cluster, settings)
    outages.catch_up(list(cluster.nodes), record.outages if record else (), cluster.now)
    return _Survey(cluster, settings, outages, limits, {})


async def _record(cluster: Cluster, settings: Settings) -> OutageRecord | None:
    namespace = settings.pod_namespace
    return await cluster.client.find(OUTAGE_RECORDS, outage_record.NAME, namespace=namespace)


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
        for hold in (Hold.STALE_VIEW, Hold.FENCING):
            if event.message.startswith(lead_in := hold.message("")):
                return Withhold(hold, event.message.removeprefix(lead_in))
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
            way_out = f"bring it back; or, {_BY_HAND}"
            return say(
                state="not-ready",
                will=f"{will}, if no guard objects",
                at=until,
                held_by=reason,
                way_out=_advice(way_out, node),
            )
        case Withhold(hold, reason, until):
            return say(
                state="withheld",
                will=f"{will} once nothing holds it back",
                at=None if hold is Hold.LIVE_LEASE else until,
                held_by=f"{hold}: {reason}",
                way_out=_advice(_WAYS_OUT[hold], node),
            )
        case Fence(reason):
            return say(
                state="fencing",
                will=f"{will} once the machine is powered off: {reason}",
                held_by=f"{Hold.FENCING}: the fence endpoint has not confirmed that it is off",
                way_out=_advice(_WAYS_OUT[Hold.FENCING], node),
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
                way_out=_advice(f"change its labels; or, {_BY_HAND}", node),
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
    if (record := await _record(cluster, settings)) and record.problem:
        findings.append(
            Finding(
                subject=f"configmap/{record.name}",
                problem=f"it is unreadable ({record.problem}), so a cooldown may be cut short",
                fix=f"kubectl delete configmap -n {record.namespace} {record.name}",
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
        ours, subject = marks.our_taint(node), f"node/{node.name}"
        if ours and (not running or (settings.dry_run and not marks.is_marked(node))):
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
