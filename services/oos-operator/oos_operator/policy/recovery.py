"""When a node that is out of service is switched on again, and when it is released."""

from datetime import datetime, timedelta

from nodekeeper_common.clock import earliest, format_duration, format_time
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing
from oos_operator.policy.situation import Situation
from oos_operator.policy.verdicts import (
    NotePowerOn,
    PowerOn,
    ReadLease,
    ReadWorkloads,
    RemoveTaint,
    Verdict,
    Wait,
)
from oos_operator.resources import out_of_service
from oos_operator.resources.out_of_service import Grounds
from oos_operator.settings import Settings

# Leaves two seconds for the read, so that two are never more than ten apart.
LEASE_INTERVAL = timedelta(seconds=8)
_BETWEEN_POWER_ONS = timedelta(days=1)


def decide_recovery(node: Node, situation: Situation, now: datetime, settings: Settings) -> Verdict:
    # First, so that a note which admission refuses can't strand the taint.
    verdict = _decide_release(node, situation, now, settings)
    if isinstance(verdict, Wait) and situation.powered_on:
        return NotePowerOn("its pods and volumes have left")
    if isinstance(verdict, Wait) and _may_power_on(node, situation, settings):
        return _decide_power_on(node, situation, verdict, now)
    return verdict


def _may_power_on(node: Node, situation: Situation, settings: Settings) -> bool:
    fenced = node.annotations[out_of_service.ANNOTATION] == Grounds.FENCED and situation.has_bmc
    running = node.ready or (situation.heartbeat and situation.heartbeat.live)
    ours = settings.selects(node) and not out_of_service.is_excluded(node)
    return settings.fence_power_on and fenced and ours and not running


def _decide_power_on(node: Node, situation: Situation, wait: Wait, now: datetime) -> Verdict:
    last, tainted = out_of_service.powered_on_at(node), out_of_service.tainted_at(node)
    if last and last < now + _BETWEEN_POWER_ONS:  # A date far ahead is nobody's power-on.
        if tainted and last >= tainted:
            # Once for each failure: if it is off again, someone may be working on it.
            return wait
        if now < (due := last + _BETWEEN_POWER_ONS):
            reason = f"it stays off until {format_time(due)}, a day after it was last switched on"
            return Wait(reason, earliest(wait.until, due))
    soon = earliest(wait.until, now + LEASE_INTERVAL)
    if situation.disconnected:
        return Wait(wait.reason, soon)
    if situation.workloads is None:
        return ReadWorkloads()
    if left := situation.workloads.pods or situation.workloads.volumes:
        kind = "pods" if situation.workloads.pods else "volume attachments"
        return Wait(f"it stays off until these {kind} are gone: {listing(left)}", soon)
    return PowerOn("its pods and volumes have left")


def _decide_release(node: Node, situation: Situation, now: datetime, settings: Settings) -> Verdict:
    threshold = format_duration(settings.recovery_threshold)
    recovered = situation.transition.since + settings.recovery_threshold if node.ready else None
    if recovered and now >= recovered:
        return RemoveTaint(f"it has been Ready for {threshold}")
    reason = f"it has been Ready for less than {threshold}" if node.ready else "it is not Ready"
    if not settings.require_stale_lease:
        return Wait(reason, recovered)

    # The taint can keep the network plug-in off a node, which then never turns Ready.
    heartbeat, interval = situation.heartbeat, LEASE_INTERVAL
    if heartbeat is None and not situation.disconnected:
        return ReadLease()
    if heartbeat and heartbeat.live:
        if heartbeat.renewed_for >= settings.recovery_threshold:
            return RemoveTaint(f"its kubelet has renewed its Lease for {threshold}")
        interval = min(interval, heartbeat.term / 2)
        if not node.ready:
            reason = f"its kubelet has renewed its Lease for less than {threshold}"
    next_read = (heartbeat.read_at if heartbeat else now) + interval
    return Wait(reason, min(next_read, recovered or next_read))
