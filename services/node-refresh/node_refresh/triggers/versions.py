"""The node runs another kernel, image, kubelet or runtime than `nodeInfoDiffers` names."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import to_builtins

from node_refresh.resources.spec import When
from node_refresh.triggers.trigger import Need
from nodekeeper_common.nodes.node import Node

CAUSE = "nodeInfoDiffers"


def needs(when: When, node: Node, now: datetime) -> Iterator[Need]:
    for field, wanted in (when.node_info_differs or {}).items():
        # A kubelet that has yet to report says nothing either way.
        if (found := to_builtins(node.versions)[field]) and found != wanted:
            yield Need(CAUSE, f"its {field} is {found}, not {wanted}")
