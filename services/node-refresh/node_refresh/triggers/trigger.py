"""What a trigger is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from node_refresh.api.spec import ActionRules, When
from nodekeeper_common.nodes.node import Node


@dataclass(frozen=True, slots=True)
class Need:
    """Why one node is due, or will be."""

    cause: str
    """The field of `when`. It is public, as a label of the metrics."""
    reason: str
    since: datetime | None = None
    """When it is or was due, if the Node says."""
    detail: str = ""
    """The field of `nodeInfoDiffers`."""


@dataclass(frozen=True, slots=True)
class Subject:
    """What a trigger looks at."""

    when: When
    actions: Sequence[ActionRules]
    node: Node
    now: datetime


Trigger = Callable[[Subject], Iterator[Need]]
