"""Pods and disruption budgets: what a drain moves, and what it leaves."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from sys import intern

from msgspec import Raw, field, json

from node_refresh.resources.spec import DrainRules
from node_refresh.settings import Settings
from nodekeeper_common.api import resources
from nodekeeper_common.api.labels import Selector
from nodekeeper_common.api.objects import ApiObject, Metadata, Owner, Wire
from nodekeeper_common.clock import parse_duration, parse_time

RESTARTED_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
PROTECTIONS = ("nodekeeper.io/do-not-disrupt", "karpenter.sh/do-not-disrupt")
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SYSTEM_CRITICAL = 2_000_000_000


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
    protected_for: timedelta | None = None
    pending: bool = False
    safe_to_evict: bool = True
    grace_seconds: int = 30
    restarted_at: str | None = None
    ephemeral_claims: tuple[str, ...] = ()
    critical: bool = False
    long_running: bool = True
    run: str = ""
    """Of a DaemonSet's pod: it changes whenever the kubelet starts the pod or a container anew."""

    def protection_ends(self, now: datetime) -> datetime | None:
        """If the node's clock has dated its start far ahead, it counts from its creation."""
        until, lasts = self.protected_until, self.protected_for
        return (
            self.created + lasts
            if until and lasts and self.created and until - lasts - lasts > now
            else until
        )

    def is_of(self, kind: str) -> bool:
        return self.owner is not None and self.owner.kind == kind


class DisruptionBudget(ApiObject, frozen=True, kw_only=True):
    selector: Selector | None = None
    allowed: int = 0
    never_opens: bool = False
    """Whether it is written to refuse every eviction, however healthy its pods are."""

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
            or pod.is_of("DaemonSet")
            or (pod.namespace, pod.name) == (settings.pod_namespace, settings.pod_name)
        )

    return sorted((pod for pod in pods if not stays(pod)), key=lambda pod: pod.key)


def awaited(pods: Iterable[Pod], rules: DrainRules) -> list[Pod]:
    """The pods that a drain lets finish, and so never evicts."""
    selector = rules.awaited_pods
    return [
        pod
        for pod in pods
        if not (pod.finished or pod.terminating)
        and (
            (rules.wait_for_jobs and pod.is_of("Job"))
            or (selector and selector.matches(pod.labels))
        )
    ]


class _VolumeClaim(Wire):
    claim_name: str = ""


class _Volume(Wire):
    name: str = ""
    ephemeral: Raw = Raw()
    empty_dir: Raw = Raw()
    persistent_volume_claim: _VolumeClaim | None = None


class _Toleration(Wire):
    key: str = ""
    effect: str = ""


class _Spec(Wire):
    node_name: str = ""
    priority: int = 0
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = 30
    volumes: tuple[_Volume, ...] = ()
    tolerations: tuple[_Toleration, ...] = ()


class _Condition(Wire):
    type: str = ""
    status: str = ""
    last_transition_time: str | None = None
    """Left as text: the node's clock wrote it, and it may be no date that Python can hold."""


class _Running(Wire):
    started_at: str | None = None


class _State(Wire):
    running: _Running = _Running()


class _Container(Wire):
    container_id: str = field(default="", name="containerID")
    restart_count: int = 0
    state: _State = _State()


class _Status(Wire):
    phase: str = ""
    start_time: str | None = None
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Pod(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def protections(annotations: Mapping[str, str]) -> list[str]:
    return [key for key in PROTECTIONS if annotations.get(key, "false").lower() != "false"]


def _protection(pod: _Pod) -> tuple[str | None, datetime | None, timedelta | None]:
    """The one that lasts longest. A duration such as `4h` counts from the pod's start."""
    annotations, ends = pod.metadata.annotations, []
    for key in protections(annotations):
        lasts = timedelta()
        with suppress(ValueError):
            if annotations[key][-1:].isalpha():  # Whoever writes `1` means true, not a second.
                lasts = parse_duration(annotations[key])
        if not (lasts and (started := parse_time(pod.status.start_time))):
            return key, None, None
        ends.append((key, started + lasts, lasts))
    return max(ends, key=lambda each: each[1]) if ends else (None, None, None)


def _run(pod: _Pod, ready: _Condition | None) -> str:
    if not ((owner := pod.metadata.controller) and owner.kind == "DaemonSet"):
        return ""
    signs = (pod.metadata.uid, ready, pod.status.container_statuses)
    return hashlib.sha256(json.encode(signs)).hexdigest()[:8]


def _pod(pod: _Pod) -> Pod:
    metadata, volumes = pod.metadata, pod.spec.volumes
    annotations = metadata.annotations
    ready = next((each for each in pod.status.conditions if each.type == "Ready"), None)
    protection, protected_until, protected_for = _protection(pod)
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
        protected_for=protected_for,
        pending=pod.status.phase == "Pending",
        safe_to_evict=annotations.get(SAFE_TO_EVICT) != "false",
        grace_seconds=pod.spec.termination_grace_period_seconds,
        restarted_at=annotations.get(RESTARTED_ANNOTATION),
        ephemeral_claims=tuple(f"{metadata.name}-{it.name}" for it in volumes if len(it.ephemeral)),
        critical=pod.spec.priority >= _SYSTEM_CRITICAL,
        long_running=pod.spec.restart_policy == "Always",
        run=_run(pod, ready),
    )


class _BudgetSpec(Wire):
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    selector: Selector | None = None


class _BudgetStatus(Wire):
    disruptions_allowed: int = 0
    expected_pods: int = 0


class _Budget(Wire):
    metadata: Metadata
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()


def _budget(budget: _Budget) -> DisruptionBudget:
    least, pods = budget.spec.min_available, budget.status.expected_pods
    return DisruptionBudget(
        **budget.metadata.identity(),
        selector=budget.spec.selector,
        allowed=budget.status.disruptions_allowed,
        never_opens=budget.spec.max_unavailable in {0, "0%"}
        or least == "100%"
        or (isinstance(least, int) and least > max(pods, 1)),
    )


PODS = resources.PODS.decoded(_Pod, _pod)
DISRUPTION_BUDGETS = resources.DISRUPTION_BUDGETS.decoded(_Budget, _budget)
