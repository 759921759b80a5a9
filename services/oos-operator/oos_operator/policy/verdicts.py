"""The results of the decision. Each verdict carries its reason."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from nodekeeper_common.blockers import Blocker
from nodekeeper_common.nodes.node import Node
from oos_operator.resources.out_of_service import Grounds, taint_command


class Guard(StrEnum):
    """The guards, in the order in which they are asked."""

    STALE_VIEW = "stale-view"
    LIVE_LEASE = "live-lease"
    MAINTENANCE = "maintenance"
    CONTROL_PLANE = "control-plane"
    MASS_OUTAGE = "mass-outage"
    COOLDOWN = "storm-cooldown"
    FENCING = "fencing"
    NO_PROOF = "no-proof"
    RATE_LIMIT = "pace"
    PAUSED = "Paused"
    OLD_BOOT = "old-boot"
    """The only guard that withholds the removal of the taint."""

    def withholds(self, message: str, until: datetime | None = None) -> "Withhold":
        return Withhold(self, message, _WAYS_OUT[self], until)


BY_HAND = "once you know that the machine is off: {taint_command}"
_WAYS_OUT = {
    Guard.STALE_VIEW: "restore the operator's access to the API server; see its /readyz",
    Guard.LIVE_LEASE: "the machine is running: repair it, drain it, or power it off",
    Guard.MAINTENANCE: f"bring the machine back; or, {BY_HAND}",
    Guard.CONTROL_PLANE: f"bring the other node back or delete it; or, {BY_HAND}",
    Guard.MASS_OUTAGE: f"look at the network first; or, {BY_HAND}",
    Guard.COOLDOWN: f"wait; or, {BY_HAND}",
    Guard.FENCING: f"repair its BMC or the fence endpoint; or, {BY_HAND}",
    Guard.NO_PROOF: f"bring the machine back; or, {BY_HAND}",
    Guard.RATE_LIMIT: f"wait, or set up fencing; or, {BY_HAND}",
    Guard.PAUSED: f"nodekeeper resume; or, {BY_HAND}",
    Guard.OLD_BOOT: "reboot the machine, and the taint is removed once the node is back",
}


def way_out_for(node: Node, way_out: str) -> str:
    """Fill in the command for this node."""
    return way_out.format(taint_command=taint_command(node))


@dataclass(frozen=True)
class Leave:
    reason: str


@dataclass(frozen=True)
class Wait:
    """The node has not been down, or back, for long enough."""

    reason: str
    until: datetime | None


@dataclass(frozen=True)
class NothingToFailOver(Wait):
    """The node is down, and no pod would gain from the taint. `until` is when to check again."""


@dataclass(frozen=True)
class Withhold(Blocker):
    """A change is due, and a guard refuses it. Each new message is a new Event: keep it stable."""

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


Change = AddTaint | RemoveTaint | Adopt | ClearMark | DropFence
Verdict = Leave | Wait | Withhold | ReadLease | ReadWorkloads | Fence | PowerOn | Change
