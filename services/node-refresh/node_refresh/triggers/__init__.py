"""Triggers say which nodes are due under `when`. `schedule.py` says when a whole cycle is."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta

from node_refresh.triggers import age, conditions, labels, reboot_required, versions
from node_refresh.triggers.trigger import Need, Subject, Trigger
from nodekeeper_common.text import listing

TRIGGERS: Mapping[str, Trigger] = {
    conditions.CAUSE: conditions.needs,
    reboot_required.CAUSE: reboot_required.needs,
    versions.CAUSE: versions.needs,
    labels.CAUSE: labels.needs,
    age.CAUSE: age.needs,
}
"""By cause, the gravest first."""

_STARTING = timedelta(minutes=15)


def needs_of(subject: Subject, startup_taint: str) -> list[Need]:
    """These include the needs whose time is yet to come."""
    found, node = [need for trigger in TRIGGERS.values() for need in trigger(subject)], subject.node
    if found and node.has_taint(startup_taint) and subject.now < (up := node.created + _STARTING):
        # Every new node is not Ready at first, and its problem detectors start later still.
        return [
            replace(it, since=max(it.since or up, up)) if it.cause == conditions.CAUSE else it
            for it in found
        ]
    return found


def why_still_due(subject: Subject, startup_taint: str) -> str | None:
    """Why a node that has had its action can't be given back yet.

    A condition counts at once, because a reboot restarts its `forSeconds`. Age doesn't count,
    because only the success that we are deciding on resets it.
    """
    left = [need for need in needs_of(subject, startup_taint) if need.cause != age.CAUSE]
    return describe(left) or (None if subject.node.ready else "it is not Ready")


def describe(needs: Iterable[Need]) -> str:
    return listing(dict.fromkeys(need.reason for need in needs), limit=3)
