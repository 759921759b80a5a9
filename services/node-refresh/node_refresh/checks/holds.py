"""What a check can answer."""

from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum, StrEnum

from node_refresh.resources.refresh import Phase
from nodekeeper_common.blockers import Blocker


class Reach(IntEnum):
    """How much a hold on a pool stops. Each includes the one before."""

    NODES = 1
    NEW_CYCLES = 2
    EVERYTHING = 3
    """An open cycle can't end either."""


@dataclass(frozen=True, kw_only=True)
class Wait(Blocker):
    """Why a NodeRefresh starts no node, as its status shows it."""

    phase: Phase = Phase.FINDING
    reach: Reach = Reach.NODES
    next: datetime | None = None
    """When a node may next start, if that is a matter of time."""
    degraded: bool = False
    spells_out: bool = False
    """Whether the status, too, gives the way out."""
    steady: str | None = None
    """What the status stores in place of a message that changes too often."""

    @property
    def text(self) -> str:
        return f"{self.message}: {self.way_out}" if self.spells_out else self.message


class Standing(StrEnum):
    """What a hold makes of a node, as `plan` and `explain` call it. The gravest comes first."""

    PASSED_OVER = "passed-over"
    """This cycle goes on, and can succeed, without it."""
    BLOCKED = "blocked"
    """It fails the cycle for now, and is tried again later."""
    WAITING = "waiting"


@dataclass(frozen=True, kw_only=True)
class NodeHold(Blocker):
    standing: Standing = Standing.WAITING


def blocked(message: str, way_out: str) -> NodeHold:
    return NodeHold("NodeBlocked", message, way_out, standing=Standing.BLOCKED)


@dataclass(frozen=True)
class Caution:
    """Worth a Warning, but holds nothing."""

    reason: str
    message: str
