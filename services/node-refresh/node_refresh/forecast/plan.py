"""What a NodeRefresh would do with each node, for `nodekeeper plan` and for a dry run."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from node_refresh.checks import equipment, room
from node_refresh.checks.check import Assessment
from node_refresh.checks.holds import Caution, NodeHold, Standing
from node_refresh.forecast import casualties
from node_refresh.forecast.casualties import Remark
from node_refresh.forecast.outlook import Outlook
from node_refresh.resources import workloads
from node_refresh.resources.pods import Pod, leaving
from node_refresh.resources.refresh import Refresh
from node_refresh.resources.workloads import Workload
from node_refresh.room.scout import Room
from node_refresh.scheduling.decision import due
from node_refresh.triggers.needs import describe
from nodekeeper_common.blockers import Blocker
from nodekeeper_common.nodes.node import Node

_FEW_NODES = 25


class Move(Struct, frozen=True, rename="camel"):
    pod: str
    how: str
    """`evict` or `surge`."""


class ShownHold(Struct, frozen=True, rename="camel"):
    reason: str
    message: str
    way_out: str | None
    until: datetime | None

    @classmethod
    def of(cls, hold: Blocker) -> "ShownHold":
        return cls(hold.reason, hold.message, hold.way_out or None, hold.until)


class NodePlan(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    state: str
    """`ready`, `blocked`, `waiting`, `in-progress` or `passed-over`."""
    due: str | None = None
    """Why, under `when`."""
    action: str | None = None
    """In place of the plan's, for a node that is sick again."""
    pods: tuple[Move, ...] = ()
    holds: tuple[ShownHold, ...] = ()
    blockers: tuple[str, ...] = ()
    """The messages of `holds`."""
    warnings: tuple[str, ...] = ()
    """All that is worth knowing and holds nothing, the lists below included."""
    no_place: tuple[Remark, ...] = ()
    pinned: tuple[Remark, ...] = ()
    unknown: tuple[Remark, ...] = ()
    killed_jobs: tuple[Remark, ...] = ()
    not_safe_to_evict: tuple[Remark, ...] = ()
    long_grace: tuple[Remark, ...] = ()


