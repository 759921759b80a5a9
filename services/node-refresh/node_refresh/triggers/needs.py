"""Which nodes of a pool are due under `when`, and why."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from msgspec import structs

from node_refresh.resources.pools import Pools
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.spec import When
from node_refresh.settings import Settings
from node_refresh.triggers import age, labels, reboot_required, sickness, versions
from node_refresh.triggers.trigger import Due, Need, NodeTrigger
from nodekeeper_common.clock import earliest
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.runtime.store import looks_the_same
from nodekeeper_common.text import listing

NODE_TRIGGERS: Mapping[str, NodeTrigger] = {
    sickness.CAUSE: sickness.needs,
    reboot_required.CAUSE: reboot_required.needs,
    versions.CAUSE: versions.needs,
    labels.CAUSE: labels.needs,
    age.CAUSE: age.needs,
}
"""By cause, the gravest first."""

_STARTING = timedelta(minutes=15)


@dataclass
class Needs:
    due: dict[str, Sequence[Need]] = field(default_factory=dict)
    """By the node's name."""
    sick: dict[str, str] = field(default_factory=dict)
    """The nodes among them that are sick, and how."""
    first: Due | None = None
    """Why a cycle is due. A node that is cordoned or terminating is no reason for one."""
    next: datetime | None = None
    """When time alone makes one more node due, or one due for one more cause."""


def needs_of(when: When, node: Node, now: datetime, settings: Settings) -> list[Need]:
    """Those that are yet to come, too."""
    found = [need for trigger in NODE_TRIGGERS.values() for need in trigger(when, node, now)]
    if found and node.has_taint(settings.taint_key) and now < (up := node.created + _STARTING):
        # Every node is born not Ready, and its detectors start later still.
        return [
            replace(it, since=max(it.since or up, up)) if it.cause == sickness.CAUSE else it
            for it in found
        ]
    return found


def needs_in(refresh: Refresh, pools: Pools, now: datetime, settings: Settings) -> Needs:
    """Looks at the pool again only once a node's needs have changed, or one is to fall due."""
    if not (when := refresh.spec.when):
        return Needs()
    pool = pools.of(refresh.spec)

    def share(node: Node | None) -> object:
        if node and settings.selects(node) and (its := needs_of(when, node, now, settings)):
            return its, node.cordoned, node.deleted
        return None

    asked, version, found = pool.known.get(refresh.name, (None, 0, Needs()))
    if (
        asked != when
        or (found.next and now >= found.next)
        or (changes := pool.changes_since(version)) is None
        or any(share(old) != share(new) for old, new in changes)
    ):
        found = _find(when, filter(settings.selects, pool), now, settings)
    pool.known[refresh.name] = (when, pool.version, found)
    needs: Needs = found
    return needs


def _find(when: When, nodes: Iterable[Node], now: datetime, settings: Settings) -> Needs:
    found = Needs()
    for node in nodes:
        due = []
        for need in needs_of(when, node, now, settings):
            if need.since and need.since > now:
                found.next = earliest(found.next, need.since)
            else:
                due.append(need)
        if due:
            found.due[node.name] = due
            if due[0].cause == sickness.CAUSE:
                found.sick[node.name] = due[0].reason
            at = min(need.since or now for need in due)
            if not (node.cordoned or node.deleted) and (not found.first or at < found.first.at):
                found.first = Due(at, f"{node.name} is due ({describe(due)})")
    return found


def uncured(when: When, node: Node, now: datetime, settings: Settings) -> str | None:
    """Why a node that has had its action is not fit to be given back.

    A condition counts at once, since a reboot restarts its `forSeconds`. Age ends with the release.
    """
    left = [need for need in needs_of(when, node, now, settings) if need.cause != age.CAUSE]
    return describe(left) or (None if node.ready else "it is not Ready")


def only_unnamed_conditions_differ(old: Node, new: Node, refreshes: Iterable[Refresh]) -> bool:
    """Some agents date a condition anew with each heartbeat."""
    if not (changed := {each.type for each in {*old.conditions} ^ {*new.conditions}}):
        return False
    whens = [each.spec.when for each in refreshes if each.spec.when]
    named = {*reboot_required.CONDITIONS, *(it.type for when in whens for it in when.conditions)}
    return not changed & named and looks_the_same(
        structs.replace(old, conditions=new.conditions), new
    )


def describe(needs: Iterable[Need]) -> str:
    return listing(dict.fromkeys(need.reason for need in needs), limit=3)
