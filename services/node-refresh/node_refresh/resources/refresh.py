"""A NodeRefresh. Its status holds the cycle and the nodes in progress, never the pool."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Self, TypeVar

import msgspec
from msgspec.structs import replace

from node_refresh.resources.spec import ActionType, Spec, read_spec
from nodekeeper_common.api import resources
from nodekeeper_common.api.conditions import StatusCondition, condition_in
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.clock import parse_time
from nodekeeper_common.errors import MissingSubresourceError, NodekeeperError, UndoneError
from nodekeeper_common.runtime.finalizers import Finalizable
from nodekeeper_common.runtime.informer import Informer

REFRESH_NOW_ANNOTATION = "nodekeeper.io/refresh-now"
APPROVAL_ANNOTATION = "nodekeeper.io/approved-cycle"
UNREADABLE = "UnreadableStatus"
KOPF_FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"
"""The original controller's, which nothing else would ever remove."""


class Phase(StrEnum):
    IDLE = "Idle"
    FINDING = "FindingNodes"
    PROCESSING = "ProcessingNode"
    COOLDOWN = "WaitingCooldown"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Step(StrEnum):
    CORDONING = "Cordoning"
    DRAINING = "Draining"
    ACTING = "Acting"
    FAILED = "Failed"
    SETTLING = "Settling"
    """The node is released or gone, and its workloads are awaited."""
    PARKED = "Parked"
    """Drained, and kept for a NodeMaintenance that has no action."""


class Moved(Wire, omit_defaults=True):
    """A workload that loses a pod, and how many it had ready before."""

    kind: str
    namespace: str
    name: str
    ready: int
    api_version: str = "apps/v1"

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Claim(Wire, omit_defaults=True):
    """One turn of one node. It is stored before the cordon, so no budget can miss a cordon."""

    name: str
    uid: str
    id: str
    step: Step
    detail: str = ""
    zone: str = ""
    action: ActionType | None = None
    """Stored before the action begins: it outlasts a Node that is deleted or edited by hand."""
    ended: datetime | None = None
    workloads: tuple[Moved, ...] = ()
    """Deployments and StatefulSets, which are all that the first release can read here."""
    controllers: tuple[Moved, ...] = ()
    """Those of any other kind."""


class CanaryNode(Wire, omit_defaults=True):
    name: str
    uid: str
    daemon_sets: tuple[str, ...] = ()
    """Those that were ready there before its turn."""
    refreshed: datetime | None = None
    """None until its turn has succeeded."""
    deleted: bool = False
    """By the action, so that there is nothing left to watch."""


class Cycle(Wire):
    id: str
    began: datetime
    """Its nodes are those created before this."""
    ended: datetime | None = None
    request: str | None = None
    """The value of refresh-now that it answers."""
    retries: int = 0
    retry_at: datetime | None = None
    summary: str | None = None
    cooldown_from: datetime | None = None
    deleted: int = 0
    canaries: tuple[CanaryNode, ...] = ()
    soaked: bool = False
    """Whether a node after the canaries has started."""
    unhealthy: str | None = None
    """What a health check has against the soak."""
    healthy_since: datetime | None = None
    """When that last ended, and the soak began again."""


class DueNodes(Wire):
    cause: str = ""
    nodes: int = 0
    since: str = ""
    message: str = ""
    """Names those that have waited longest."""


class Status(Wire):
    """None is written as null, which makes a merge patch remove the field."""

    phase: str | None = None
    current_node: str | None = None
    progress: str | None = None
    last_refresh_timestamp: str | None = None
    next_refresh_timestamp: str | None = None
    observed_generation: int = 0
    conditions: tuple[StatusCondition, ...] = ()
    cycle: Cycle | None = None
    nodes: tuple[Claim, ...] = ()
    due: tuple[DueNodes, ...] | None = None

    def with_claim(self, claim: Claim) -> Self:
        nodes = tuple(claim if each.id == claim.id else each for each in self.nodes)
        return replace(self, nodes=nodes if claim in nodes else (*nodes, claim))

    def without_claim(self, claim: Claim) -> Self:
        return replace(self, nodes=tuple(each for each in self.nodes if each.id != claim.id))

    def condition(self, kind: str) -> StatusCondition:
        return condition_in(self.conditions, kind)


