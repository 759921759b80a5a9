"""The suite's one way to say "not yet"."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Blocker:
    """Feeds the status, Events, metrics and the `nodekeeper` command, so they can't disagree."""

    reason: str
    """One word, for programs. It is public."""
    message: str
    way_out: str = ""
    """What a person can do about it. Empty if nothing is wrong."""
    until: datetime | None = None
    """When to look again, if time alone can change the answer."""
