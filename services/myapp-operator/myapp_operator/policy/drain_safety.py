"""What `drainSafe` adds to the pods, and how many evictions its budget allows."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from myapp_operator.policy.own_fields import OwnFields, value_at
from myapp_operator.policy.pod import app_container
from nodekeeper_common.api.objects import Json

SHORTAGE_TIMEOUT = timedelta(minutes=15)
"""How long the budget blocks a drain while a pod fails to become ready."""

_NODE, _ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_APART = ("affinity", "podAntiAffinity", "preferredDuringSchedulingIgnoredDuringExecution")
_PRE_STOP = ("lifecycle", "preStop")
# These are minor versions of Kubernetes. A Deployment keeps the older form after a cluster upgrade,
# so that its pods are not restarted for it.
_FIRST_WITH_SLEEP_ACTION, _FIRST_WITH_AFFINITY_BY_REVISION = 30, 31
_PRE_STOP_SECONDS = 10
_DEFAULT_GRACE_SECONDS = 30


def shape_drain_safety(
    pod: Json, labels: dict[str, str], own: OwnFields, *, wanted: bool, kubernetes: int
) -> None:
    # These are only preferences, because a hard rule could leave an evicted pod with nowhere to go.
    # Each revision is spread separately, or the pods that a rollout is about to remove would decide
    # where the new ones go.
    peers = {"labelSelector": {"matchLabels": labels}, "matchLabelKeys": ["pod-template-hash"]}
    spread = [
        {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", **peers}
        for key in (_NODE, _ZONE)
    ]
    # The scheduler ignores both constraints on nodes without a zone label, so an anti-affinity
    # covers those.
    plain, by_revision = (
        [{"weight": 100, "podAffinityTerm": {"topologyKey": _NODE, **selection}}]
        for selection in ({"labelSelector": peers["labelSelector"]}, peers)
    )
    old_form = kubernetes < _FIRST_WITH_AFFINITY_BY_REVISION or value_at(pod, _APART) == plain
    apart = plain if old_form else by_revision
    own.offer(pod, ("topologySpreadConstraints",), spread if wanted else None)
    own.offer(pod, _APART, apart if wanted else None)
    own.offer(app_container(pod), _PRE_STOP, _pre_stop_hook(pod, kubernetes) if wanted else None)


def _pre_stop_hook(pod: Json, kubernetes: int) -> Json | None:
    """A preStop hook that keeps a pod serving until the proxies have stopped sending it traffic."""
    grace = pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS)
    if not (seconds := min(_PRE_STOP_SECONDS, grace // 2)):
        return None
    command = {"exec": {"command": ["sleep", str(seconds)]}}
    if kubernetes < _FIRST_WITH_SLEEP_ACTION or value_at(app_container(pod), _PRE_STOP) == command:
        return command
    return {"sleep": {"seconds": seconds}}


@dataclass(frozen=True)
class Shortage:
    """The fewest ready pods that we have seen since all were ready, and since when."""

    missing: int
    ready: int
    since: datetime

    @property
    def times_out_at(self) -> datetime:
        return self.since + SHORTAGE_TIMEOUT


def shortage_now(
    before: Shortage | None, ready: int, wanted: int, now: datetime
) -> Shortage | None:
    if not 0 < ready < wanted:
        # Either all pods are ready, or none is, and the budget never protects a pod that is not
        # ready.
        return None
    if before and before.ready <= ready:
        return Shortage(wanted - before.ready, before.ready, min(before.since, now))
    return Shortage(wanted - ready, ready, now)


def most_unavailable(shortage: Shortage | None, now: datetime) -> int:
    """The budget's `maxUnavailable`.

    It is normally 1. After a long shortage it allows one more eviction, or pods that never become
    ready would block a drain for ever.
    """
    return shortage.missing + 1 if shortage and now >= shortage.times_out_at else 1
