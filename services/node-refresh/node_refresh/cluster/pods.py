"""The Pod, as a drain and the scheduler see it. Every pod is cached, so this is kept small."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from sys import intern
from zlib import crc32

from msgspec import Raw, Struct, field, json

from node_refresh.api.maintenance import NODE_LABEL
from node_refresh.api.window import Window
from node_refresh.cluster.scheduling import Constraints
from node_refresh.cluster.scheduling_decoder import (
    Granted,
    PodCondition,
    SchedulingSpec,
    SchedulingStatus,
    constraints_of,
)
from node_refresh.cluster.sharing import Sharing
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import ApiObject, Metadata, Wire
from nodekeeper_common.clock import earliest, parse_duration, parse_time

RESTARTED_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
DO_NOT_DISRUPT = ("nodekeeper.io/do-not-disrupt", "karpenter.sh/do-not-disrupt")
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_SYSTEM_CRITICAL = 2_000_000_000
# A container that waits for one of these reasons may be starting at this moment.
_STARTING = {"", "ContainerCreating", "PodInitializing"}
# With these reasons the exit code is 128 or more, although no signal from a reboot ended it.
_OWN_FAULT = {"StartError", "ContainerCannotRun", "OOMKilled"}


class Workload(Struct, frozen=True, cache_hash=True, weakref=True):
    """A pod's controller. All ReplicaSets of a Deployment count as that Deployment."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Protection(Struct, frozen=True):
    """One do-not-disrupt annotation. With neither `lasts` nor `hours`, it protects for good."""

    key: str
    value: str
    lasts: timedelta | None = None
    hours: Window | None = None
    problem: str | None = None
    """Why the value can't be read."""


class JobProgress(Struct, frozen=True):
    """What the containers of a pod of one of our own Jobs have done."""

    started: bool = False
    ran: bool = False
    """As `started`, but init containers that have merely succeeded don't count."""
    waiting: str = ""
    """What keeps the pod from starting, such as ImagePullBackOff."""
    exit_code: int | None = None
    fault: str = ""
    """Set if the pod failed for a reason that no reboot explains."""
    start_time: datetime | None = None
    """When its first container started, by the node's clock."""


class Pod(ApiObject, frozen=True, kw_only=True):
    node: str = ""
    labels: Mapping[str, str] = {}
    created: datetime | None = None
    workload: Workload | None = None
    owner_api_version: str = ""
    owner_uid: str = ""
    constraints: Constraints = Constraints()
    ready: bool = False
    ready_changed: datetime | None = None
    unready: bool = False
    """Whether it is reported as not ready, which is more than having no report."""
    pending: bool = False
    unschedulable: bool = False
    finished: bool = False
    terminating: bool = False
    mirror: bool = False
    ignores_cordon: bool = False
    """Whether it tolerates a cordon, or was created with a nodeName."""
    critical: bool = False
    empty_dir: bool = False
    disk_empty_dir: bool = False
    volume_claims: tuple[str, ...] = ()
    ephemeral_claims: tuple[str, ...] = ()
    protections: tuple[Protection, ...] = ()
    started: datetime | None = None
    """Kept only for a pod with protections."""
    safe_to_evict: bool | None = None
    grace_seconds: int = 30
    restarted_at: str | None = None
    index_failures: int = 0
    instance: str = ""
    """It changes when the kubelet starts a container anew."""
    job: JobProgress | None = None

    @property
    def running(self) -> bool:
        return not (self.finished or self.terminating)

    @property
    def serving(self) -> bool:
        return self.ready and self.running

    def is_of(self, kind: str) -> bool:
        """By the kind's name alone, so that other projects' StatefulSets and DaemonSets count."""
        return self.workload is not None and self.workload.kind == kind


def on_node(name: str) -> str:
    return f"spec.nodeName={name}"


def do_not_disrupt(annotations: Mapping[str, str]) -> list[str]:
    return [key for key in DO_NOT_DISRUPT if annotations.get(key, "false").lower() != "false"]


class _VolumeClaim(Wire):
    claim_name: str = ""


class _EmptyDir(Wire):
    medium: str = ""


class _Volume(Wire):
    name: str = ""
    ephemeral: Raw = Raw()
    empty_dir: _EmptyDir | None = None
    persistent_volume_claim: _VolumeClaim | None = None


class _Spec(SchedulingSpec):
    node_name: str = ""
    termination_grace_period_seconds: int = 30
    volumes: tuple[_Volume, ...] = ()


class _Condition(PodCondition):
    status: str = ""
    # This is text, because the node's clock wrote it, and Python may be unable to hold the date.
    last_transition_time: str | None = None


class _Phase(Wire):
    started_at: str | None = None
    reason: str = ""
    exit_code: int = 0


class _State(Wire):
    waiting: _Phase | None = None
    running: _Phase | None = None
    terminated: _Phase | None = None


class _Container(Granted):
    container_id: str = field(default="", name="containerID")
    restart_count: int = 0
    state: _State = _State()


