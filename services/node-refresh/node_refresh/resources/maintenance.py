"""A NodeMaintenance. It is kept as a NodeRefresh with no pool and one cycle over one node."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from node_refresh.resources.refresh import Refresh, read_status
from node_refresh.resources.spec import read_spec
from nodekeeper_common.api import resources
from nodekeeper_common.api.objects import Metadata, Wire

PREFIX = "nodemaintenance/"
"""Before its name in a mark. No NodeRefresh can have such a name."""
REQUESTER_ANNOTATION = "nodekeeper.io/requested-by"


class Stage(StrEnum):
    """Its `status.phase`."""

    PENDING = "Pending"
    DRAINING = "Draining"
    HELD = "Held"
    ACTING = "Acting"
    SETTLING = "Settling"
    COMPLETE = "Complete"
    FAILED = "Failed"


class Maintenance(Refresh, frozen=True, kw_only=True):
    node_name: str
    reason: str = ""
    requester: str = ""
    urgent: bool = False
    parks: bool = True
    """It has no action, so it keeps the drained node until it is deleted."""
    expected_end: datetime | None = None

    @property
    def by(self) -> str:
        return PREFIX + self.name

    @property
    def over(self) -> bool:
        """It asks for nothing any more."""
        return self.deleting or bool(self.status.cycle and self.status.cycle.ended)

    @property
    def has_parked(self) -> bool:
        """Someone may have been told that the node is theirs, so from now on nothing holds it."""
        return self.status.condition("Held").status == "True"

    def is_overdue(self, now: datetime) -> bool:
        return not self.over and self.expected_end is not None and now >= self.expected_end

    @property
    def purpose(self) -> str:
        """Such as `asked for by alice: disk swap`."""
        asked = "asked for" + " urgently" * self.urgent
        asked += f" by {self.requester}" if self.requester else ""
        return f"{asked}: {self.reason}" if self.reason else asked


def maker_named(by: str) -> str:
    """Such as `NodeRefresh workers`, from the name in a mark."""
    name = by.removeprefix(PREFIX)
    return f"NodeRefresh {by}" if name == by else f"NodeMaintenance {name}"


class _Spec(Wire):
    node_name: str = ""
    reason: str = ""
    duration_seconds: int = 0
    urgent: bool = False
    drain: Any = None
    action: Any = None
    silence: Any = None


class _Maintenance(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: Any = None


def _from_wire(stored: _Maintenance) -> Maintenance:
    metadata, given = stored.metadata, stored.spec
    shared = {"drain": given.drain, "action": given.action, "silence": given.silence}
    spec, problem = read_spec({"targetNodeLabels": {}} | {k: v for k, v in shared.items() if v})
    status, unreadable = read_status(stored.status)
    created, duration = metadata.creation_timestamp, timedelta(seconds=given.duration_seconds)
    return Maintenance(
        **metadata.identity(),
        spec=spec,
        problem=problem,
        status=status,
        unreadable=unreadable,
        created=created,
        generation=metadata.generation,
        deleting=metadata.deletion_timestamp is not None,
        node_name=given.node_name,
        reason=given.reason,
        requester=metadata.annotations.get(REQUESTER_ANNOTATION, "")[:256],
        urgent=given.urgent,
        parks=given.action is None,
        expected_end=created + duration if created and duration else None,
    )


MAINTENANCES = resources.NODE_MAINTENANCES.decoded(_Maintenance, _from_wire)
