"""The node last had one of these actions, or was created, more than `olderThanDays` ago."""

from collections.abc import Iterator
from datetime import timedelta

from node_refresh.api.mark import last_renewal
from node_refresh.triggers.trigger import Need, Subject

CAUSE = "olderThanDays"


def needs(subject: Subject) -> Iterator[Need]:
    when, node = subject.when, subject.node
    if days := when.older_than_days:
        reason = f"it has gone {days}d without a refresh"
        yield Need(CAUSE, reason, last_renewal(node, subject.actions) + timedelta(days=days))
