"""Whether a node is to be marked out of service, or released. No I/O and no clock."""

from dataclasses import replace
from datetime import datetime, timedelta

from nodekeeper_common.clock import earliest, format_duration
from nodekeeper_common.nodes.action_deadline import action_deadline
from nodekeeper_common.nodes.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes.node import Node
from oos_operator.policy.maintenance import EMPTY_INTERVAL, PODS_INTERVAL, protect_maintenance
from oos_operator.policy.recovery import decide_recovery
from oos_operator.policy.situation import Situation
from oos_operator.policy.timers import Timers
from oos_operator.policy.verdicts import (
    AddTaint,
    Adopt,
    ClearMark,
    DropFence,
    Fence,
    Guard,
    Leave,
    NothingToFailOver,
    ReadLease,
    ReadWorkloads,
    Verdict,
    Wait,
    Withhold,
)
from oos_operator.resources import out_of_service
from oos_operator.resources.out_of_service import Grounds
from oos_operator.settings import Settings

# A node's Lease lasts this long, so by then every running kubelet has renewed it.
SETTLING_TIME = timedelta(seconds=40)
UNLISTED = "FENCE_REDFISH_FILE does not list it, and there is no FENCE_URL"


def decide(node: Node, situation: Situation, now: datetime, settings: Settings) -> Verdict:
    if out_of_service.is_out_of_service(node):
        # This comes before the exclusions, so that excluding a node doesn't strand our taint.
        return decide_recovery(node, situation, now, settings)
    verdict = _decide_untainted(node, situation, now, settings)
    alive = node.ready or (isinstance(verdict, Withhold) and verdict.reason is Guard.LIVE_LEASE)
    if alive and out_of_service.is_being_fenced(node):
        return DropFence("its kubelet is back")
    # If an admission webhook strips our taint, the mark is stored alone. Clearing it while the
    # taint is still due would count as a success, and so reset the backoff between attempts.
    due = isinstance(verdict, ReadLease | ReadWorkloads | Fence | AddTaint)
    if out_of_service.is_marked(node) and not due:
        return ClearMark("its taint was removed or replaced by someone else")
    return verdict


def _decide_untainted(
    node: Node, situation: Situation, now: datetime, settings: Settings
) -> Verdict:
    if exclusion := why_excluded(node, settings):
        return Leave(exclusion)
    if out_of_service.our_taint(node):
        return Adopt("it has no mark, and the node is not Ready")
    if node.has_taint(OUT_OF_SERVICE_TAINT):
        return Leave("its out-of-service taint is someone else's")
    if node.ready:
        return Leave("it is Ready")
    if (deadline := action_deadline(node, now)) and now < deadline:
        return Wait("node-refresh's action on it has not reached its deadline", deadline)

    timers = Timers.of(node, situation, settings)
    # Every joining node is not Ready for a while, so no guard is asked before a timer has ended.
    if now >= min(timers.ends):
        verdict = _decide_failure(node, situation, timers, now, settings)
    elif timers.need_lease and not situation.disconnected:
        verdict = ReadLease()
    else:
        verdict = timers.wait(now)
    if isinstance(verdict, Wait | Withhold):
        ahead = [end for end in timers.ends if end > now]
        return replace(verdict, until=earliest(verdict.until, *ahead))
    return verdict


def why_excluded(node: Node, settings: Settings) -> str | None:
    if out_of_service.is_excluded(node):
        return f"it is labelled {out_of_service.EXCLUDE_LABEL}=true"
    if not settings.selects(node):
        return "it is labelled nodekeeper.io/ignore=true, or NODE_SELECTOR leaves it out"
    return None


def _decide_failure(
    node: Node, situation: Situation, timers: Timers, now: datetime, settings: Settings
) -> Verdict:
    if stale := _stale_view(situation, now):
        return stale

    heartbeat, reported_off = situation.heartbeat, timers.shutdown
    if heartbeat is None and (settings.require_stale_lease or reported_off):
        return ReadLease()
    alive_until = heartbeat.expires if heartbeat and heartbeat.live else None
    if alive_until and settings.require_stale_lease:
        return Guard.LIVE_LEASE.withholds("its kubelet still renews its Lease", alive_until)

    if maintenance := protect_maintenance(node, situation, now, settings):
        return _until_the_lease_expires(maintenance, timers, alive_until)

    if node.is_control_plane and (other := situation.other_control_plane):
        reason = f"only one control-plane node may be out of service, and that is {other}"
        return Guard.CONTROL_PLANE.withholds(reason)

    if reported_off and not alive_until and now >= reported_off.end:
        return AddTaint(Grounds.CLOUD, "the cloud reports it shut down, and its Lease is stale")

    verdict = _decide_without_the_cloud(node, situation, timers, now, settings)
    return _until_the_lease_expires(verdict, timers, alive_until)


