"""What a check answers. The status, Events, metrics and the command all render these."""

from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum, StrEnum

from node_refresh.api.refresh import Phase
from node_refresh.cluster.pods import Pod
from nodekeeper_common import blockers
from nodekeeper_common.runtime.events import Audience


class Scope(IntEnum):
    """How much of a NodeRefresh a blocker stops. Each level includes the one before."""

    NEXT_NODE = 1
    NEW_CYCLES = 2
    EVERYTHING = 3
    """An open cycle can't end either."""


class Severity(StrEnum):
    """What a blocker makes of a node, in the words of `plan`. The gravest comes first."""

    PASSED_OVER = "passed-over"
    """The cycle goes on, and can end, without the node."""
    BLOCKED = "blocked"
    """The cycle fails until a person clears the way."""
    WAITING = "waiting"


@dataclass(frozen=True, kw_only=True)
class Blocker(blockers.Blocker):
    severity: Severity = Severity.WAITING
    scope: Scope = Scope.NEXT_NODE
    phase: Phase = Phase.FINDING
    """The phase of a NodeRefresh that waits for this."""
    next: datetime | None = None
    """When a node may next start, if that is only a matter of time."""
    degraded: bool = False
    stalls: bool = True
    """Whether an hour of this deserves the warning Stalled."""
    audience: Audience | None = None
    """Who is told. Unset, a degraded blocker is posted and any other goes to the history."""
    keeps_place: bool = False
    """Whether a NodeMaintenance that waits for this stays ahead of routine work."""
    steady: str | None = None
    """What a status stores instead of a message that would be rewritten too often."""
    pod: Pod | None = None
    """The pod that is in the way. It gets an Event, so that its owner learns of it."""

    @property
    def text(self) -> str:
        """The message, with the way out if a person has to act."""
        spelled_out = self.way_out and (self.degraded or self.severity is Severity.BLOCKED)
        return f"{self.message}; way out: {self.way_out}" if spelled_out else self.message


@dataclass(frozen=True)
class Risk:
    """Worth a Warning, but it blocks nothing."""

    reason: str
    message: str


def blocked(message: str, way_out: str, pod: Pod | None = None) -> Blocker:
    return Blocker(
        "NodeBlocked",
        message,
        way_out,
        severity=Severity.BLOCKED,
        pod=pod,
        audience=Audience.HISTORY,
    )


def gravest_first(blocker: Blocker) -> int:
    return list(Severity).index(blocker.severity)
