"""The node has had one of `when.conditions` for long enough."""

from collections.abc import Iterator
from datetime import timedelta

from node_refresh.triggers.trigger import Need, Subject

CAUSE = "conditions"


def needs(subject: Subject) -> Iterator[Need]:
    when, node, now = subject.when, subject.node, subject.now
    if node.ready_status not in {"True", "False"}:
        return  # A silent node's conditions are out of date, and oos-operator deals with it.
    for rule in when.conditions:
        for each in node.conditions:
            if each.type == rule.type and each.status == rule.status:
                began = max(each.since or node.created, node.created)
                since = began + timedelta(seconds=rule.for_seconds)
                # Without forSeconds, a node whose clock is ahead is still due at once.
                known = rule.for_seconds or (each.since and since <= now)
                yield Need(CAUSE, f"it has {each.type}={each.status}", since if known else None)
