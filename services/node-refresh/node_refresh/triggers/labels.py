"""Someone has given the node all of `when.labels`."""

from collections.abc import Iterator

from node_refresh.triggers.trigger import Need, Subject
from nodekeeper_common.text import listing

CAUSE = "labels"


def needs(subject: Subject) -> Iterator[Need]:
    when, node = subject.when, subject.node
    if when.labels and when.labels.items() <= node.labels.items():
        labels = listing(f"{key}={value}" for key, value in when.labels.items())
        yield Need(CAUSE, f"it is labelled {labels}")
