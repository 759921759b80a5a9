"""Whether a node is to be marked out of service, or released. No I/O and no clock."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from nodekeeper_common.clock import earliest, format_duration
from nodekeeper_common.nodes.action_deadline import action_deadline
from nodekeeper_common.nodes.marks import OUT_OF_SERVICE_TAINT
from nodekeeper_common.nodes.node import Node
from oos_operator.policy.outages import Outage
from oos_operator.policy.spells import Spell
from oos_operator.policy.timers import Timers
from oos_operator.policy.verdicts import (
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
from oos_operator.resources import out_of_service
from oos_operator.resources.heartbeats import Heartbeat
from oos_operator.resources.out_of_service import Grounds
from oos_operator.settings import Settings

# A kubelet's Lease lasts this long, so by then every living one has been heard again.
SETTLING_TIME = timedelta(seconds=40)
# Leaves two seconds for the read, so that two are never more than ten apart.
LEASE_INTERVAL = timedelta(seconds=8)


@dataclass(frozen=True, kw_only=True)
class Situation:
    """All that bears on one node, beyond the Node itself."""

    spell: Spell
    out_of_touch: bool = False
    """The watch on Nodes is down, or the API server does not answer."""
    back_in_touch: datetime | None = None
    heartbeat: Heartbeat | None = None
    """None until the Lease has been read."""
    outages: tuple[Outage, ...] = ()
    """The last mass outage of the cluster, and that of the node's zone."""
    other_control_plane: str | None = None
    """A control-plane node that has our taint, or is about to."""
    pace_slots: tuple[datetime, ...] = ()
    """For each other node that was tainted without proof, when it stops counting."""
    fenced: bool = False


def decide(node: Node, situation: Situation, now: datetime, settings: Settings) -> Verdict:
    if out_of_service.is_out_of_service(node):
        # Ahead of the exclusions, which must not strand a taint of ours.
        return _decide_recovery(node, situation, now, settings)
    verdict = _decide_untainted(node, situation, now, settings)
    # If admission strips the taint, clearing the mark between two tries would end the backoff.
    if out_of_service.is_marked(node) and not isinstance(verdict, ReadLease | Fence | AddTaint):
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
    if (deadline := action_deadline(node)) and now < deadline:
        return Wait("node-refresh's action on it has not reached its deadline", deadline)

    timers = Timers.of(node, situation.spell, situation.heartbeat, settings)
    # Every joining node is not Ready for a while: that is worth neither a read nor a warning.
    if now >= min(timers.ends):
        verdict = _decide_failure(node, situation, timers, now, settings)
    elif timers.need_lease and not situation.out_of_touch:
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
        return Guard.LIVE_LEASE.holds("its kubelet still renews its Lease", alive_until)

    if node.is_control_plane and (other := situation.other_control_plane):
        reason = f"only one control-plane node may be out of service, and that is {other}"
        return Guard.CONTROL_PLANE.holds(reason)

    if reported_off and not alive_until and now >= reported_off.end:
        return AddTaint(Grounds.CLOUD, "the cloud reports it shut down, and its Lease is stale")

    verdict = _decide_without_the_cloud(situation, timers, now, settings)
    if reported_off and alive_until and isinstance(verdict, Wait | Withhold):
        # The cloud's report turns into proof when the Lease runs out.
        return replace(verdict, until=min(verdict.until or alive_until, alive_until))
    return verdict


def _decide_without_the_cloud(
    situation: Situation, timers: Timers, now: datetime, settings: Settings
) -> Verdict:
    if now < timers.failure.end:
        return timers.wait(now)
    if outage := _mass_outage(situation, now, settings):
        return outage
    overdue = f"it has been not Ready for at least {format_duration(timers.failure.length)}"
    if not settings.fence_url:
        return _pace(situation, now, settings) or AddTaint(Grounds.UNFENCED, overdue)
    if not situation.fenced:
        return Fence(overdue)
    return AddTaint(Grounds.FENCED, f"{overdue}, and the fence endpoint confirms that it is off")


def _stale_view(situation: Situation, now: datetime) -> Withhold | None:
    if situation.out_of_touch:
        return Guard.STALE_VIEW.holds("the operator cannot watch Nodes or read their Leases")
    if situation.back_in_touch and now < (settled := situation.back_in_touch + SETTLING_TIME):
        reason = "the API server was out of reach just now, and kubelets need time to be heard"
        return Guard.STALE_VIEW.holds(reason, settled)
    return None


def _mass_outage(situation: Situation, now: datetime, settings: Settings) -> Withhold | None:
    cooling = []
    for outage in situation.outages:
        if outage.ended is None:
            reason = (
                f"a mass outage: more than {settings.max_unhealthy} of the nodes in "
                f"{outage.place} are not Ready"
            )
            return Guard.MASS_OUTAGE.holds(reason)
        if now < outage.ended + settings.cooldown:
            cooling.append((outage.ended + settings.cooldown, outage.place))
    if not cooling:
        return None
    until, place = max(cooling)
    reason = f"nodes get {format_duration(settings.cooldown)} to return after the mass outage in"
    return Guard.COOLDOWN.holds(f"{reason} {place}", until)


def _pace(situation: Situation, now: datetime, settings: Settings) -> Withhold | None:
    limit = settings.max_unfenced
    taken = sorted(slot for slot in situation.pace_slots if slot > now)
    if not limit or len(taken) < limit:
        return None
    window = format_duration(settings.not_ready_threshold)
    reason = f"the limit of {limit} in {window} is reached for nodes not proven to be off"
    return Guard.PACE.holds(reason, taken[-limit])


def _decide_recovery(
    node: Node, situation: Situation, now: datetime, settings: Settings
) -> Verdict:
    threshold = format_duration(settings.recovery_threshold)
    recovered = situation.spell.since + settings.recovery_threshold if node.ready else None
    if recovered and now >= recovered:
        return RemoveTaint(f"it has been Ready for {threshold}")
    reason = f"it has been Ready for less than {threshold}" if node.ready else "it is not Ready"
    if not settings.require_stale_lease:
        return Wait(reason, recovered)

    # The taint can keep the network plug-in off a node, which then never turns Ready.
    heartbeat, interval = situation.heartbeat, LEASE_INTERVAL
    if heartbeat is None and not situation.out_of_touch:
        return ReadLease()
    if heartbeat and heartbeat.live:
        if heartbeat.unbroken_for >= settings.recovery_threshold:
            return RemoveTaint(f"its kubelet has renewed its Lease for {threshold}")
        interval = min(interval, heartbeat.term / 2)
        if not node.ready:
            reason = f"its kubelet has renewed its Lease for less than {threshold}"
    next_read = (heartbeat.read_at if heartbeat else now) + interval
    return Wait(reason, min(next_read, recovered or next_read))
