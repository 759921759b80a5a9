"""What the decision can come to. Each verdict carries its reason."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from nodekeeper_common.blockers import Blocker
from oos_operator.resources.out_of_service import Grounds


class Guard(StrEnum):
    """The guards, in the order in which they are asked."""

    STALE_VIEW = "stale-view"
    LIVE_LEASE = "live-lease"
    CONTROL_PLANE = "control-plane"
    MASS_OUTAGE = "mass-outage"
    COOLDOWN = "storm-cooldown"
    FENCING = "fencing"
    NO_PROOF = "no-proof"
    RATE_LIMIT = "pace"
    PAUSED = "Paused"

    def withholds(self, message: str, until: datetime | None = None) -> "Withhold":
        return Withhold(self, message, _WAYS_OUT[self], until)


BY_HAND = "once you know that the machine is off: kubectl taint node {node} {taint}"
_WAYS_OUT = {
    Guard.STALE_VIEW: "restore the operator's access to the API server; see its /readyz",
    Guard.LIVE_LEASE: "the machine is running: repair it, drain it, or power it off",
    Guard.CONTROL_PLANE: f"bring the other node back or delete it; or, {BY_HAND}",
    Guard.MASS_OUTAGE: f"look at the network first; or, {BY_HAND}",
    Guard.COOLDOWN: f"wait; or, {BY_HAND}",
    Guard.FENCING: f"mend its BMC or the fence endpoint; or, {BY_HAND}",
    Guard.NO_PROOF: f"set up fencing; or, {BY_HAND}",
    Guard.RATE_LIMIT: f"wait, or set up fencing; or, {BY_HAND}",
    Guard.PAUSED: f"nodekeeper resume; or, {BY_HAND}",
}


@dataclass(frozen=True)
class Leave:
    reason: str


@dataclass(frozen=True)
class Wait:
    """The node has not been down, or back, for long enough."""

    reason: str
    until: datetime | None


@dataclass(frozen=True)
class Withhold(Blocker):
    """The taint is due, and a guard refuses. The message has no figure that keeps changing."""

    reason: Guard


@dataclass(frozen=True)
class ReadLease:
    """The answer depends on the node's Lease: read it, and decide again."""


@dataclass(frozen=True)
class ReadWorkloads:
    """The answer depends on the node's pods and volumes: read them, and decide again."""


@dataclass(frozen=True)
class Fence:
    reason: str


@dataclass(frozen=True)
class DropFence:
    reason: str


@dataclass(frozen=True)
class PowerOn:
    reason: str


@dataclass(frozen=True)
class NotePowerOn:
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


Change = AddTaint | RemoveTaint | Adopt | ClearMark | DropFence | NotePowerOn
Verdict = Leave | Wait | Withhold | ReadLease | ReadWorkloads | Fence | PowerOn | Change
