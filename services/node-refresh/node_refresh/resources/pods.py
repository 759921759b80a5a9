"""Pods and disruption budgets: what a drain moves, and what it leaves."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from sys import intern

from msgspec import Raw

from node_refresh.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.api.labels import Selector
from nodekeeper_common.api.objects import ApiObject, Metadata, Owner, Wire
from nodekeeper_common.clock import parse_duration, parse_time

RESTARTED_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
PROTECTIONS = ("nodekeeper.io/do-not-disrupt", "karpenter.sh/do-not-disrupt")
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


class Pod(ApiObject, frozen=True, kw_only=True):
    node: str = ""
    labels: Mapping[str, str] = {}
    created: datetime | None = None
    owner: Owner | None = None
    ready: bool = False
    ready_changed: datetime | None = None
    unready: bool = False
    """Reported as not ready, which is more than having no report."""
    finished: bool = False
    terminating: bool = False
    mirror: bool = False
    ignores_cordon: bool = False
    empty_dir: bool = False
    volume_claims: tuple[str, ...] = ()
    protection: str | None = None
    protected_until: datetime | None = None
    """None if the protection has no end."""
    pending: bool = False
    safe_to_evict: bool = True
    grace_seconds: int = 30
    restarted_at: str | None = None


class DisruptionBudget(ApiObject, frozen=True, kw_only=True):
    selector: Selector | None = None
    allowed: int = 0

    def covers(self, pod: Pod) -> bool:
        return (
            self.namespace == pod.namespace
            and self.selector is not None
            and self.selector.matches(pod.labels)
        )


def on_node(name: str) -> str:
    return f"spec.nodeName={name}"


def leaving(pods: Iterable[Pod], settings: Settings, *, since: datetime | None = None) -> list[Pod]:
    """The pods that must be gone for the node to count as drained. `since` is the cordon's time."""

    def stays(pod: Pod) -> bool:
        # One that came despite the cordon would come again after each eviction.
        came_back = pod.ignores_cordon and since and pod.created and pod.created > since
        return bool(
            pod.finished
            or pod.mirror
            or came_back
            or (pod.owner and pod.owner.kind == "DaemonSet")
            or (pod.namespace, pod.name) == (settings.pod_namespace, settings.pod_name)
        )

    return sorted((pod for pod in pods if not stays(pod)), key=lambda pod: pod.key)


class _VolumeClaim(Wire):
    claim_name: str = ""


class _Volume(Wire):
    empty_dir: Raw = Raw()
    persistent_volume_claim: _VolumeClaim | None = None


class _Toleration(Wire):
    key: str = ""
    effect: str = ""


class _Spec(Wire):
    node_name: str = ""
    termination_grace_period_seconds: int = 30
    volumes: tuple[_Volume, ...] = ()
    tolerations: tuple[_Toleration, ...] = ()


class _Condition(Wire):
    type: str = ""
    status: str = ""
    last_transition_time: str | None = None
    """Left as text: the node's clock wrote it, and it may be no date that Python can hold."""


class _Status(Wire):
    phase: str = ""
    start_time: str | None = None
    conditions: tuple[_Condition, ...] = ()


class _Pod(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def protections(annotations: Mapping[str, str]) -> list[str]:
    return [key for key in PROTECTIONS if annotations.get(key, "false").lower() != "false"]


def _protection(pod: _Pod) -> tuple[str | None, datetime | None]:
    """The one that lasts longest. A duration such as `4h` counts from the pod's start."""
    annotations, ends = pod.metadata.annotations, {}
    for key in protections(annotations):
        lasts = timedelta()
        with suppress(ValueError):
            if annotations[key][-1:].isalpha():  # Whoever writes `1` means true, not a second.
                lasts = parse_duration(annotations[key])
        if not (lasts and (started := parse_time(pod.status.start_time))):
            return key, None
        ends[key] = started + lasts
    return max(ends.items(), key=lambda each: each[1], default=(None, None))


def _pod(pod: _Pod) -> Pod:
    metadata, volumes = pod.metadata, pod.spec.volumes
    annotations = metadata.annotations
    ready = next((each for each in pod.status.conditions if each.type == "Ready"), None)
    protection, protected_until = _protection(pod)
    return Pod(
        **metadata.identity(),
        node=intern(pod.spec.node_name),
        labels={intern(key): intern(value) for key, value in metadata.labels.items()},
        created=metadata.creation_timestamp,
        owner=metadata.controller,
        ready=ready is not None and ready.status == "True",
        ready_changed=parse_time(ready.last_transition_time) if ready else None,
        unready=ready is not None and ready.status == "False",
        finished=pod.status.phase in {"Succeeded", "Failed"},
        terminating=metadata.deletion_timestamp is not None,
        mirror="kubernetes.io/config.mirror" in annotations,
        ignores_cordon=any(
            each.key in {"", "node.kubernetes.io/unschedulable"}
            and each.effect in {"", "NoSchedule"}
            for each in pod.spec.tolerations
        ),
        empty_dir=any(len(volume.empty_dir) for volume in volumes),
        volume_claims=tuple(
            claim.claim_name for volume in volumes if (claim := volume.persistent_volume_claim)
        ),
        protection=protection,
        protected_until=protected_until,
        pending=pod.status.phase == "Pending",
        safe_to_evict=annotations.get(SAFE_TO_EVICT) != "false",
        grace_seconds=pod.spec.termination_grace_period_seconds,
        restarted_at=annotations.get(RESTARTED_ANNOTATION),
    )


class _BudgetSpec(Wire):
    selector: Selector | None = None


class _BudgetStatus(Wire):
    disruptions_allowed: int = 0


class _Budget(Wire):
    metadata: Metadata
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()


def _budget(budget: _Budget) -> DisruptionBudget:
    return DisruptionBudget(
        **budget.metadata.identity(),
        selector=budget.spec.selector,
        allowed=budget.status.disruptions_allowed,
    )


PODS = resources.PODS.decoded(_Pod, _pod)
DISRUPTION_BUDGETS = resources.DISRUPTION_BUDGETS.decoded(_Budget, _budget)