class Refresh(Finalizable, frozen=True, kw_only=True):
    spec: Spec
    problem: str | None = None
    """What is wrong with the spec, which then selects nothing."""
    status: Status = Status()
    unreadable: str | None = None
    """What is wrong with the stored status. `status` then has only its claims' nodes."""
    created: datetime | None = None
    generation: int = 0
    refresh_now: str | None = None
    approved: str | None = None
    """The id of the cycle that may go on after its canaries."""
    deleting: bool = False

    @property
    def by(self) -> str:
        """Its name in a mark."""
        return self.name

    @property
    def last(self) -> datetime | None:
        return parse_time(self.status.last_refresh_timestamp)

    @property
    def cycle(self) -> Cycle | None:
        """The cycle that has begun and is not complete."""
        cycle = self.status.cycle
        return None if cycle is None or cycle.ended else cycle

    @property
    def requested(self) -> bool:
        answered = self.status.cycle.request if self.status.cycle else None
        return self.refresh_now not in {None, answered}

    def claim(self, claim_id: str) -> Claim | None:
        return next((claim for claim in self.status.nodes if claim.id == claim_id), None)

    def recovery_deadline(self, claim: Claim) -> datetime | None:
        patience = timedelta(seconds=self.spec.workload_ready_timeout_seconds)
        return claim.ended + patience if claim.ended else None

    def with_status(self, status: Status) -> Self:
        return replace(self, status=status)


class _Refresh(Wire):
    metadata: Metadata
    spec: Any = None
    status: Any = None


M = TypeVar("M", bound=Refresh)


def read_status(given: Any) -> tuple[Status, str | None]:
    try:
        return msgspec.convert(given or {}, Status), None
    except msgspec.ValidationError as cause:
        problem = "its status can't be read: " + str(cause).replace("`$", "`status")
    # Whatever those nodes are going through, they may be out of service.
    entries = given.get("nodes") if isinstance(given, dict) else None
    claims = tuple(
        Claim(str(each["name"]), str(each.get("uid")), str(each.get("id")), Step.FAILED)
        for each in (entries if isinstance(entries, list) else ())
        if isinstance(each, dict) and "name" in each
    )
    stopped = StatusCondition("Progressing", "False", UNREADABLE, problem)
    return Status(phase=Phase.FAILED.value, conditions=(stopped,), nodes=claims), problem


def _from_wire(refresh: _Refresh) -> Refresh:
    metadata, (spec, problem) = refresh.metadata, read_spec(refresh.spec)
    status, unreadable = read_status(refresh.status)
    return Refresh(
        **metadata.identity(),
        spec=spec,
        problem=problem,
        status=status,
        unreadable=unreadable,
        created=metadata.creation_timestamp,
        generation=metadata.generation,
        refresh_now=metadata.annotations.get(REFRESH_NOW_ANNOTATION),
        approved=metadata.annotations.get(APPROVAL_ANNOTATION),
        finalizers=metadata.finalizers,
        deleting=metadata.deletion_timestamp is not None,
    )


REFRESHES = resources.NODE_REFRESHES.decoded(_Refresh, _from_wire)


class OutdatedCrdError(NodekeeperError):
    pass


async def write_status(refreshes: Informer[M], refresh: M, status: Status) -> M:
    """Raises ConflictError unless `refresh` is still the stored version."""
    if status == refresh.status:
        return refresh
    body = {"status": msgspec.to_builtins(status)}
    try:
        written = await refreshes.patch(refresh, body, subresource="status")
    except MissingSubresourceError as cause:
        raise OutdatedCrdError(f"no node is touched, since {cause}") from None
    except UndoneError:
        written = refreshes.get(refresh.name) or refresh
        if written.status.cycle or not status.cycle:
            raise
    if status.cycle and not written.status.cycle:
        raise OutdatedCrdError(
            "the installed NodeRefresh CRD drops status.cycle, so no node is touched: "
            "install this chart's CRD (crds.enabled=true)"
        )
    return written
