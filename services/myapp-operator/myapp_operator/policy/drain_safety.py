"""What `drainSafe` adds to the pods, and how many of them its budget lets go."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from myapp_operator.policy.own_fields import OwnFields, value_at
from myapp_operator.policy.pod import app_container
from nodekeeper_common.api.objects import Json

PATIENCE = timedelta(minutes=15)
"""How long the budget holds a drain for a pod that doesn't become ready."""

_NODE, _ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_APART = ("affinity", "podAntiAffinity", "preferredDuringSchedulingIgnoredDuringExecution")
_PRE_STOP = ("lifecycle", "preStop")
# Minor versions of Kubernetes. A pod keeps the older form when its cluster is upgraded, which is
# no reason to roll it.
_FIRST_WITH_SLEEP_ACTION, _FIRST_WITH_AFFINITY_BY_REVISION = 30, 31
_LINGER_SECONDS = 10
_DEFAULT_GRACE_SECONDS = 30


def shape_drain_safety(
    pod: Json, labels: dict[str, str], own: OwnFields, *, wanted: bool, kubernetes: int
) -> None:
    # Preferences only: a rule could leave an evicted pod with nowhere to go. And each revision
    # by itself, or the pods that a rollout removes would decide where the new ones land.
    peers = {"labelSelector": {"matchLabels": labels}, "matchLabelKeys": ["pod-template-hash"]}
    spread = [
        {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", **peers}
        for key in (_NODE, _ZONE)
    ]
    # The scheduler applies neither constraint to a node without a zone.
    plain, by_revision = (
        [{"weight": 100, "podAffinityTerm": {"topologyKey": _NODE, **selection}}]
        for selection in ({"labelSelector": peers["labelSelector"]}, peers)
    )
    old_form = kubernetes < _FIRST_WITH_AFFINITY_BY_REVISION or value_at(pod, _APART) == plain
    apart = plain if old_form else by_revision
    own.offer(pod, ("topologySpreadConstraints",), spread if wanted else None)
    own.offer(pod, _APART, apart if wanted else None)
    own.offer(app_container(pod), _PRE_STOP, _linger(pod, kubernetes) if wanted else None)


def _linger(pod: Json, kubernetes: int) -> Json | None:
    """Keeps a pod serving until the proxies have heard that it is going."""
    grace = pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS)
    if not (seconds := min(_LINGER_SECONDS, grace // 2)):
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
    def outlasts_patience_at(self) -> datetime:
        return self.since + PATIENCE


def shortage_now(
    before: Shortage | None, ready: int, wanted: int, now: datetime
) -> Shortage | None:
    if not 0 < ready < wanted:
        return None  # The budget holds no pod that isn't ready.
    if before and before.ready <= ready:
        return Shortage(wanted - before.ready, before.ready, min(before.since, now))
    return Shortage(wanted - ready, ready, now)


def most_unavailable(shortage: Shortage | None, now: datetime) -> int:
    """One. But pods that never become ready would then block a drain for good, so one more."""
    return shortage.missing + 1 if shortage and now >= shortage.outlasts_patience_at else 1
