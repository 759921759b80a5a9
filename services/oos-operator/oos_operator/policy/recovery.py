"""When a node that is out of service is switched on again, and when it is released."""

from datetime import datetime, timedelta

from nodekeeper_common.clock import earliest, format_duration, format_time
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing
from oos_operator.policy.maintenance import is_held
from oos_operator.policy.situation import Situation
from oos_operator.policy.verdicts import (
    Guard,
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

# A kubelet renews every ten seconds. This leaves two for the read, so that no renewal is missed.
LEASE_INTERVAL = timedelta(seconds=8)
_BETWEEN_POWER_ONS = timedelta(days=1)


def decide_recovery(node: Node, situation: Situation, now: datetime, settings: Settings) -> Verdict:
    verdict = _decide_release(node, situation, now, settings)
    if isinstance(verdict, Wait) and _may_power_on(node, situation, settings):
        return _decide_power_on(node, situation, verdict, now)
    return verdict


def _may_power_on(node: Node, situation: Situation, settings: Settings) -> bool:
    fenced = node.annotations[out_of_service.ANNOTATION] == Grounds.FENCED and situation.has_bmc
    running = node.ready or (situation.heartbeat and situation.heartbeat.live)
    ours = settings.selects(node) and not out_of_service.is_excluded(node)
    return settings.fence_power_on and fenced and ours and not running


def _decide_power_on(node: Node, situation: Situation, wait: Wait, now: datetime) -> Verdict:
    if is_held(node, situation):
        return Wait("it stays off while a NodeMaintenance holds it", wait.until)
    last, tainted = out_of_service.powered_on_at(node), out_of_service.tainted_at(node)
    # A date far in the future is a mistake, and must not keep the machine off for years.
    if last and last < now + _BETWEEN_POWER_ONS and not situation.powering_on:
        if tainted and last >= tainted:
            # If it is off after that power-on, someone may have switched it off to work on it.
            reason = f"it is not Ready, and its one power-on was begun at {format_time(last)}"
            return Wait(reason, wait.until)
        if now < (due := last + _BETWEEN_POWER_ONS):
            reason = f"it stays off until {format_time(due)}, a day after it was last switched on"
            return Wait(reason, earliest(wait.until, due))
    soon = earliest(wait.until, now + LEASE_INTERVAL)
    if situation.disconnected:
        return Wait(wait.reason, soon)
    if situation.workloads is None:
        return ReadWorkloads()
    pods = [pod.key for pod in situation.workloads.pods if pod.moves]
    if left := pods or situation.workloads.volumes:
        kind = "pods" if pods else "volume attachments"
        return Wait(f"it stays off until these {kind} are gone: {listing(left)}", soon)
    return PowerOn("its pods and volumes have left")


def awaits_reboot(node: Node, settings: Settings) -> bool:
    """A machine that was only suspended or cut off comes back with its old mounts alive.

    Storage such as Ceph keeps those from writing only for as long as the node has the taint.
    """
    return settings.needs_proof and out_of_service.is_in_old_boot(node)


def _decide_release(node: Node, situation: Situation, now: datetime, settings: Settings) -> Verdict:
    if not awaits_reboot(node, settings):
        return _decide_by_timer(node, situation, now, settings)
    heartbeat, again = situation.heartbeat, now + LEASE_INTERVAL
    reads_lease = settings.require_stale_lease and not node.ready
    if reads_lease and heartbeat is None and not situation.disconnected:
        return ReadLease()
    # After a reboot, a kubelet may renew its Lease before it posts its status with the new boot
    # ID. The condition is Unknown until then.
    if node.ready or (node.ready_status == "False" and heartbeat and heartbeat.live):
        message = (
            "it is back without a reboot, so its old pods may still have their volumes mounted"
        )
        return Guard.OLD_BOOT.withholds(message, again if reads_lease else None)
    return Wait("it is not Ready", again if reads_lease else None)


def _decide_by_timer(
    node: Node, situation: Situation, now: datetime, settings: Settings
) -> Verdict:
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
