"""What a trigger is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from node_refresh.resources.refresh import Refresh
from node_refresh.resources.spec import When
from nodekeeper_common.nodes.node import Node


@dataclass(frozen=True)
class Due:
    at: datetime
    reason: str
    """Completes "since ..."."""


Trigger = Callable[[Refresh, datetime], Due | None]
"""Pure. While a cycle is open, it speaks of the one after."""


@dataclass(frozen=True, slots=True)
class Need:
    """Why one node is due, or will be."""

    cause: str
    """The field of `when`. It is public, as a label of the metrics."""
    reason: str
    since: datetime | None = None
    """When it is or was due, if the Node says."""


NodeTrigger = Callable[[When, Node, datetime], Iterator[Need]]
"""Pure."""
