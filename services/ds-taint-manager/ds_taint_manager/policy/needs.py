"""Which DaemonSets a node needs, and whether each is ready there."""

from collections.abc import Collection, Iterator
from datetime import datetime
from enum import Enum

from msgspec import Struct

from ds_taint_manager.policy.view import View
from ds_taint_manager.resources.daemon_sets import DaemonSet
from ds_taint_manager.resources.gate_mark import GateMark
from ds_taint_manager.resources.pods import Pod
from ds_taint_manager.settings import Settings
from nodekeeper_common.nodes import marks
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing


class WaitReason(Enum):
    """Why a DaemonSet is not ready on a node. The reasons that are closest to ready come first."""

    SETTLING = "not ready for long enough"
    UNPROVIDED = "its pod is ready, but the node lacks"
    INHERITED = "its pod is from before the node's restart"
    EARLIER_BOOT = "its pod has not been Ready since the reboot, so its CSINode entry may be old"
    NOT_READY = "not ready"
    UNSCHEDULABLE = "no pod fits on the node"
    TERMINATING = "its pod is terminating"
    NO_POD = "no pod"
    NODE_SILENT = "the node's Ready condition is Unknown"
    UNREADABLE = "has an annotation that can't be read"
    INTOLERANT = "does not tolerate the startup taint"
    DELETING = "is being deleted"
    MISSING = "does not exist"


_RANK = {wait_reason: rank for rank, wait_reason in enumerate(WaitReason)}


class Need(Struct, frozen=True):
    daemon_set: str
    wait_reason: WaitReason | None = None
    detail: str = ""
    until: datetime | None = None
    """When the answer will change even if nothing else happens."""

    def __str__(self) -> str:
        state = self.wait_reason.value if self.wait_reason else "ready"
        return f"{self.daemon_set} ({state}{': ' if self.detail else ''}{self.detail})"


def is_candidate(daemon_set: DaemonSet, settings: Settings) -> bool:
    """Whether the settings allow nodes to wait for this DaemonSet."""
    if daemon_set.key in settings.required_daemonsets:
        return True
    namespaces, selector = settings.daemonset_namespaces, settings.required_daemonset_selector
    return (
        not daemon_set.deleting
        and not marks.is_ignored(daemon_set.labels)
        and (not namespaces or daemon_set.namespace in namespaces)
        and (selector.matches(daemon_set.labels) if selector else settings.discovers)
    )


def is_passed_over(daemon_set: DaemonSet, restricted: Collection[str], settings: Settings) -> bool:
    """Whether discovery skips it because Pod Security lets no node agent run in its namespace.

    Otherwise any tenant could keep every new node closed with a DaemonSet that is never ready.
    """
    chosen = not settings.discovers or settings.daemonset_namespaces
    return not chosen and daemon_set.namespace in restricted


def _candidates(view: View, settings: Settings) -> Iterator[DaemonSet]:
    for each in view.daemon_sets:
        passed_over = is_passed_over(each, view.restricted_namespaces, settings)
        if is_candidate(each, settings) and not passed_over:
            yield each


def csi_boots(node: Node, mark: GateMark, view: View, settings: Settings) -> dict[datetime, str]:
    """The next value of `mark.csi_boots`."""
    drivers = {each.uid for each in _candidates(view, settings) if each.provides.csi_drivers}
    times = filter(None, (pod.serving_since for pod in view.pods if pod.owner_uid in drivers))
    # A node that is not Ready may have rebooted without having reported its new boot ID yet.
    present = node.boot_id if node.ready else ""
    return {time: boot for time in times if (boot := mark.csi_boots.get(time, present))}


def needs_of(
    node: Node, mark: GateMark, view: View, now: datetime, settings: Settings
) -> Iterator[Need]:
    """This goes by the DaemonSets, so the node also waits for a pod that does not exist yet."""
    startup = [taint for taint in node.taints if taint.key == settings.taint_key]
    for key in set(settings.required_daemonsets).difference(each.key for each in view.daemon_sets):
        yield Need(key, WaitReason.MISSING)
    for each in _candidates(view, settings):
        if not each.is_meant_for(node, settings.is_temporary):
            continue
        kept_away = any(map(each.kept_away_by, startup))
        if settings.discovers and (kept_away or not any(map(each.tolerates, startup))):
            continue
        if each.deleting:
            yield Need(each.key, WaitReason.DELETING)
        elif kept_away:
            yield Need(each.key, WaitReason.INTOLERANT)
        elif each.provides.problem:
            yield Need(each.key, WaitReason.UNREADABLE, each.provides.problem)
        elif node.ready_status == "Unknown":
            yield Need(each.key, WaitReason.NODE_SILENT)
        else:
            # During a rollout with `maxSurge` there are two pods, and either one is enough.
            own = (pod for pod in view.pods if pod.owner_uid == each.uid)
            judged = (_judge(each, pod, node, mark, view, now, settings) for pod in own)
            best = min(judged, key=_distance, default=Need(each.key, WaitReason.NO_POD))
            missing = not best.wait_reason and listing(
                each.provides.missing_on(node, view.csi_node)
            )
            yield Need(each.key, WaitReason.UNPROVIDED, missing) if missing else best


def _distance(need: Need) -> tuple[int, float]:
    if need.wait_reason is None:
        return -1, 0
    return (0, need.until.timestamp()) if need.until else (_RANK[need.wait_reason], 0)


def _judge(
    daemon_set: DaemonSet,
    pod: Pod,
    node: Node,
    mark: GateMark,
    view: View,
    now: datetime,
    settings: Settings,
) -> Need:
    key, booted = daemon_set.key, mark.rebooted_at or node.created
    if pod.terminating:
        return Need(key, WaitReason.TERMINATING)
    if not pod.bound:
        return Need(key, WaitReason.UNSCHEDULABLE)
    if not (ready_since := pod.ready_since) or not (serving_since := pod.serving_since):
        return Need(key, WaitReason.NOT_READY, pod.trouble)
    # A CSINode entry outlasts a reboot, so only the pod can show that the driver runs again.
    seen_in = mark.csi_boots.get(serving_since, node.boot_id)
    if daemon_set.provides.csi_drivers and node.boot_id not in {"", seen_in}:
        return Need(key, WaitReason.EARLIER_BOOT)
    if pod.created < booted:
        ready_since = serving_since
        # Timestamps have whole seconds. An equal time counts as after the boot, because no machine
        # restarts within a second.
        if ready_since < booted:
            if not node.ready:
                return Need(key, WaitReason.INHERITED)
            # A quick reboot may not change the node's Ready condition, so the grace period starts
            # no earlier than the boot.
            back = max(view.start_of(node.status_since, now), view.start_of(booted, now))
            if now < (trusted_at := back + settings.inherited_pod_grace):
                return Need(key, WaitReason.INHERITED, until=trusted_at)
    if now < (settled := view.start_of(ready_since, now) + settings.min_ready_duration):
        return Need(key, WaitReason.SETTLING, until=settled)
    return Need(key)
