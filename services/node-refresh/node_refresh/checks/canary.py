"""A cycle's first nodes go one at a time. The rest wait until those have stayed well for the soak.

A break in a canary's readiness stops the cycle, and the soak begins again when it is over.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from node_refresh.api.refresh import CanaryNode, Cycle, Phase, Refresh
from node_refresh.blockers import Blocker
from node_refresh.checks import daemons
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import Request, View
from node_refresh.cluster.daemons import ready_daemons
from nodekeeper_common.clock import format_time
from nodekeeper_common.runtime.events import Audience
from nodekeeper_common.text import listing, with_reasons

APPROVAL = "AwaitingApproval"
# DaemonSets and CSINodes are not watched, so we look again.
_RECHECK = timedelta(seconds=15)

Facts = Mapping[str, daemons.Facts]


def canaries(refresh: Refresh) -> list[CanaryNode]:
    """Those of the open cycle whose work has succeeded."""
    found = refresh.cycle.canaries if refresh.cycle and refresh.spec.canary else ()
    return [it for it in found if it.refreshed and not it.replaced]


def wants_more(refresh: Refresh) -> bool:
    """Whether the next node to start is a canary."""
    rules, cycle = refresh.spec.canary, refresh.cycle
    return bool(rules and cycle and not cycle.soaked and len(canaries(refresh)) < rules.nodes)


def is_soaking(refresh: Refresh) -> bool:
    """Whether the canaries are done, and no other node has started."""
    cycle = refresh.cycle
    return bool(refresh.spec.canary and cycle and not cycle.soaked and not wants_more(refresh))


def check_pool(refresh: Refresh, view: View) -> Iterator[Blocker]:
    if unwell := _down(refresh, view):
        yield _stop(refresh, unwell, view)
    elif wants_more(refresh) and any(
        it.name not in view.tolerated for it in view.children_of(refresh) if it.uses_budget
    ):
        yield Blocker("CanaryInProgress", "canaries go one at a time", phase=Phase.PROCESSING)


async def gather(refresh: Refresh, view: View, reader: Reader) -> Facts:
    return {
        it.name: await daemons.gather(node, it.daemon_sets, reader)
        for it in canaries(refresh)
        if not it.deleted and (node := view.caches.nodes.get(it.name))
    }


def judge_soak(refresh: Refresh, view: View, facts: Facts) -> Iterator[Blocker]:
    rules, cycle, again = refresh.spec.canary, refresh.cycle, view.now + _RECHECK
    if unwell := _lacking(refresh, view, facts):
        yield _stop(refresh, unwell, view)
    elif rules and cycle and (watched := _to_wait_for(refresh, cycle)):
        since = max(_well_since(it, view) for it in watched)
        names = listing(it.name for it in watched)
        over = max(since, cycle.healthy_since or since) + timedelta(seconds=rules.soak_seconds)
        if view.now < over:
            yield Blocker(
                "Soaking",
                f"watching the canaries ({names}) until {format_time(over)}",
                "wait, or lower canary.soakSeconds",
                min(over, again),
                next=over,
                phase=Phase.COOLDOWN,
                stalls=False,
            )
        if rules.approval and refresh.approved != cycle.id:
            command = f"run nodekeeper approve {refresh.name}"
            yield Blocker(
                APPROVAL,
                f"the nodes after the canaries ({names}) wait until you {command}",
                command,
                again,
                phase=Phase.COOLDOWN,
                stalls=False,
                audience=Audience.CHAT,
            )


def _to_wait_for(refresh: Refresh, cycle: Cycle) -> list[CanaryNode]:
    """An autoscaler may remove every canary, so the next waits out the soak of one that went."""
    if is_soaking(refresh):
        return canaries(refresh)
    return [it for it in cycle.canaries if it.replaced and not cycle.soaked]


async def gather_for_action(request: Request, view: View, reader: Reader) -> Facts:
    return await gather(request.owner, view, reader) if request.owner else {}


def judge_action(request: Request, view: View, facts: Facts) -> Iterator[Blocker]:
    if refresh := request.owner:
        unwell = _lacking(refresh, view, facts) | _down(refresh, view)
        unwell.pop(request.node.name, None)
        if unwell:
            yield _stop(refresh, unwell, view)


def _down(refresh: Refresh, view: View) -> dict[str, str]:
    nodes = {it.name: view.caches.nodes.get(it.name) for it in canaries(refresh) if not it.deleted}
    return {
        name: "not Ready" if it else "gone" for name, it in nodes.items() if not (it and it.ready)
    }


def _lacking(refresh: Refresh, view: View, facts: Facts) -> dict[str, str]:
    found = {}
    for it in canaries(refresh):
        if it.name in facts and (node := view.caches.nodes.get(it.name)):
            pods = view.caches.pods_on[it.name]
            if missing := list(daemons.missing(node, pods, it.daemon_sets, facts[it.name], {})):
                found[it.name] = f"waiting for {listing(what for _, what in missing)}"
    return found


def _stop(refresh: Refresh, unwell: Mapping[str, str], view: View) -> Blocker:
    way_out = "repair it, or remove spec.canary to go on regardless"
    gone = [name for name in unwell if not view.caches.nodes.get(name)]
    if records := [it.name for name in gone for it in view.caches.records_of(name)]:
        way_out = (
            "find out why it went; the next node becomes the canary once you run "
            f"kubectl delete nodemaintenance {' '.join(records)}"
        )
    return Blocker(
        "CanaryFailed",
        f"NodeRefresh {refresh.name} is stopped, since a canary is unwell: {with_reasons(unwell)}",
        way_out,
        view.now + _RECHECK,
        phase=Phase.FAILED,
        degraded=True,
    )


def _well_since(canary: CanaryNode, view: View) -> datetime:
    """The conditions' times show a break that came and went between two looks."""
    node = None if canary.deleted else view.caches.nodes.get(canary.name)
    times = [canary.refreshed, node.ready_changed if node else None]
    ready = ready_daemons(view.caches.pods_on[canary.name] if node else ())
    times += (pod.ready_changed for name in canary.daemon_sets for pod in ready.get(name, ()))
    # The node's own clock wrote them, and may be ahead.
    return max((at for at in times if at and at <= view.now), default=view.now)
