"""What a NodeMaintenance means for a node that is down.

Its machine may be down on purpose, and a power cut can ruin a firmware update. So it is left
alone, unless it still has pods that were meant to leave and now can't.
"""

from datetime import datetime, timedelta

from nodekeeper_common.clock import earliest, end_of_wait, format_duration, parse_time
from nodekeeper_common.nodes.marks import REFRESHING_ANNOTATION, RELEASED_ANNOTATION
from nodekeeper_common.nodes.node import Node
from oos_operator.policy.situation import Situation
from oos_operator.policy.verdicts import Guard, NothingToFailOver, ReadWorkloads, Wait, Withhold
from oos_operator.resources.out_of_service import is_being_fenced
from oos_operator.resources.workloads import Pod
from oos_operator.settings import Settings

# Pods are not watched, so a verdict that depends on them is made again after these intervals. The
# first lets an alert end soon. The second is longer, since a node that is down seldom gains a pod.
PODS_INTERVAL = timedelta(minutes=1)
EMPTY_INTERVAL = timedelta(minutes=5)

_KURED_ANNOTATION = "weave.works/kured-reboot-in-progress"


def is_held(node: Node, situation: Situation) -> bool:
    """If only the Node's annotation shows a maintenance, it is assumed to be a hold."""
    if situation.maintenances:
        return any(each.is_hold for each in situation.maintenances)
    return REFRESHING_ANNOTATION in node.annotations


def may_be_rebooting(node: Node, situation: Situation) -> bool:
    """A maintenance that was requested after the node went down is not why it went down."""
    requested = [each.created for each in situation.maintenances if each.created]
    too_late = requested and min(requested) > situation.transition.since
    refreshing = REFRESHING_ANNOTATION in node.annotations and not too_late
    return refreshing or _KURED_ANNOTATION in node.annotations


def protect_maintenance(
    node: Node, situation: Situation, now: datetime, settings: Settings
) -> Wait | Withhold | ReadWorkloads | None:
    """Returns None if no maintenance stands in the way of a failover."""
    is_open = bool(situation.maintenances) or REFRESHING_ANNOTATION in node.annotations
    released, grace_end = _recent_release(node, situation, now, settings.planned_reboot_grace)
    if not (is_open or released):
        return None
    if (workloads := situation.workloads) is None:
        return ReadWorkloads()
    left = [pod for pod in workloads.applications if _was_left(pod, node, situation, released)]
    if len(left) < len(workloads.applications) or (not left and workloads.has_stranded_volumes):
        return None

    grace = format_duration(settings.planned_reboot_grace)
    state = "is in maintenance" if is_open else f"left maintenance less than {grace} ago"
    again = earliest(now + PODS_INTERVAL, grace_end)
    if left:
        message = f"it {state}, and is down with pods that the maintenance left on it"
        return Guard.MAINTENANCE.withholds(message, again)
    if any(pod.runs_action for pod in workloads.pods):
        message = f"it {state}, and is down with a Job that may still be working on the machine"
        return Guard.MAINTENANCE.withholds(message, again)
    if is_open:
        return NothingToFailOver(f"it {state}, and has nothing to fail over", now + EMPTY_INTERVAL)
    return Wait(f"it {state}, and has nothing to fail over", grace_end)


def _recent_release(
    node: Node, situation: Situation, now: datetime, grace: timedelta
) -> tuple[datetime, datetime] | tuple[None, None]:
    """When the node was released and when its grace ends, if that is still to come."""
    dates = (parse_time(node.annotations.get(RELEASED_ANNOTATION)), situation.maintenance_closed)
    graces = [(date, end_of_wait(date, grace, now)) for date in dates if date]
    return max((each for each in graces if each[1] > now), default=(None, None))


def _was_left(pod: Pod, node: Node, situation: Situation, released: datetime | None) -> bool:
    if any(each.leaves(pod.key) for each in situation.maintenances):
        return True
    if not (released and pod.created) or is_being_fenced(node):
        return False
    # A released NodeMaintenance may be gone, and with it the list of the pods that it left. If the
    # node has been down ever since, any pod from before the release may be one of them.
    renewed = situation.heartbeat.renewed if situation.heartbeat else None
    down_since = min(situation.transition.since, renewed or situation.transition.since)
    return down_since <= released and pod.created <= released
