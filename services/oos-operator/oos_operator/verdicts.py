"""What the decision can come to. Each verdict carries its reason."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from oos_operator.marks import Grounds

WITHHELD_EVENT = "OutOfServiceWithheld"


class Hold(StrEnum):
    """The guards, in the order in which they are asked."""

    STALE_VIEW = "stale-view"
    LIVE_LEASE = "live-lease"
    CONTROL_PLANE = "control-plane"
    MASS_OUTAGE = "mass-outage"
    COOLDOWN = "storm-cooldown"
    FENCING = "fencing"
    PACE = "pace"

    def message(self, reason: str) -> str:
        return f"Withheld ({self}): {reason}"


@dataclass(frozen=True)
class Leave:
    reason: str


@dataclass(frozen=True)
class Wait:
    """The node has not been down, or back, for long enough."""

    reason: str
    until: datetime | None


@dataclass(frozen=True)
class Withhold:
    """The taint is due, and a guard refuses. The reason holds no figure that keeps changing."""

    hold: Hold
    reason: str
    until: datetime | None = None


@dataclass(frozen=True)
class ReadLease:
    """The answer depends on the node's Lease: read it, and decide again."""


@dataclass(frozen=True)
class Fence:
    reason: str


@dataclass(frozen=True)
class AddTaint:
    grounds: Grounds
    reason: str


@dataclass(frozen=True)
class RemoveTaint:
    reason: str


@dataclass(frozen=True)
class Adopt:
    reason: str


@dataclass(frozen=True)
class ClearMark:
    reason: str


Change = AddTaint | RemoveTaint | Adopt | ClearMark
Verdict = Leave | Wait | Withhold | ReadLease | Fence | Change
