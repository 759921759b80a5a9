"""Someone has given the node all of `when.labels`."""

from collections.abc import Iterator
from datetime import datetime

from node_refresh.resources.spec import When
from node_refresh.triggers.trigger import Need
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing

CAUSE = "labels"


def needs(when: When, node: Node, now: datetime) -> Iterator[Need]:
    if when.labels and when.labels.items() <= node.labels.items():
        labels = listing(f"{key}={value}" for key, value in when.labels.items())
        yield Need(CAUSE, f"it is labelled {labels}")
