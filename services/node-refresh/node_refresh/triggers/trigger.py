"""What a trigger is."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from node_refresh.resources.refresh import Refresh


@dataclass(frozen=True)
class Due:
    at: datetime
    reason: str
    """Completes "since ..."."""


Trigger = Callable[[Refresh, datetime], Due | None]
"""Pure. While a cycle is open, it speaks of the one after."""
