"""What can become of an action that has begun."""

from dataclasses import dataclass
from datetime import datetime

from node_refresh.resources.progress import Progress, Result
from nodekeeper_common.clock import format_time


@dataclass(frozen=True)
class Release:
    """Uncordon and remove the mark."""

    result: Result
    reason: str


@dataclass(frozen=True)
class CarryOut:
    """The action is stored as begun, and the Job's start or the Node's deletion is still to do."""


@dataclass(frozen=True)
class Stop:
    """The action has had its effect, and what is left of it could have that again."""


@dataclass(frozen=True)
class Watch:
    reason: str
    until: datetime | None = None


@dataclass(frozen=True)
class Fail:
    """The node stays cordoned, and the cycle stops."""

    reason: str


Verdict = Release | CarryOut | Stop | Watch | Fail


def awaiting(what: str, progress: Progress, now: datetime, *, pending: bool = False) -> Verdict:
    deadline = progress.deadline or progress.since
    if now >= deadline:
        return Fail(f"timed out at {format_time(deadline)}, waiting for {what}")
    return CarryOut() if pending else Watch(f"waiting for {what}", deadline)
