"""The reporter, or kured, says that the node has a patch waiting for a reboot."""

from collections.abc import Iterator

from node_refresh.triggers.trigger import Need, Subject
from nodekeeper_common.nodes.node import Node

CAUSE = "rebootRequired"
CONDITIONS = ("RebootRequired", "kured.dev/reboot-required")


def needs(subject: Subject) -> Iterator[Need]:
    when, node, now = subject.when, subject.node, subject.now
    for each in node.conditions if when.reboot_required else ():
        if each.type in CONDITIONS and each.status == "True":
            # The node's own clock wrote this time, and a wrong one must not delay the reboot.
            since = max(each.since, node.created) if each.since else None
            yield Need(CAUSE, f"it has {each.type}=True", since if since and since <= now else None)


def is_reported(node: Node) -> bool:
    return any(it.type in CONDITIONS and it.status != "Unknown" for it in node.conditions)