def _until_the_lease_expires(verdict: Verdict, timers: Timers, expiry: datetime | None) -> Verdict:
    """The cloud's report turns into proof when the Lease expires, so look again then."""
    if timers.shutdown and expiry and isinstance(verdict, Wait | Withhold):
        return replace(verdict, until=earliest(verdict.until, expiry))
    return verdict


def _decide_without_the_cloud(
    node: Node, situation: Situation, timers: Timers, now: datetime, settings: Settings
) -> Verdict:
    if now < timers.failure.end:
        return timers.wait(now)
    if outage := _mass_outage(situation, now, settings):
        return outage
    overdue = f"it has been not Ready for at least {format_duration(timers.failure.length)}"
    if not settings.needs_proof:
        return _rate_limit(situation, now, settings) or AddTaint(Grounds.UNFENCED, overdue)
    if situation.fenced:
        witness = "its BMC" if situation.has_bmc else "the fence endpoint"
        return AddTaint(Grounds.FENCED, f"{overdue}, and {witness} confirms that it is off")
    return _decide_fence(node, situation, overdue, now, settings)


def _decide_fence(
    node: Node, situation: Situation, overdue: str, now: datetime, settings: Settings
) -> Verdict:
    # Someone may have drained a cordoned node to update its firmware, which a power cut would
    # ruin. And without fencing, a person is called only if some pod is waiting for them.
    if node.cordoned or not settings.fences:
        if (workloads := situation.workloads) is None:
            return ReadWorkloads()
        if not (workloads.applications or workloads.has_stranded_volumes):
            state = "cordoned" if node.cordoned else "down"
            reason = f"it is {state}, and has nothing to fail over"
            return NothingToFailOver(reason, now + EMPTY_INTERVAL)
    if situation.has_bmc or settings.fence_url:
        return Fence(overdue)
    if settings.fence_redfish_file:
        return Guard.FENCING.withholds(UNLISTED)
    reason = "it has pods to fail over, and nothing proves that the machine is off"
    return Guard.NO_PROOF.withholds(reason, now + PODS_INTERVAL)


def _stale_view(situation: Situation, now: datetime) -> Withhold | None:
    if situation.disconnected:
        return Guard.STALE_VIEW.withholds("the operator cannot watch Nodes or read their Leases")
    if situation.reconnected_at and now < (settled := situation.reconnected_at + SETTLING_TIME):
        reason = "the API server was out of reach just now, and kubelets need time to be heard"
        return Guard.STALE_VIEW.withholds(reason, settled)
    return None


def _mass_outage(situation: Situation, now: datetime, settings: Settings) -> Withhold | None:
    cooling = []
    for outage in situation.outages:
        if outage.ended is None:
            reason = (
                f"a mass outage: more than {settings.max_unhealthy} of the nodes in "
                f"{outage.place} are not Ready"
            )
            return Guard.MASS_OUTAGE.withholds(reason)
        if now < outage.ended + settings.cooldown:
            cooling.append((outage.ended + settings.cooldown, outage.place))
    if not cooling:
        return None
    until, place = max(cooling)
    reason = f"nodes get {format_duration(settings.cooldown)} to return after the mass outage in"
    return Guard.COOLDOWN.withholds(f"{reason} {place}", until)


def _rate_limit(situation: Situation, now: datetime, settings: Settings) -> Withhold | None:
    limit = settings.max_unfenced
    taken = sorted(slot for slot in situation.rate_limit_slots if slot > now)
    if not limit or len(taken) < limit:
        return None
    window = format_duration(settings.not_ready_threshold)
    reason = f"the limit of {limit} in {window} is reached for nodes not proven to be off"
    return Guard.RATE_LIMIT.withholds(reason, taken[-limit])
