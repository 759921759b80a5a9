"""A cycle's first nodes go one at a time. The rest wait until those have stayed well for the soak.

A break in a canary's readiness stops the cycle, and the soak begins again when it is over.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from node_refresh.checks import daemons
from node_refresh.checks.holds import NodeHold, Wait
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.pods import Pod
from node_refresh.resources.refresh import CanaryNode, Phase, Refresh
from node_refresh.resources.request import Request
from nodekeeper_common.clock import format_time
from nodekeeper_common.nodes.node import Node
from nodekeeper_common.text import listing, with_reasons

FAILED, APPROVAL = "CanaryFailed", "AwaitingApproval"
# Pods are not watched.
_RECHECK = timedelta(seconds=15)


@dataclass(frozen=True)
class Seen:
    pods: Sequence[Pod]
    daemon_sets: daemons.Facts


Facts = Mapping[str, Seen]


def refreshed(refresh: Refresh) -> list[CanaryNode]:
    cycle = refresh.cycle
    return [it for it in cycle.canaries if it.refreshed] if cycle and refresh.spec.canary else []


def wants_more(refresh: Refresh) -> bool:
    """Whether the next node to start is a canary."""
    rules, cycle = refresh.spec.canary, refresh.cycle
    return bool(rules and cycle and not cycle.soaked and len(refreshed(refresh)) < rules.nodes)


def is_soaking(refresh: Refresh) -> bool:
    """Whether the canaries are done, and no other node has started."""
    cycle = refresh.cycle
    return bool(refresh.spec.canary and cycle and not cycle.soaked and not wants_more(refresh))


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    if failed := _down(refresh, view):
        yield _stop(failed, None)
    elif wants_more(refresh) and refresh.status.nodes:
        yield Wait("CanaryInProgress", "canaries go one at a time", phase=Phase.PROCESSING)


async def gather(refresh: Refresh, view: View, reader: Reader) -> Facts:
    found = {}
    for canary in refreshed(refresh):
        if canary.daemon_sets and (node := _node_of(canary, view)):
            pods = await reader.pods_on(node.name)
            daemon_sets = await daemons.gather(reader.client, node, pods, canary.daemon_sets)
            found[node.name] = Seen(pods, daemon_sets)
    return found


def judge(refresh: Refresh, facts: Facts, view: View) -> Iterator[Wait]:
    rules, cycle, canaries = refresh.spec.canary, refresh.cycle, refreshed(refresh)
    if failed := _lacking(facts):
        yield _stop(failed, view.now + _RECHECK)
    elif rules and cycle and is_soaking(refresh):
        since = max(_well_since(each, facts.get(each.name), view) for each in canaries)
        since = max(since, cycle.healthy_since or since)
        names, again = listing(each.name for each in canaries), view.now + _RECHECK
        if view.now < (over := since + timedelta(seconds=rules.soak_seconds)):
            message = f"watching the canaries ({names}) until {format_time(over)}"
            way_out = "wait, or lower canary.soakSeconds"
            yield Wait(
                "Soaking", message, way_out, min(over, again), next=over, phase=Phase.COOLDOWN
            )
        if rules.approval and refresh.approved != cycle.id:
            yield Wait(
                APPROVAL,
                f"the nodes after the canaries ({names}) need approval",
                f"run nodekeeper approve {refresh.name}",
                again,
                phase=Phase.COOLDOWN,
                spells_out=True,
            )


async def gather_for_action(request: Request, view: View, reader: Reader) -> Mapping[str, str]:
    """Those that are unwell. A drain can be long, and they were last asked before it."""
    if not (refresh := view.pools.refreshes.get(request.by)):
        return {}
    return _lacking(await gather(refresh, view, reader)) | _down(refresh, view)


def judge_action(request: Request, unwell: Mapping[str, str], view: View) -> Iterator[NodeHold]:
    if others := {name: why for name, why in unwell.items() if name != request.node.name}:
        stop = _stop(others, view.now + _RECHECK)
        yield NodeHold(stop.reason, stop.message, stop.way_out, stop.until)


def _down(refresh: Refresh, view: View) -> dict[str, str]:
    nodes = {each.name: _node_of(each, view) for each in refreshed(refresh) if not each.deleted}
    return {
        name: "not Ready" if it else "gone" for name, it in nodes.items() if not (it and it.ready)
    }


def _lacking(facts: Facts) -> dict[str, str]:
    missing = {name: listing(daemons.missing(it.daemon_sets, {})) for name, it in facts.items()}
    return {name: f"waiting for {what}" for name, what in missing.items() if what}


def _stop(failed: Mapping[str, str], until: datetime | None) -> Wait:
    return Wait(
        FAILED,
        f"stopped, since a canary is unwell: {with_reasons(failed)}",
        "repair it, or remove spec.canary to go on regardless",
        until,
        phase=Phase.FAILED,
        degraded=True,
    )


def _node_of(canary: CanaryNode, view: View) -> Node | None:
    node = view.pools.nodes.get(canary.name)
    return node if node and node.uid == canary.uid else None


def _well_since(canary: CanaryNode, seen: Seen | None, view: View) -> datetime:
    """The stamps show a break that came and went between two looks."""
    node = _node_of(canary, view)
    stamps = [canary.refreshed, node.ready_changed if node else None]
    pods = seen.pods if seen else ()
    stamps += (
        it.ready_changed for it in pods if daemons.ready_among([it]).keys() & canary.daemon_sets
    )
    # The node's own clock wrote them, and may be ahead.
    return max((at for at in stamps if at and at <= view.now), default=view.now)
