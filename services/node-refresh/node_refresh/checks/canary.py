"""A cycle's first nodes go one at a time. The rest wait until those have stayed well for the soak.

A break in a canary's readiness stops the cycle, and the soak begins again when it is over.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from node_refresh.checks.holds import Wait
from node_refresh.checks.reader import Reader
from node_refresh.checks.view import View
from node_refresh.resources.pods import Pod
from node_refresh.resources.refresh import CanaryNode, Phase, Refresh
from nodekeeper_common.clock import format_time
from nodekeeper_common.concurrency import read_each
from nodekeeper_common.text import listing, with_reasons

FAILED = "CanaryFailed"
# Pods are not watched.
_RECHECK = timedelta(seconds=15)

Facts = Mapping[str, Sequence[Pod]]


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


def ready_daemon_sets(pods: Sequence[Pod]) -> tuple[str, ...]:
    return tuple(sorted({name for name, pod in _of_daemon_sets(pods) if pod.ready}))


def check(refresh: Refresh, view: View) -> Iterator[Wait]:
    failed = {}
    for canary in (each for each in refreshed(refresh) if not each.deleted):
        node = view.pools.nodes.get(canary.name)
        if not node or node.uid != canary.uid:
            failed[canary.name] = "gone"
        elif not node.ready:
            failed[canary.name] = "not Ready"
    if failed:
        yield _stop(failed, None)
    elif wants_more(refresh) and refresh.status.nodes:
        yield Wait("CanaryInProgress", "canaries go one at a time", phase=Phase.PROCESSING)


async def gather(refresh: Refresh, view: View, reader: Reader) -> Facts:
    return await read_each((it.name for it in refreshed(refresh) if it.daemon_sets), reader.pods_on)


def judge(refresh: Refresh, pods: Facts, view: View) -> Iterator[Wait]:
    rules, cycle, canaries = refresh.spec.canary, refresh.cycle, refreshed(refresh)
    failed = {it.name: why for it in canaries if (why := _why_unwell(it, pods.get(it.name, ())))}
    if failed:
        yield _stop(failed, view.now + _RECHECK)
    elif rules and cycle and is_soaking(refresh):
        since = max(_well_since(each, pods.get(each.name, ()), view) for each in canaries)
        names, again = listing(each.name for each in canaries), view.now + _RECHECK
        if view.now < (over := since + timedelta(seconds=rules.soak_seconds)):
            message = f"watching the canaries ({names}) until {format_time(over)}"
            way_out = "wait, or lower canary.soakSeconds"
            yield Wait(
                "Soaking", message, way_out, min(over, again), next=over, phase=Phase.COOLDOWN
            )
        if rules.approval and refresh.approved != cycle.id:
            yield Wait(
                "AwaitingApproval",
                f"the nodes after the canaries ({names}) need approval",
                f"run nodekeeper approve {refresh.name}",
                again,
                phase=Phase.COOLDOWN,
                spells_out=True,
            )


def _stop(failed: Mapping[str, str], until: datetime | None) -> Wait:
    return Wait(
        FAILED,
        f"stopped, since a canary is unwell: {with_reasons(failed)}",
        "repair it, or remove spec.canary to go on regardless",
        until,
        phase=Phase.FAILED,
        degraded=True,
    )


def _of_daemon_sets(pods: Sequence[Pod]) -> Iterator[tuple[str, Pod]]:
    for pod in pods:
        if pod.owner and pod.owner.kind == "DaemonSet" and not pod.terminating:
            yield f"{pod.namespace}/{pod.owner.name}", pod


def _why_unwell(canary: CanaryNode, pods: Sequence[Pod]) -> str | None:
    # One with no pod there has been deleted, or no longer wants this node.
    watched = {name for name, _ in _of_daemon_sets(pods)}.intersection(canary.daemon_sets)
    unready = sorted(watched.difference(ready_daemon_sets(pods)))
    return f"DaemonSet {listing(unready)} is not ready" if unready else None


def _well_since(canary: CanaryNode, pods: Sequence[Pod], view: View) -> datetime:
    """The stamps show a break that came and went between two looks."""
    node = None if canary.deleted else view.pools.nodes.get(canary.name)
    stamps = [pod.ready_changed for it, pod in _of_daemon_sets(pods) if it in canary.daemon_sets]
    stamps += [canary.refreshed, node.ready_changed if node else None]
    # The node's own clock wrote them, and may be ahead.
    return max((at for at in stamps if at and at <= view.now), default=view.now)
