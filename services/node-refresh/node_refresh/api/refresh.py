"""A NodeRefresh. Its status holds the cycle. The work on each node is a NodeMaintenance."""

from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from node_refresh.api.spec import Spec, read_spec
from nodekeeper_common.api import resources
from nodekeeper_common.api.conditions import StatusCondition, condition_in
from nodekeeper_common.api.objects import Metadata, Wire
from nodekeeper_common.clock import parse_time
from nodekeeper_common.runtime.finalizers import Finalizable

REFRESH_NOW_ANNOTATION = "nodekeeper.io/refresh-now"
APPROVAL_ANNOTATION = "nodekeeper.io/approved-cycle"
ABORT_ANNOTATION = "nodekeeper.io/abort"
REQUESTER_ANNOTATION = "nodekeeper.io/requested-by"
KOPF_FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"
"""The original controller added this, and nothing else would ever remove it."""

Time = Annotated[datetime, Meta(tz=True)]


class Phase(StrEnum):
    IDLE = "Idle"
    FINDING = "FindingNodes"
    PROCESSING = "ProcessingNode"
    COOLDOWN = "WaitingCooldown"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class CanaryNode(Wire, omit_defaults=True):
    name: str
    uid: str
    daemon_sets: tuple[str, ...] = ()
    """The DaemonSets that were ready on the node before its drain."""
    refreshed: Time | None = None
    deleted: bool = False
    """Whether the action deleted the Node, so that there is nothing left to watch."""
    replaced: bool = False
    """Whether an autoscaler removed it while it was healthy, so that it no longer counts."""


class Cycle(Wire):
    id: str
    began: Time
    """Without `when`, the cycle covers the nodes that were created before this."""
    ended: Time | None = None
    request: str | None = None
    """The value of refresh-now that it answers."""
    requested: bool = False
    """Whether that value began it, and not the schedule."""
    summary: str | None = None
    deleted: int = 0
    """How many Nodes it has deleted that have no NodeMaintenance."""
    canaries: tuple[CanaryNode, ...] = ()
    soaked: bool = False
    """Whether a node after the canaries has started."""
    unhealthy: str | None = None
    """The health check that fails during the soak."""
    healthy_since: Time | None = None
    """When that check passed again, which restarts the soak."""


class DueNodes(Wire):
    cause: str = ""
    nodes: int = 0
    since: str = ""
    message: str = ""
    """Names the nodes that have waited longest."""


class DueSince(Wire):
    """When each node was first found due, from which `deadlineSeconds` counts."""

    time: Time
    """For every node that `earlier` leaves out."""
    earlier: tuple[tuple[str, str], ...] = ()
    """Pairs of a node's name and its time."""


class NodeInProgress(Wire, omit_defaults=True):
    """A line of `status.nodes`. It only repeats the NodeMaintenance for people to read."""

    name: str = ""
    uid: str = ""
    id: str = ""
    step: str = ""
    maintenance: str = ""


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
    nodes: tuple[NodeInProgress, ...] = ()
    due: tuple[DueNodes, ...] | None = None
    due_since: DueSince | None = None

    def condition(self, kind: str) -> StatusCondition:
        return condition_in(self.conditions, kind)


class Abort(Wire):
    """What `nodekeeper abort` stores. It lasts until one of the things that it names changes."""

    reason: str
    time: Time
    cycle: str | None = None
    generation: int = 0
    request: str | None = None


class Refresh(Finalizable, frozen=True, kw_only=True):
    spec: Spec
    problem: str | None = None
    """What is wrong with the spec, which then selects nothing."""
    status: Status = Status()
    unreadable: str | None = None
    """What is wrong with the stored status, which is then never overwritten."""
    created: datetime | None = None
    generation: int = 0
    refresh_now: str | None = None
    approved: str | None = None
    """The id of the cycle that may go on after its canaries."""
    abort: Abort | None = None
    requester: str = ""
    deleting: bool = False

    @property
    def last(self) -> datetime | None:
        return parse_time(self.status.last_refresh_timestamp)

    @property
    def cycle(self) -> Cycle | None:
        """The cycle that has begun and not ended."""
        cycle = self.status.cycle
        return None if cycle is None or cycle.ended else cycle

    @property
    def requested(self) -> bool:
        """Whether refresh-now has a value that no cycle has answered."""
        answered = self.status.cycle.request if self.status.cycle else None
        return self.refresh_now not in {None, answered}

    def aborted(self, cycle_id: str) -> bool:
        return self.abort is not None and self.abort.cycle == cycle_id

    def abort_in_force(self, now: datetime) -> Abort | None:
        abort = self.abort
        if not abort or (abort.generation, abort.request) != (self.generation, self.refresh_now):
            return None
        return abort if self.spec.when or now < abort.time + self.spec.schedule else None

    def with_status(self, status: Status) -> Self:
        return replace(self, status=status)

    def with_possible_times(self, now: datetime) -> Self:
        """Brings a stored time from the future back to now, so a wrong clock can't stall a wait."""
        status = self.status
        if cycle := status.cycle:
            canaries = (replace(it, refreshed=possible(it.refreshed, now)) for it in cycle.canaries)
            cycle = replace(
                cycle,
                began=possible(cycle.began, now),
                ended=possible(cycle.ended, now),
                healthy_since=possible(cycle.healthy_since, now),
                canaries=tuple(canaries),
            )
        # This one is dropped instead, since no cycle was seen to end now.
        believed = not self.last or self.last <= now + self.spec.schedule
        last = status.last_refresh_timestamp if believed else None
        return self.with_status(replace(status, cycle=cycle, last_refresh_timestamp=last))


def possible(moment: datetime | None, now: datetime) -> datetime | None:
    return moment if not moment or timedelta() <= now - moment < timedelta(days=20000) else now


class _Refresh(Wire):
    metadata: Metadata
    spec: Any = None
    status: Any = None


def _from_wire(stored: _Refresh) -> Refresh:
    metadata, (spec, problem) = stored.metadata, read_spec(stored.spec)
    status, unreadable, abort = Status(phase=Phase.FAILED.value), None, None
    try:
        status = msgspec.convert(stored.status or {}, Status)
    except msgspec.ValidationError as cause:
        unreadable = "its status can't be read: " + str(cause).replace("`$", "`status")
    with suppress(msgspec.DecodeError):
        abort = msgspec.json.decode(metadata.annotations.get(ABORT_ANNOTATION, ""), type=Abort)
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
        abort=abort,
        requester=metadata.annotations.get(REQUESTER_ANNOTATION, "")[:256],
        finalizers=metadata.finalizers,
        deleting=metadata.deletion_timestamp is not None,
    )


REFRESHES = resources.NODE_REFRESHES.decoded(_Refresh, _from_wire)
