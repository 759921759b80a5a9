"""The reporter, or kured, says that the node has a patch waiting for a reboot."""

from collections.abc import Iterator
from datetime import datetime

from node_refresh.resources.spec import When
from node_refresh.triggers.trigger import Need
from nodekeeper_common.nodes.node import Node

CAUSE = "rebootRequired"
CONDITIONS = ("RebootRequired", "kured.dev/reboot-required")


def needs(when: When, node: Node, now: datetime) -> Iterator[Need]:
    for each in node.conditions if when.reboot_required else ():
        if each.type in CONDITIONS and each.status == "True":
            # The node's own clock stamped it, and must not put the reboot off.
            since = max(each.since, node.created) if each.since else None
            yield Need(CAUSE, f"it has {each.type}=True", since if since and since <= now else None)
