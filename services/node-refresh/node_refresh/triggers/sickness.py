"""The node has had one of `when.conditions` for long enough."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from node_refresh.resources.spec import When
from node_refresh.triggers.trigger import Need
from nodekeeper_common.nodes.node import Node

CAUSE = "conditions"


def needs(when: When, node: Node, now: datetime) -> Iterator[Need]:
    if node.ready_status not in {"True", "False"}:
        return  # What a silent node said last is old, and the node is oos-operator's.
    for rule in when.conditions:
        for each in node.conditions:
            if each.type == rule.type and each.status == rule.status:
                began = max(each.since or node.created, node.created)
                since = began + timedelta(seconds=rule.for_seconds)
                # With nothing to wait for, a clock that is ahead puts nothing off.
                known = rule.for_seconds or (each.since and since <= now)
                yield Need(CAUSE, f"it has {each.type}={each.status}", since if known else None)
