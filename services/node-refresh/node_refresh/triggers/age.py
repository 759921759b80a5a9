"""The node was last refreshed, or created, more than `olderThanDays` ago."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from node_refresh.resources.progress import last_renewed
from node_refresh.resources.spec import When
from node_refresh.triggers.trigger import Need
from nodekeeper_common.nodes.node import Node

CAUSE = "olderThanDays"


def needs(when: When, node: Node, now: datetime) -> Iterator[Need]:
    if days := when.older_than_days:
        reason = f"it has gone {days}d without a refresh"
        yield Need(CAUSE, reason, last_renewed(node) + timedelta(days=days))