class Plan(Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    action: str
    budget: int
    """How many of the pool's nodes may be unavailable at once."""
    due: datetime | None
    """None under `when`, while no node is due or about to be."""
    starts: datetime | None
    """When a node may first start, as far as time decides it. None if suspended or not due."""
    window_opens: datetime | None
    """None if there is no window, or it is open now."""
    done: int
    """Nodes that the running cycle has refreshed already. They are not in `nodes`."""
    nodes: tuple[NodePlan, ...]
    canaries: tuple[str, ...]
    """Those of the running cycle, and then the nodes that are next to become one."""
    holds: tuple[ShownHold, ...]
    """What holds back every node."""
    blockers: tuple[str, ...]
    """Their messages, but for the window and the cooldown, which show in `starts`."""
    warnings: tuple[str, ...]


async def plan_of(outlook: Outlook, *, most: int | None = None) -> Plan:
    """With `most`, only so many nodes are looked at."""
    refresh, view, holds = outlook.refresh, outlook.view, outlook.pool.holds
    placed = sorted(outlook.survey.holds.items(), key=lambda it: (_is_out(it[1]), it[0]))
    nodes = [*outlook.survey.queue, *filter(None, (view.pools.nodes.get(n) for n, _ in placed))]
    running = (claim.name for claim in refresh.status.nodes if not claim.ended)
    needs = view.needs(refresh).due
    planned = await _node_plans(outlook, nodes[:most])
    opens = refresh.spec.next_open(view.now)
    return Plan(
        name=refresh.name,
        action=refresh.spec.action.type,
        budget=refresh.spec.budget(len(view.pools.of(refresh.spec))),
        due=due(refresh, view),
        starts=outlook.starts,
        window_opens=opens if opens > view.now else None,
        done=outlook.survey.done,
        nodes=(
            *(
                NodePlan(name=name, state="in-progress", due=describe(needs.get(name, ())) or None)
                for name in running
            ),
            *planned,
        ),
        canaries=_canaries(refresh, planned),
        holds=tuple(map(ShownHold.of, holds)),
        blockers=tuple(hold.text for hold in holds if hold.degraded or not hold.next),
        warnings=tuple(caution.message for caution in outlook.pool.cautions),
    )


def _canaries(refresh: Refresh, planned: list[NodePlan]) -> tuple[str, ...]:
    if not (rules := refresh.spec.canary):
        return ()
    cycle, claimed = refresh.cycle, {claim.uid for claim in refresh.status.nodes}
    names = [
        it.name for it in (cycle.canaries if cycle else ()) if it.refreshed or it.uid in claimed
    ]
    if not (cycle and cycle.soaked):
        names += (each.name for each in planned if each.state == "ready")
    return tuple(names[: rules.nodes])


def _is_out(hold: NodeHold) -> bool:
    return hold.standing is Standing.PASSED_OVER


async def _node_plans(outlook: Outlook, nodes: list[Node]) -> list[NodePlan]:
    reader = outlook.reader
    if len(nodes) > _FEW_NODES:
        await reader.read_ahead([node.name for node in nodes], outlook.view)
    found = {node.name: await outlook.about(node) for node in nodes}
    moving = {
        name: leaving(await reader.pods_on(name), reader.settings)
        for name, each in found.items()
        if not any(map(_is_out, each.holds))
    }
    owners = {}
    unequipped = any(hold.reason == equipment.REASON for hold in outlook.pool.holds)
    if outlook.refresh.spec.drain.surge and not unequipped:
        everyone = (pod for pods in moving.values() for pod in pods)
        owners = await workloads.workloads_of(reader.client, everyone)
    return [
        await _node_plan(outlook, node, found[node.name], moving.get(node.name, []), owners)
        for node in nodes
    ]


async def _node_plan(
    outlook: Outlook,
    node: Node,
    found: Assessment[NodeHold],
    pods: list[Pod],
    owners: Mapping[str, Workload],
) -> NodePlan:
    request, view = outlook.survey.request(outlook.refresh, node), outlook.view
    # Also where `requireRoom` has the controller not look.
    places = (
        await outlook.reader.room_for(node, view, outlook.refresh.spec.drain) if pods else Room()
    )
    cautions = (*found.cautions, *room.judge(request, places, view))
    moves, warnings = [], [each.message for each in cautions if isinstance(each, Caution)]
    jobs, unsafe, slow = (
        tuple(find(pods, request.drain))
        for find in (casualties.jobs, casualties.not_safe_to_evict, casualties.long_grace)
    )
    warnings += (f"pod {each.pod} {each.reason}" for each in (*jobs, *unsafe, *slow))
    if request.remedy.sick and request.remedy.again:
        warnings.append(request.remedy.again)
    for pod in pods:
        how = "evict"
        if (owner := owners.get(pod.uid)) and owner.single:
            budgets = await outlook.reader.budgets_for([pod])
            if why := await workloads.why_no_surge(outlook.reader.client, owner, pod, budgets):
                warnings.append(f"Deployment {owner.key} is evicted as usual, since {why}")
            else:
                how = "surge"
        moves.append(Move(pod.key, how))
    return NodePlan(
        name=node.name,
        state=found.holds[0].standing.value if found.holds else "ready",
        due=request.remedy.need or None,
        action=str(request.action) if request.remedy.rung > 0 else None,
        pods=tuple(moves),
        holds=tuple(map(ShownHold.of, found.holds)),
        blockers=tuple(hold.message for hold in found.holds),
        warnings=tuple(dict.fromkeys(warnings)),
        no_place=tuple(Remark(pod.key, why) for pod, why in places.no_place),
        pinned=tuple(Remark(pod.key, why) for pod, why in places.pinned),
        unknown=tuple(Remark(pod.key, why) for pod, why in places.unknown),
        killed_jobs=jobs,
        not_safe_to_evict=unsafe,
        long_grace=slow,
    )