class _Status(SchedulingStatus):
    phase: str = ""
    reason: str = ""
    start_time: str | None = None
    conditions: tuple[_Condition, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Metadata(Metadata):
    managed_fields: Raw = Raw()


class _Pod(Wire):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


@lru_cache(maxsize=256)
def _protection(key: str, value: str) -> Protection:
    if value.lower() in {"true", "", "1"}:
        return Protection(key, value)
    with suppress(ValueError):
        if value[-1].isalpha() and (lasts := parse_duration(value)):
            return Protection(key, value, lasts=lasts)
    try:
        return Protection(key, value, hours=Window.parse(value[:256]))
    except ValueError as cause:
        return Protection(key, value[:100], problem=str(cause)[:200])


class _Labels(dict[str, str]):
    """A plain dict can't be referred to weakly."""

    __slots__ = ("__weakref__",)


_shared_labels, _shared_workload = Sharing[_Labels](), Sharing[Workload]()


def _labels(metadata: Metadata) -> _Labels:
    pairs = tuple((intern(key), intern(value)) for key, value in metadata.labels.items())
    return _shared_labels(_Labels(pairs), pairs)


def _workload(metadata: Metadata) -> Workload | None:
    if not (owner := metadata.controller):
        return None
    kind, name, revision = owner.kind, owner.name, f"-{metadata.labels.get('pod-template-hash')}"
    if kind == "ReplicaSet" and name.endswith(revision):
        kind, name = "Deployment", name.removesuffix(revision)
    return _shared_workload(Workload(kind, metadata.namespace, name))


def _job_progress(status: _Status) -> JobProgress:
    states = [it.state for it in (*status.init_container_statuses, *status.container_statuses)]
    # A kubelet reports a container that it never started as terminated too, without a start time.
    ended = [it.terminated for it in states if it.terminated and it.terminated.started_at]
    stuck = (
        it.waiting.reason for it in states if it.waiting and it.waiting.reason not in _STARTING
    )
    own = next((it for it in ended if 0 < it.exit_code < 128 or it.reason in _OWN_FAULT), None)
    worst = own or max(ended, key=lambda it: it.exit_code, default=None)
    started = bool(ended) or any(it.running for it in states)
    mains = (it.state.running or it.state.terminated for it in status.container_statuses)
    ran = any(it and it.started_at for it in mains) or any(it.running for it in states)
    ran = ran or any(it.exit_code for it in ended)
    fault = ""
    if own:
        fault = f"exited with {own.exit_code}" + f" ({own.reason})" * (own.reason in _OWN_FAULT)
    elif status.phase == "Failed" and not ran and status.reason:
        fault = f"was stopped by the kubelet before it ran ({status.reason[:64]})"
    over = own or status.phase in {"Succeeded", "Failed"}
    exit_code = worst.exit_code if worst and over and ran else None
    phases = filter(None, (it.running or it.terminated for it in states))
    start_time = earliest(*(parse_time(it.started_at) for it in phases))
    return JobProgress(started, ran, next(stuck, "")[:64], exit_code, fault, start_time)


def _ignores_cordon(pod: _Pod) -> bool:
    # The scheduler's binding leaves no entry in managedFields, so whoever has one chose the node.
    return b'"f:nodeName"' in bytes(pod.metadata.managed_fields) or any(
        each.key in {"", "node.kubernetes.io/unschedulable"} and each.effect in {"", "NoSchedule"}
        for each in pod.spec.tolerations
    )


def _instance(uid: str, ready: _Condition, status: _Status) -> str:
    """It is stored in NodeMaintenances, and a resize must not change it."""
    readiness = {
        "type": ready.type,
        "status": ready.status,
        "lastTransitionTime": ready.last_transition_time,
    }
    containers = [
        {"containerID": it.container_id, "restartCount": it.restart_count, "state": it.state}
        for it in status.container_statuses
    ]
    return f"{crc32(json.encode((uid, readiness, containers))):08x}"


def _from_wire(pod: _Pod) -> Pod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    annotations, owner, volumes = metadata.annotations, metadata.controller, spec.volumes
    conditions = {each.type: each for each in status.conditions}
    ready = conditions.get("Ready", _Condition())
    mirror = "kubernetes.io/config.mirror" in annotations
    # An action that release 041c565 began has no label, so the name of its Job counts too.
    runs_action = NODE_LABEL in metadata.labels or (
        owner and owner.kind == "Job" and owner.name.startswith("refresh-")
    )
    is_daemon = mirror or (owner and owner.kind == "DaemonSet")
    instance = _instance(metadata.uid, ready, status)
    protections = tuple(_protection(key, annotations[key]) for key in do_not_disrupt(annotations))
    failures = annotations.get(_INDEX_FAILURES, "")
    return Pod(
        **metadata.identity(),
        node=intern(spec.node_name),
        labels=_labels(metadata),
        created=metadata.creation_timestamp,
        workload=_workload(metadata),
        owner_api_version=intern(owner.api_version) if owner else "",
        owner_uid=intern(owner.uid) if owner else "",
        constraints=constraints_of(spec, status, metadata),
        ready=ready.status == "True",
        ready_changed=parse_time(ready.last_transition_time) if is_daemon else None,
        unready=ready.status == "False",
        pending=status.phase == "Pending",
        unschedulable=conditions.get("PodScheduled", _Condition()).status == "False",
        finished=status.phase in {"Succeeded", "Failed"},
        terminating=metadata.deletion_timestamp is not None,
        mirror=mirror,
        ignores_cordon=_ignores_cordon(pod),
        critical=spec.priority >= _SYSTEM_CRITICAL,
        empty_dir=any(it.empty_dir is not None for it in volumes),
        disk_empty_dir=any(it.empty_dir == _EmptyDir() for it in volumes),
        volume_claims=tuple(
            claim.claim_name for it in volumes if (claim := it.persistent_volume_claim)
        ),
        ephemeral_claims=tuple(f"{metadata.name}-{it.name}" for it in volumes if len(it.ephemeral)),
        protections=protections,
        started=parse_time(status.start_time) if protections else None,
        safe_to_evict={"true": True, "false": False}.get(annotations.get(SAFE_TO_EVICT, "")),
        grace_seconds=spec.termination_grace_period_seconds,
        restarted_at=annotations.get(RESTARTED_ANNOTATION),
        index_failures=int(failures) if failures.isdecimal() and len(failures) < 10 else 0,
        instance=instance,
        job=_job_progress(status) if runs_action else None,
    )


PODS = resources.PODS.decoded(_Pod, _from_wire)
